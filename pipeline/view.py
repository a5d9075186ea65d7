"""View tags: the direction from which each clip of a sequence is seen, as one of seven classes.

Class k is 15k degrees from frontal, so 0 is from the front or behind and 6 is from the side. The classifier is that of
Fan et al., "Learning Gait Representation from Massive Unlabelled Walking Videos", run here without torch.
"""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.stages.normalise import SIZE_PX, crop_width

VIEW_CLASSES = 7
DEGREES_PER_CLASS = 15
CLIP_FRAMES = 16
DUMB_VARIANCE = 1.0  # the paper's name for a sequence whose tags vary no more than this is "dumb"
FEATURE_SHAPE = (SIZE_PX // 2, NARROW_PX // 2)
FORMAT_VERSION = 1
MODEL_NAME = "view.npz"  # in a training run
DEFAULT_MODEL = Path(__file__).with_name(MODEL_NAME)
MAX_MODEL_BYTES = 256 * 2**20

Layer = tuple[np.ndarray, np.ndarray]  # weights [in, out] and biases [out], with any batch norm folded in


def view_class(degrees: float | np.ndarray) -> np.ndarray:
    """The class of a walking direction. Opposite directions share one, and so do mirror images."""
    from_frontal = 90 - np.abs(np.mod(degrees, 180) - 90)
    return np.asarray(np.rint(from_frontal / DEGREES_PER_CLASS), np.int64)


def clip_features(silhouettes: np.ndarray) -> np.ndarray:
    """The half-size mean silhouette of each whole clip of uint8 [T, 64, 64]: float32 [clip, 32, 22] in 0..1.

    A sequence shorter than a clip is one clip.
    """
    length = min(len(silhouettes), CLIP_FRAMES)
    clips = len(silhouettes) // length
    narrow = crop_width(silhouettes[: clips * length], NARROW_PX)
    sums = narrow.reshape(clips, length, SIZE_PX, NARROW_PX).sum(axis=1, dtype=np.uint16)
    rows = sums[:, ::2] + sums[:, 1::2]
    return np.asarray((rows[..., ::2] + rows[..., 1::2]) / np.float32(4 * 255 * length), np.float32)


class ViewTagger:
    def __init__(self, content: bytes, name: str = "The view model") -> None:
        self.content = content
        self.sha256 = hashlib.sha256(content).hexdigest()
        try:
            self._layers = _read_layers(content)
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise GaitluError(f"{name} is not the {MODEL_NAME} of a view classifier's run: {error}") from None

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """A classifier's file or training run, or by default the one that was trained on rendered walkers."""
        path = Path(path or DEFAULT_MODEL).expanduser()
        path = path / MODEL_NAME if path.is_dir() else path
        try:
            with path.open("rb") as file:
                return cls(file.read(MAX_MODEL_BYTES), str(path))
        except OSError as error:
            raise GaitluError(f"Cannot read the view classifier {path}: {error.strerror}") from None

    @classmethod
    def from_layers(cls, layers: Sequence[Layer]) -> Self:
        arrays: dict[str, Any] = {"format_version": FORMAT_VERSION}
        for number, (weights, biases) in enumerate(layers):
            arrays |= {f"weights{number}": weights.astype(np.float16), f"biases{number}": biases.astype(np.float32)}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return cls(buffer.getvalue())

    def tag(self, silhouettes: np.ndarray) -> list[int]:
        """The class of each consecutive 16-frame clip of uint8 [T, 64, 64]."""
        return self.classify(clip_features(silhouettes)).tolist() if len(silhouettes) else []

    def classify(self, features: np.ndarray) -> np.ndarray:
        """The class of each clip [N, 32, 22]. Its mirror image votes too, so that both get the same tag."""
        values = np.concatenate([features, features[..., ::-1]]).reshape(2 * len(features), -1)
        for weights, biases in self._layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        weights, biases = self._layers[-1]
        return np.asarray((values @ weights + biases).reshape(2, -1, VIEW_CLASSES).sum(axis=0).argmax(axis=1))


def _read_layers(content: bytes) -> list[Layer]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_MODEL_BYTES:
            raise ValueError(f"it unpacks to over {MAX_MODEL_BYTES >> 20} MB")
    with np.load(io.BytesIO(content)) as arrays:
        if (version := int(arrays["format_version"])) > FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, which needs a newer gaitlu")
        layers = [
            (arrays[f"weights{number}"].astype(np.float32), arrays[f"biases{number}"].astype(np.float32))
            for number in range(len(arrays.files) // 2)
        ]
    widths = [FEATURE_SHAPE[0] * FEATURE_SHAPE[1], *(len(biases) for _, biases in layers)]
    if widths[-1] != VIEW_CLASSES or [weights.shape for weights, _ in layers] != list(pairwise(widths)):
        raise ValueError("its layers do not fit together")
    if not all(np.isfinite(array).all() for layer in layers for array in layer):
        raise ValueError("its weights are not finite")
    return layers
