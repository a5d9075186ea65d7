"""A sequence's folder in OpenGait holds a pickle for each modality. Their names and shapes tell them apart."""

import re

import numpy as np

from gaitlu.pipeline.format.modalities import SKELETONS
from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.stages.normalise import SIZE_PX

# OpenGait loads a folder's files in the order of their names, so the silhouettes are its first input.
SILHOUETTES_SUFFIX, SKELETONS_SUFFIX = "-sils.pkl", "-skeletons.pkl"
_MIN_SIDE_PX = 32  # below this an array is some other modality, such as joints


def silhouette_files(names: list[str], chosen: bool) -> list[str]:
    """The names that are likeliest to hold silhouettes. LiDAR's count only if the user has `chosen` the files."""

    def rank(name: str) -> tuple[bool, bool, bool]:
        name = name.lower()
        # SUSTech1K's `sync` copies hold every third frame.
        return "sil" not in name, not re.search(r"(?<![a-z])aligned", name) or "sil" not in name, "-sync-" in name

    candidates = [name for name in names if chosen or "-lidar-" not in name.lower()]
    candidates = [name for name in candidates if name not in map(skeleton_file, names)]
    best = min(map(rank, candidates), default=None)
    return [name for name in candidates if rank(name) == best]


def skeleton_file(silhouette_file: str) -> str:
    """Only `export` writes joints under this name. Other programs' joints are not in the silhouettes' pixels."""
    return silhouette_file.removesuffix(SILHOUETTES_SUFFIX) + SKELETONS_SUFFIX


def as_frames(array: np.ndarray) -> np.ndarray:
    """[T, height, width], or [T, height, width, channel]."""
    if array.size == 0:
        raise ValueError("it holds no frames")
    frames = np.moveaxis(array, 1, 3) if array.ndim == 4 and array.shape[1] in (1, 3) else array
    if frames.ndim < 3 or frames.shape[3:] not in ((), (1,), (3,), (4,)) or min(frames.shape[1:3]) < _MIN_SIDE_PX:
        raise ValueError(f"it holds an array shaped {list(array.shape)}, not silhouettes [frames, height, width]")
    if frames.ndim == 3 and _has_frames_last(frames):
        raise ValueError(f"its shape {list(array.shape)} is [height, width, frames], not [frames, height, width]")
    return frames


def _has_frames_last(array: np.ndarray) -> bool:
    """As MATLAB stacks normalised frames. Read the usual way, bodies then run from side to side and have no top."""
    if array.shape[0] not in (SIZE_PX, 2 * SIZE_PX) or array.shape[1] > array.shape[0]:
        return False
    body = array != array[0, 0, 0]
    return bool(body[:, 0].any(axis=1).mean() < 0.5 < min(body[..., side].any(axis=1).mean() for side in (0, -1)))


def as_skeletons(array: np.ndarray, frames_shape: tuple[int, ...]) -> np.ndarray:
    """Joints as a shard holds them, in the pixels of silhouettes that are 64 wide."""
    count, height, width = frames_shape[:3]
    if array.shape != (count, *SKELETONS.frame_shapes[0]) or height != SIZE_PX or width not in (SIZE_PX, NARROW_PX):
        raise ValueError(f"joints shaped {list(array.shape)} do not fit silhouettes shaped {list(frames_shape)}")
    return np.asarray(array + np.array([(SIZE_PX - width) // 2, 0, 0]), SKELETONS.dtype)
