"""From a dataset's bytes to a model's input. Clips travel as uint8, or as bits, and are unpacked on the device."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.sequence import BITS_WIDTH, unpack_pixels
from gaitlu.pipeline.stages.flow import FlowSource, gofi
from gaitlu.pipeline.stages.normalise import SIZE_PX, crop_width
from gaitlu.training.models.encoder import Pictures


def picture_counts(frames: np.ndarray, pictures: Pictures) -> np.ndarray:
    """How many pictures sequences of these lengths give. The last frame has no flow."""
    return np.maximum(frames - 1, 1) if pictures.kind == "gofi" else frames


def check_flow(datasets: Sequence[Dataset], pictures: Pictures, trained_on: FlowSource | None) -> FlowSource | None:
    """The one kind of flow in the datasets, if the model reads flow. It must be the kind that the model knows."""
    if pictures.kind != "gofi":
        return None
    known, whose = trained_on, "the model was trained on"
    for dataset in datasets:
        source = dataset.manifest.flow_source
        if source is None:
            raise GaitluError(f"GOFN reads optical flow, and {dataset.store} holds none. Import it again with flow.")
        if known and source != known:
            raise GaitluError(
                f"{dataset.store} holds flow from the {source} image, but {whose} flow from the {known} image. "
                f"The two do not mix: build with --set flow.source={known}."
            )
        if not known:
            known, whose = source, f"{dataset.store} holds"
    return known


def read_pictures(
    dataset: Dataset, row: int, frames: np.ndarray, pictures: Pictures, mirror: bool = False
) -> np.ndarray:
    """The pictures at `frames`: uint8 [T, 64, stored width], or GOFI [T, 64, 64, 3]. Only GOFI mirrors."""
    if pictures.kind == "silhouette":
        first = int(frames.min())
        return dataset.pixels(row, first, int(frames.max()) + 1 - first).take(frames - first, 0)
    if pictures.kind == "gei":
        return _energy_images(dataset.silhouettes(row), frames, pictures.gei_frames)
    silhouettes = dataset.silhouettes(row, frames)
    moves = dataset.frames[row] > 1
    flow = dataset.flow(row, frames) if moves else np.zeros((*silhouettes.shape, 2), np.float32)
    if mirror:  # before the colours are chosen, since a mirrored motion has another hue
        silhouettes, flow = silhouettes[:, :, ::-1].copy(), flow[:, :, ::-1].copy()
        flow[..., 0] *= -1
    images = gofi(silhouettes, flow, pictures.sigma)
    return cv2.convertScaleAbs(images.reshape(-1, SIZE_PX * 3), alpha=255).reshape(images.shape)


def _energy_images(silhouettes: np.ndarray, frames: np.ndarray, span: int) -> np.ndarray:
    """For each frame, the mean of the `span` frames around it."""
    span = min(span, len(silhouettes))
    starts = (frames - span // 2).clip(0, len(silhouettes) - span)
    rows = silhouettes.reshape(len(silhouettes), -1)
    means = [cv2.reduce(rows[start : start + span], 0, cv2.REDUCE_AVG) for start in starts]
    return np.concatenate(means).reshape(-1, SIZE_PX, SIZE_PX)


def stack_clips(clips: Sequence[np.ndarray], pictures: Pictures) -> Tensor:
    """Equally long clips as one uint8 tensor. Bits stay packed unless grey clips are among them."""
    if pictures.kind != "gofi" and any(clip.shape[2] != BITS_WIDTH for clip in clips):
        width = pictures.width_px
        clips = [clip if clip.shape[2] == width else crop_width(unpack_pixels(clip), width) for clip in clips]
    return torch.from_numpy(np.stack(clips))


def unpack_clips(clips: Tensor, pictures: Pictures) -> Tensor:
    """The result of `stack_clips` as float32 in 0..1, on its own device."""
    if pictures.kind == "gofi" or clips.shape[-1] != BITS_WIDTH:
        return clips.float().mul_(1 / 255)
    shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=clips.device)
    bits = (clips[..., None] >> shifts).bitwise_and_(1).flatten(-2)
    return bits.narrow(-1, (SIZE_PX - pictures.width_px) // 2, pictures.width_px).float()
