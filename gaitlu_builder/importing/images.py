"""Decoding masks. The pixels are always OpenCV's, but the benchmarks' kind of PNG gets there several times as fast.

Those are 8-bit grey and nearly all black. OpenCV spends its time inflating and unfiltering the black, so zlib-ng
inflates them here, and OpenCV is shown only the box around the body.
"""

import struct

import cv2
import numpy as np
from zlib_ng import zlib_ng

_START = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">II5s")  # width, height, and the kind of image
_PLAIN_GREY = bytes([8, 0, 0, 0, 0])  # 8 bits, no colour, not interlaced
_HARMLESS_CHUNKS = {b"IHDR", b"IDAT", b"IEND", b"pHYs", b"tIME", b"tEXt", b"zTXt", b"iTXt"}
_UP_FILTER, _LAST_FILTER = 2, 4  # filters 0 and 1 stay within their row
_MAX_QUICK_PIXELS = 2**24


def decode_grey(content: bytes) -> np.ndarray | None:
    """uint8 [height, width], or None if it is not an image."""
    try:
        image = _decode_sparse_png(content)
    except (struct.error, zlib_ng.error):  # type: ignore[misc]
        image = None  # OpenCV has the last word on damaged files
    return _decode_with_opencv(content) if image is None else image


def _decode_with_opencv(content: bytes) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)
    except cv2.error:  # no bytes, or an absurd size in the header
        return None


def _decode_sparse_png(content: bytes) -> np.ndarray | None:
    """None wherever the short cut does not apply."""
    if (rows := _filtered_rows(content)) is None:
        return None
    filters, differences = rows[:, :1], rows[:, 1:]
    if not filters.any():
        return differences
    marked = np.flatnonzero(differences.max(axis=1))
    if len(marked) == 0 or filters.max() > _LAST_FILTER:
        return None
    # A filter predicts a pixel from those above and to the left, so all is black before the first difference. After
    # the last one, all is black from the first row that does not look up, and from the first black column.
    top, below = marked[0], marked[-1] + 1
    bottom = below + np.append(filters[below:] < _UP_FILTER, True).argmax()
    columns = np.flatnonzero(differences[top:below].max(axis=0))
    box = np.s_[top:bottom, columns[0] : columns[-1] + 2]
    body = _decode_with_opencv(_png(np.hstack([filters[top:bottom], differences[box]])))
    if body is None or body[:, columns[-1] + 1 - columns[0] :].any():
        return None
    image = np.zeros(differences.shape, np.uint8)
    image[box] = body
    return image


def _filtered_rows(content: bytes) -> np.ndarray | None:
    """[height, 1 + width]: each row's filter, and then its pixels less what the filter predicts."""
    if not content.startswith(_START) or content[12:16] != b"IHDR":
        return None
    width, height, kind = _HEADER.unpack_from(content, 16)
    if kind != _PLAIN_GREY or not 0 < width * height <= _MAX_QUICK_PIXELS:
        return None
    deflated, position, name = [], len(_START), b""
    while name != b"IEND":
        length, name = struct.unpack_from(">I4s", content, position)
        chunk = content[position + 8 : position + 8 + length]
        if name not in _HARMLESS_CHUNKS or not content.startswith(_chunk(name, chunk), position):
            return None
        deflated += [chunk] if name == b"IDAT" else []
        position += 12 + length
    inflater = zlib_ng.decompressobj()
    rows = inflater.decompress(b"".join(deflated), height * (width + 1) + 1)
    if not inflater.eof or len(rows) != height * (width + 1):
        return None
    return np.frombuffer(rows, np.uint8).reshape(height, width + 1)


def _png(rows: np.ndarray) -> bytes:
    header = _HEADER.pack(rows.shape[1] - 1, rows.shape[0], _PLAIN_GREY)
    return _START + _chunk(b"IHDR", header) + _chunk(b"IDAT", zlib_ng.compress(rows.data, 0)) + _chunk(b"IEND", b"")


def _chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", len(content), name) + content + struct.pack(">I", zlib_ng.crc32(name + content))
