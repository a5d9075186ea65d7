"""Decoding mask images."""

import cv2
import numpy as np


def decode_image(content: bytes) -> np.ndarray | None:
    """The pixels with their own depth and channels, or None if it is not an image.

    OpenCV refuses an image of over 2**30 pixels by its header.
    """
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:  # an empty file, or a size past the limit
        return None


def is_jpeg(content: bytes) -> bool:
    return content.startswith(b"\xff\xd8")
