"""The quick PNG decoder gives OpenCV's pixels, or OpenCV's refusal."""

import struct
import zlib

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.importing import images
from support import stick_walker

MASK = np.pad(stick_walker(1)[0], 20)


def opencv(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)


def grey_png(rows):
    """`rows` is [height, 1 + width], each led by its filter. The data is split over two chunks."""
    deflated = zlib.compress(rows.tobytes())
    header = struct.pack(">IIBBBBB", rows.shape[1] - 1, len(rows), 8, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + deflated[:5], b"IDAT" + deflated[5:], b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(1, 7), st.integers(1, 7), st.integers(0, 5), st.integers(0, 4))
def test_any_filters_on_any_sparse_data(seed, height, width, last_filter, marks):
    rng = np.random.default_rng(seed)
    rows = np.zeros((height, 1 + width), np.uint8)
    rows[:, 0] = rng.integers(0, last_filter + 1, height)
    rows[rng.integers(0, height, marks), rng.integers(1, width + 1, marks)] = rng.choice([1, 255], marks)
    np.testing.assert_equal(images.decode_grey(grey_png(rows)), opencv(grey_png(rows)))


def test_an_ordinary_mask_takes_the_short_cut():
    for options in [], [cv2.IMWRITE_PNG_COMPRESSION, 9]:
        np.testing.assert_array_equal(images._decode_sparse_png(cv2.imencode(".png", MASK, options)[1].tobytes()), MASK)


def test_other_kinds_of_image():
    for suffix, image, options in [
        (".png", np.dstack([MASK] * 3), []),
        (".png", MASK * np.uint16(257), []),
        (".png", MASK, [cv2.IMWRITE_PNG_BILEVEL, 1]),
        (".bmp", MASK, []),
    ]:
        np.testing.assert_array_equal(images.decode_grey(cv2.imencode(suffix, image, options)[1].tobytes()), MASK)


def test_damage_anywhere():
    content = cv2.imencode(".png", MASK[20:40, 40:60])[1].tobytes()
    for at in range(1, len(content)):
        for damaged in content[:at], content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]:
            np.testing.assert_equal(images.decode_grey(damaged), opencv(damaged))
