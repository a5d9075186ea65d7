"""Decoding mask images."""

import cv2
import numpy as np


def decode_grey(content: bytes) -> np.ndarray | None:
    """uint8 [height, width], or None if it is not an image. OpenCV refuses one of over 2**30 pixels by its header."""
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)
    except cv2.error:  # an empty file, or a size past the limit
        return None
