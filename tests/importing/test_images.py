"""Masks in every kind of image file give the same pixels, and bad files give none."""

import struct
import zlib

import cv2
import numpy as np

from gaitlu.importing.images import decode_image
from gaitlu.importing.masks import as_uint8
from support import stick_walker

MASK = np.pad(stick_walker(1)[0], 20)


def test_each_kind_of_image():
    for suffix, image, options in [
        (".png", MASK, []),
        (".png", np.dstack([MASK] * 3), []),
        (".png", MASK * np.uint16(257), []),
        (".png", MASK, [cv2.IMWRITE_PNG_BILEVEL, 1]),
        (".bmp", MASK, []),
    ]:
        np.testing.assert_array_equal(as_uint8(decode_image(cv2.imencode(suffix, image, options)[1].tobytes())), MASK)


def test_empty_cut_and_oversized_files_are_refused():
    content = cv2.imencode(".png", MASK)[1].tobytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    oversized = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    for bad in b"", content[: len(content) // 2], oversized:
        assert decode_image(bad) is None
