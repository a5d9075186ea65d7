"""GaitSSB's spatial augmentation, on whole batches and on any device.

Random values are drawn on the CPU, once for each clip. The host thus knows which clips each step touches, works on
those alone, and never waits for the device.
"""

import math
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from gaitlu.pipeline.settings import Settings

Probability = Annotated[float, Field(ge=0, le=1)]
KernelShape = Literal["rectangle", "cross", "ellipse"]

_SHAPES: tuple[KernelShape, ...] = ("rectangle", "cross", "ellipse")
_PAPER_KERNELS = [(shape, size, size) for shape in _SHAPES for size in (3, 5)]
_OPENGAIT_KERNELS = [
    (shape, *size) for shape in _SHAPES for size in ((5, 3), (3, 5), (5, 5) if shape == "rectangle" else (3, 3))
]
_BAND_TOP_ROWS, _BAND_BOTTOM_ROWS = (9, 21), (39, 51)  # half-open; they span the shoulders to the knees
_MAX_SHIFT_PX = 10
_ERASED_SHARES, _ERASED_ASPECTS = (0.05, 0.2), (0.3, 1 / 0.3)  # of the area, and height over width, as in OpenGait


class AugmentSettings(Settings):
    """The defaults are the paper's."""

    spatial: bool = True  # false turns all of it off
    flip: Probability = 0.5
    affine: Probability = 0.5
    perspective: Probability = 0.5
    dilation: Probability = 0.5
    blur: Probability = 0
    erasing: Probability = 0  # blacks out one rectangle in all frames of a clip (Zhong et al.)
    # opengait: a far stronger affine transform, fitted between jittered points, and oblong dilation kernels.
    style: Literal["paper", "opengait"] = "paper"
    rotation_deg: float = Field(default=10, ge=0, le=180)
    shear: float = Field(default=0.005, ge=0, lt=1)
    perspective_px: int = Field(default=_MAX_SHIFT_PX, ge=1, le=20)  # corners move inward by less than this


class SpatialAugmentation(nn.Module):
    """Warp, mirror, dilate, blur and erase clips [N, T, 64, W] in 0..1. It draws from torch's default CPU generator."""

    def __init__(self, settings: AugmentSettings | None = None) -> None:
        super().__init__()
        self.settings = settings or AugmentSettings()

    def forward(self, clips: Tensor) -> Tensor:
        settings = self.settings
        if not settings.spatial:
            return clips
        odds = [settings.affine, settings.perspective, settings.flip, settings.dilation, settings.blur]
        affine, perspective, flip, dilation, blur = torch.rand(len(odds), len(clips)) < torch.tensor(odds)[:, None]
        clips = clips.clone()
        if (warped := affine | perspective).any():
            rows = _rows(warped, clips)
            matrices = self._draw_warps(affine[warped], perspective[warped], *clips.shape[2:])
            clips[rows] = warp(clips[rows], _send(matrices, clips))
        if flip.any():
            rows = _rows(flip, clips)
            clips[rows] = clips[rows].flip(3)
        kernels = _PAPER_KERNELS if settings.style == "paper" else _OPENGAIT_KERNELS
        choices = torch.randint(len(kernels), (len(clips),))
        for choice in choices[dilation].unique().tolist():
            rows = _rows(dilation & (choices == choice), clips)
            chosen = clips[rows]
            band = _draw_bands(chosen)
            clips[rows] = torch.where(band, dilate(chosen * band, *kernels[choice]), chosen)
        if blur.any():
            rows = _rows(blur, clips)
            chosen = clips[rows]
            clips[rows] = torch.where(_draw_bands(chosen), (smooth(chosen) > 0.2).to(clips.dtype), chosen)
        if settings.erasing:  # drawn last and only on request, so that other recipes keep their random numbers
            erased = _draw_rectangles(len(clips), *clips.shape[2:])
            erased &= torch.rand(len(clips), 1, 1) < settings.erasing
            clips.masked_fill_(_send(erased, clips)[:, None], 0)
        return clips

    def _draw_warps(self, affine: Tensor, perspective: Tensor, height: int, width: int) -> Tensor:
        """Affine and then perspective as one matrix, so that a clip is resampled once."""
        count, identity = len(affine), torch.eye(3)
        if self.settings.style == "paper":
            first = _draw_rotations(count, height, width, self.settings.rotation_deg, self.settings.shear)
        else:
            first = _draw_fitted_affines(count, height, width)
        second = _draw_perspectives(count, height, width, self.settings.perspective_px)
        return first.where(affine[:, None, None], identity) @ second.where(perspective[:, None, None], identity)


def warp(clips: Tensor, matrices: Tensor) -> Tensor:
    """Resample clips bilinearly, black outside. Matrices [N, 3, 3] take an output pixel (x, y, 1) to its source."""
    height, width = clips.shape[2:]
    x = torch.arange(width, device=clips.device, dtype=clips.dtype)
    y = torch.arange(height, device=clips.device, dtype=clips.dtype)[:, None]
    columns = matrices[..., None, None]  # no matrix product: a GPU might round it to TF32, a twentieth of a pixel
    source_x, source_y, scale = (columns[:, :, 0] * x + columns[:, :, 1] * y + columns[:, :, 2]).unbind(1)
    grid = torch.stack([source_x / scale * (2 / (width - 1)) - 1, source_y / scale * (2 / (height - 1)) - 1], -1)
    return F.grid_sample(clips, grid, align_corners=True)  # frames are its channels, and share the grid


def dilate(clips: Tensor, shape: KernelShape, width: int, height: int) -> Tensor:
    """Grey dilation with OpenCV's kernels of 3 or 5 pixels, each of which is a block plus a vertical line."""
    block_height = {"rectangle": height, "cross": 1, "ellipse": height - 2}[shape]
    block = _running_max(_running_max(clips, width, -1), block_height, -2)
    return block if shape == "rectangle" else torch.maximum(block, _running_max(clips, height, -2))


def smooth(clips: Tensor) -> Tensor:
    """A 3x3 Gaussian blur."""
    padded = F.pad(clips, (1, 1, 1, 1), "reflect")
    rows = padded[..., :-2] + 2 * padded[..., 1:-1] + padded[..., 2:]
    return (rows[..., :-2, :] + 2 * rows[..., 1:-1, :] + rows[..., 2:, :]) / 16


def _running_max(values: Tensor, size: int, dim: int) -> Tensor:
    result = values.clone() if size > 1 else values
    for shift in range(1, size // 2 + 1):
        length = values.shape[dim] - shift
        result.narrow(dim, 0, length).clamp_min_(values.narrow(dim, shift, length))
        result.narrow(dim, shift, length).clamp_min_(values.narrow(dim, 0, length))
    return result


def _draw_rotations(count: int, height: int, width: int, rotation_deg: float, shear: float) -> Tensor:
    angle, shear_x, shear_y = (2 * torch.rand(3, count) - 1) * torch.tensor(
        [[math.radians(rotation_deg)], [shear], [shear]]
    )
    cos, sin = angle.cos(), angle.sin()
    linear = torch.stack([cos, shear_x - sin, shear_y + sin, cos], 1).view(count, 2, 2)
    centre = torch.tensor([width - 1, height - 1]) / 2
    matrices = torch.eye(3).repeat(count, 1, 1)
    matrices[:, :2, :2], matrices[:, :2, 2] = linear, centre - linear @ centre
    return matrices


def _draw_fitted_affines(count: int, height: int, width: int) -> Tensor:
    # OpenGait swaps height and width in these anchors. Its models were trained that way, so this does too.
    anchors = torch.tensor([[0.0, 0], [height, 0], [0, width]])
    inward = torch.tensor([[1, 1], [-1, 1], [1, -1]])
    sources, targets = F.pad(anchors + inward * torch.randint(_MAX_SHIFT_PX, (2, count, 3, 2)), (0, 1), value=1)
    return torch.linalg.solve(targets, sources).mT


def _draw_perspectives(count: int, height: int, width: int, shift_px: int = _MAX_SHIFT_PX) -> Tensor:
    """Each corner moves inward along its row, and that quadrilateral is stretched to the frame."""
    top_left, top_right, low_left, low_right = torch.randint(shift_px, (4, count)).float()
    right, bottom = width - 1, height - 1
    top_width = right - top_left - top_right
    taper = top_width / (right - low_left - low_right)
    zero, one = torch.zeros(count), torch.ones(count)
    entries = [
        *(top_width / right, (low_left * taper - top_left) / bottom, top_left),
        *(zero, taper, zero),
        *(zero, (taper - 1) / bottom, one),
    ]
    return torch.stack(entries, 1).view(count, 3, 3)


def _draw_rectangles(count: int, height: int, width: int) -> Tensor:
    """bool [N, height, width]. At 64x44 and wider, every size that can be drawn fits."""
    area = torch.empty(count, 1).uniform_(*_ERASED_SHARES) * height * width
    aspect = torch.empty(count, 1).uniform_(*_ERASED_ASPECTS)

    def span(extent: Tensor, size: int) -> Tensor:
        start = (torch.rand(count, 1) * (size - extent + 1)).floor()
        return (start <= torch.arange(size)) & (torch.arange(size) < start + extent)

    rows, columns = span((area * aspect).sqrt().round(), height), span((area / aspect).sqrt().round(), width)
    return rows[:, :, None] & columns[:, None]


def _draw_bands(clips: Tensor) -> Tensor:
    """Which rows lie in each clip's band: bool [N, 1, height, 1]."""
    top, bottom = (torch.randint(*rows, (len(clips), 1)) for rows in (_BAND_TOP_ROWS, _BAND_BOTTOM_ROWS))
    rows = torch.arange(clips.shape[2])
    return _send((top <= rows) & (rows < bottom), clips)[:, None, :, None]


def _rows(chosen: Tensor, clips: Tensor) -> Tensor:
    return _send(chosen.nonzero()[:, 0], clips)


def _send(values: Tensor, beside: Tensor) -> Tensor:
    return (values.pin_memory() if beside.is_cuda else values).to(beside.device, non_blocking=True)
