"""A decoded picture, kept as YUV planes. Only the parts that a model looks at are turned into RGB."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property

import av
import cv2
import numpy as np

PAD_GREY = 127
_FULL_RANGE = 2
_UNSPECIFIED, _YCGCO = 2, 8
# Luma weights of red and blue, by FFmpeg's colour space number. Others are read as BT.601.
# BT.2020's constant luminance (10) and ICtCp (14) are not linear; its plain matrix (9) is near enough to find people.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722)} | dict.fromkeys((9, 10, 14), (0.2627, 0.0593))
_PLANAR_FORMATS = {"yuv420p", "yuvj420p"}
# Larger pictures are shrunk to this. The look-ahead holds about 130 of them, and the detector sees far fewer pixels.
_MAX_HELD_PIXELS = 2560 * 1440


def _as_planar(frame: av.VideoFrame) -> av.VideoFrame:
    shrink = min(1, math.sqrt(_MAX_HELD_PIXELS / (frame.width * frame.height)))
    if shrink == 1 and frame.format.name in _PLANAR_FORMATS:
        return frame
    width, height = round(frame.width * shrink), round(frame.height * shrink)
    # FFmpeg's scaler refuses some colour tags, though it has only to resample. So they are taken off meanwhile.
    colorspace, frame.colorspace = frame.colorspace, _UNSPECIFIED
    frame.color_primaries = frame.color_trc = _UNSPECIFIED
    if frame.format.is_rgb or frame.format.has_palette:
        return frame.reformat(width, height, "yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG", threads=1)
    planar = frame.reformat(width, height, "yuv420p", threads=1)
    planar.colorspace = frame.colorspace = colorspace
    return planar


class Picture:
    """Coordinates are display pixels: upright and square, whatever the stored rotation and pixel shape."""

    def __init__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> None:
        self._planar = _as_planar(frame)
        width, height = frame.width, frame.height
        turns = round(frame.rotation / 90) % 4  # anticlockwise, to stand the picture up
        wide = round(width * pixel_aspect)
        self.width, self.height = (height, wide) if turns % 2 else (wide, height)
        unturn = [
            [[1, 0, 0], [0, 1, 0]],
            [[0, -1, wide], [1, 0, 0]],
            [[-1, 0, wide], [0, -1, height]],
            [[0, 1, 0], [-1, 0, height]],
        ][turns]
        # From display (x, y, 1) to the stored picture, on which both axes run from 0 to 1.
        self.to_stored = np.array(unturn) / [[wide], [height]]
        self.origin = (0, 0)  # where its top left corner lies in the source's picture
        self._stored_area = (0.0, 0.0, 1.0, 1.0)

    def cropped(self, left: float, top: float, right: float, bottom: float) -> "Picture":
        """A part, given in shares of the stored picture. It has the same planes, and its own coordinates."""
        corners = np.linalg.solve(self.to_stored[:, :2], [[left, right], [top, bottom]] - self.to_stored[:, 2:])
        (x, far_x), (y, far_y) = np.sort(corners).round().astype(int).tolist()
        part = copy.copy(self)
        part.width, part.height, part.origin = far_x - x, far_y - y, (self.origin[0] + x, self.origin[1] + y)
        part.to_stored = self.to_stored @ [[1, 0, x], [0, 1, y], [0, 0, 1]]
        part._stored_area = left, top, right, bottom
        return part

    @cached_property
    def planes(self) -> list[np.ndarray]:
        """Y, U and V as uint8 views of the decoder's memory."""
        return [
            np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
            for plane in self._planar.planes
        ]

    @cached_property
    def to_rgb(self) -> np.ndarray:
        """The 3x4 matrix from (Y, U, V, 1) to RGB."""
        red, blue = _LUMA_WEIGHTS.get(self._planar.colorspace, (0.299, 0.114))
        green = 1 - red - blue
        mix = np.array(
            [
                [1, 0, 2 * (1 - red)],
                [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
                [1, 2 * (1 - blue), 0],
            ]
        )
        if self._planar.colorspace == _YCGCO:
            mix = np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])
        full = self._planar.color_range == _FULL_RANGE or self._planar.format.name == "yuvj420p"
        mix *= 1 if full else [255 / 219, 255 / 224, 255 / 224]
        return np.column_stack([mix, -mix @ [0 if full else 16, 128, 128]])

    @property
    def bounds(self) -> np.ndarray:
        return np.array([0, 0, self.width, self.height], float)

    def sample(self, region: np.ndarray, width: int, height: int, plane: int = 0) -> np.ndarray:
        """A region (left, top, right, bottom) of one plane, scaled to uint8 [height, width]."""
        source = self.planes[plane]
        left, top, right, bottom = region.tolist()  # at this size, plain floats are several times faster than NumPy
        step_x, step_y = (right - left) / width, (bottom - top) / height
        first_x, first_y = left + step_x / 2, top + step_y / 2
        # OpenCV puts whole coordinates at pixel centres, hence the halves.
        matrix = np.array(
            [
                (size * x * step_x, size * y * step_y, size * (x * first_x + y * first_y + offset) - 0.5)
                for size, (x, y, offset) in zip(source.shape[::-1], self.to_stored.tolist())
            ]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(source, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def thumbnail(self, width: int, height: int, plane: int = 0) -> np.ndarray:
        """All of one plane as uint8 [height, width]. It is not turned upright, which makes it faster than `sample`."""
        source = self.planes[plane]
        (left, top, right, bottom), (rows, columns) = self._stored_area, source.shape
        area = source[int(top * rows) : math.ceil(bottom * rows), int(left * columns) : math.ceil(right * columns)]
        return cv2.resize(area, (width, height))

    def yuv(self, region: np.ndarray, width: int, height: int) -> np.ndarray:
        return cv2.merge([self.sample(region, width, height, plane) for plane in range(3)])

    def rgb(self, region: np.ndarray, width: int, height: int) -> np.ndarray:
        return cv2.transform(self.yuv(region, width, height), self.to_rgb)


@dataclass(frozen=True)
class Crop:
    """A model's input: a region of a picture, drawn at a place on a grey canvas."""

    picture: Picture
    region: np.ndarray  # left, top, right, bottom in display pixels
    place: tuple[int, int, int, int]  # the same, on the canvas
    canvas: tuple[int, int]  # width, height
    greyed: tuple[tuple[int, int, int, int], ...] = ()  # rectangles of the canvas that are painted out, like `place`

    @classmethod
    def fitted(cls, picture: Picture, region: np.ndarray, canvas: tuple[int, int], stretch: bool = False) -> "Crop":
        """The region as large as fits, centred. Edges are even, so they are whole pixels in a half-size output."""
        size = region[2:] - region[:2]
        scaled = canvas if stretch else size * min(canvas / size)
        left, top = (min(2 * round((room - used) / 4), room // 2 - 2) for room, used in zip(canvas, scaled))
        return cls(picture, region, (left, top, canvas[0] - left, canvas[1] - top), canvas)

    def draw(self) -> np.ndarray:
        """uint8 RGB [height, width, 3]."""
        left, top, right, bottom = self.place
        image = np.full((self.canvas[1], self.canvas[0], 3), PAD_GREY, np.uint8)
        image[top:bottom, left:right] = self.picture.rgb(self.region, right - left, bottom - top)
        for left, top, right, bottom in self.greyed:
            image[top:bottom, left:right] = PAD_GREY
        return image

    def to_display(self, points: np.ndarray) -> np.ndarray:
        """Canvas points [..., (x, y)] in display pixels."""
        place = np.array(self.place)
        return (points - place[:2]) * ((self.region[2:] - self.region[:2]) / (place[2:] - place[:2])) + self.region[:2]
