"""SAM 2.1 as the segmenter. It is told whom a box means, which MediaPipe cannot be. MediaPipe still gives the skeleton.

Each crop is stretched so that its box lies at the same place on the canvas. The prompt is then the same for everyone,
and the model takes a picture and nothing else, like any other segmenter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.models.export_cache import cached_export
from gaitlu.pipeline.models.network import CpuNetwork, Graph, Network, run_by_canvas
from gaitlu.pipeline.models.weights import SAM_FILES, require_sam_extra
from gaitlu.pipeline.stages.segment import Cutout, Segmenter, SegmentSettings
from gaitlu.pipeline.video.picture import Crop, Picture

CANVAS = (128, 256)  # width, height
MARGINS = np.array([0.15, 0.1])  # beside and above the box, as shares of its width and height
CHEST = np.array([0.5, 0.3])  # the point of the box that is given as part of the person
# SAM's errors on people are mostly omissions: it is undecided about a bag or a leg in shadow, and sure of the
# background. So the mask takes in what it is undecided about.
_MIN_LOGIT = -1.0
_EXPORT_VERSION = 1


@dataclass(frozen=True)
class SamCheckpoint:
    """The files of a Hugging Face folder by name, for the torch runtime."""

    files: dict[str, bytes]

    @classmethod
    def read(cls, folder: Path) -> "SamCheckpoint":
        return cls({name: (folder / name).read_bytes() for name in SAM_FILES})


def sam_canvas(settings: SegmentSettings) -> tuple[int, int]:
    canvas = settings.size_px or CANVAS
    if any(side % 32 or not 64 <= side <= 1024 for side in canvas):
        raise SettingsError(f"For SAM, segment.size_px takes multiples of 32 from 64 to 1024, not {list(canvas)}")
    return canvas


def read_sam(folder: Path, sha256: str, canvas: tuple[int, int], for_torch: bool) -> Graph | SamCheckpoint:
    require_sam_extra()
    if for_torch:
        return SamCheckpoint.read(folder)
    key = f"{sha256[:32]}-{canvas[0]}x{canvas[1]}-v{_EXPORT_VERSION}"
    return cached_export(key, "gaitlu.pipeline.models.sam_network", folder, "segmenter", *canvas)[1]


def load_sam(model: Graph | SamCheckpoint, canvas: tuple[int, int], device: str) -> Network:
    if isinstance(model, Graph):
        return CpuNetwork(model)
    require_sam_extra()
    from gaitlu.pipeline.models.sam_network import load_network

    return load_network(model, canvas, device)


class SamSegmenter:
    """Gives the cut-outs of `pose`, with SAM's masks in place of their own."""

    def __init__(self, pose: Segmenter, network: Network, canvas: tuple[int, int]) -> None:
        self._pose, self._network, self._canvas = pose, network, canvas

    def __call__(
        self, people: Sequence[tuple[Picture, np.ndarray]], neighbours: Sequence[np.ndarray] | None = None
    ) -> list[Cutout]:
        crops = [self._crop(picture, box) for picture, box in people]
        outputs = run_by_canvas(self._network, crops)
        return [
            replace(cutout, mask=_mask_over(cutout, crop, logits[0]), certainty=None)
            for cutout, crop, (logits,) in zip(self._pose(people, neighbours), crops, outputs)
        ]

    def _crop(self, picture: Picture, box: np.ndarray) -> Crop:
        """The region may reach outside the picture, whose edge is then repeated."""
        margins = MARGINS * (box[2:] - box[:2])
        return Crop(
            picture, np.concatenate([box[:2] - margins, box[2:] + margins]), (0, 0, *self._canvas), self._canvas
        )


def _mask_over(cutout: Cutout, crop: Crop, logits: np.ndarray) -> np.ndarray:
    """Logits that cover the crop's region, as a mask that covers the cut-out's."""
    size = cutout.mask.shape[::-1]
    cells_per_px = logits.shape[::-1] / (crop.region[2:] - crop.region[:2])
    step = (cutout.region[2:] - cutout.region[:2]) / size * cells_per_px
    first = (cutout.region[:2] - crop.region[:2]) * cells_per_px + step / 2 - 0.5  # OpenCV counts from pixel centres
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(logits, np.column_stack([np.diag(step), first]), size, flags=flags, borderValue=(-10.0,))
    return (moved > _MIN_LOGIT) * np.uint8(255)
