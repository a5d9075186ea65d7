"""One sequence's files to its stored form. This is the part of an import that runs in worker processes."""

import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from gaitlu.importing.finding import Found
from gaitlu.importing.images import decode_grey
from gaitlu.importing.layouts import Layout
from gaitlu.importing.names import label_of
from gaitlu.importing.pickles import load_array
from gaitlu.importing.tree import Problem
from gaitlu.pipeline.format.sequence import NARROW_PX, GaitSequence, PackedSequence, SequenceInfo
from gaitlu.pipeline.funnel import KEPT
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.stages.normalise import SIZE_PX, normalise, pad_width
from gaitlu.pipeline.view import ViewTagger

BLANK, UNREADABLE, EMPTY = "blank", "unreadable", "no usable frame"
_NORMALISED_SHAPES = ((SIZE_PX, SIZE_PX), (SIZE_PX, NARROW_PX))
_MIN_PICKLED_SIDE_PX = 32  # below this it is some other modality, such as joints


@dataclass
class ReadResult:
    sequences: list[PackedSequence] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    funnel: dict[str, Counter[str]] = field(default_factory=lambda: {"frames": Counter(), "sequences": Counter()})


class SequenceReader:
    def __init__(self, layout: Layout, tagger: ViewTagger, flow: bool) -> None:
        self._layout = layout
        self._tagger = tagger
        self._flow = flow

    def read(self, sequences: list[Found]) -> ReadResult:
        batch = ReadResult()
        for found in sequences:
            reported = len(batch.problems)
            files = _files(found, batch)
            frames = (
                _pickled_frames(found, files, batch) if found.rule.kind == "pickle" else _frames(found, files, batch)
            )
            kept = [number for number, frame in enumerate(frames) if frame is not None]
            batch.funnel["frames"][KEPT] += len(kept)
            batch.funnel["sequences"][KEPT if kept else EMPTY] += 1
            if kept:
                silhouettes = np.array([frames[number] for number in kept])
                batch.sequences.append(self._packed(found, silhouettes, gaps=np.diff(kept) > 1))
            elif len(batch.problems) == reported:
                batch.problems.append((found.folders[0].path, "every frame is blank (a body needs 40 pixels of 255)"))
        return batch

    def _packed(self, found: Found, silhouettes: np.ndarray, gaps: np.ndarray) -> PackedSequence:
        flow = None
        if self._flow:
            flow = compute_flow(silhouettes)
            flow[gaps] = 0  # across a dropped frame it would be false motion
        labels: list[str | None] = [None] * 3
        if self._layout.labelled:
            labels = [_text(label_of(name) if self._layout.generic else name) for name in found.key]
        # From the content, not at random: importing twice gives the same rows, and so the same seeded training.
        sequence_id = hashlib.sha256(ascii(found.key).encode() + silhouettes.tobytes()).hexdigest()[:16]
        subject, condition, view = labels
        info = SequenceInfo(
            sequence_id, subject, condition, view, self._layout.fps, clip_views=self._tagger.tag(silhouettes)
        )
        return GaitSequence(silhouettes, None, flow, info).pack()


_Copies = list[tuple[str, bytes]]  # the path and the content of each distinct file of one name


def _files(found: Found, batch: ReadResult) -> dict[str, _Copies]:
    """By name, in the order of time. A name has several copies only where merged folders disagree."""
    files: dict[str, _Copies] = defaultdict(list)
    for folder in found.folders:
        for name, content in folder.read(found.rule.takes):
            copies = files[name]
            if isinstance(content, OSError):
                batch.problems.append((f"{folder.path}/{name}", f"cannot be read: {content}"))
            elif all(content != other for _, other in copies):
                copies.append((f"{folder.path}/{name}", content))
    return {name: files[name] for name in sorted(files, key=lambda name: re.sub(r"\d+", _padded, name))}


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(20)


def _frames(found: Found, files: dict[str, _Copies], batch: ReadResult) -> list[np.ndarray | None]:
    """A silhouette for each image file, or None where it is dropped."""
    frames = []
    for copies in files.values():
        images = []
        for path, content in copies:
            if (image := decode_grey(content)) is None:
                batch.problems.append((path, "it is not a readable image"))
            else:
                images.append((path, image))
        batch.problems += [(path, f"it differs from {images[0][0]}, which is used") for path, _ in images[1:]]
        batch.funnel["frames"][UNREADABLE] += not images
        frames.append(_silhouette(images[0][1], found.rule.kind == "raw", batch) if images else None)
    return frames


def _silhouette(image: np.ndarray, raw: bool, batch: ReadResult) -> np.ndarray | None:
    if not raw and image.shape in _NORMALISED_SHAPES:
        return pad_width(image)
    normalised = normalise(image)
    batch.funnel["frames"][BLANK] += normalised is None
    return None if normalised is None else normalised[0]


def _pickled_frames(found: Found, files: dict[str, _Copies], batch: ReadResult) -> list[np.ndarray | None]:
    """OpenGait keeps each modality in a file of its own. Where there are several, their names tell them apart."""
    for keyword in "aligned-sil", "sil", "":
        if named := [copy for name, copies in files.items() if keyword in name.lower() for copy in copies]:
            break
    usable, problems = [], []
    for path, content in named:
        try:
            usable.append((path, _as_masks(load_array(content))))
        except ValueError as error:
            problems.append((path, str(error)))
    if not usable:
        batch.problems += problems
        return []
    batch.problems += [(path, f"it holds silhouettes too, but {usable[0][0]} is used") for path, _ in usable[1:]]
    masks = usable[0][1]
    if masks.shape[1:] in _NORMALISED_SHAPES:
        return list(pad_width(masks))
    return [_silhouette(mask, True, batch) for mask in masks]


def _as_masks(array: np.ndarray) -> np.ndarray:
    """uint8 [T, height, width], if that loses nothing."""
    if array.size == 0:
        raise ValueError("it holds no frames")
    if array.ndim == 4 and 1 in (array.shape[1], array.shape[3]):
        array = array.squeeze(1 if array.shape[1] == 1 else 3)
    if array.ndim != 3 or min(array.shape[1:]) < _MIN_PICKLED_SIDE_PX:
        raise ValueError(f"it holds an array shaped {list(array.shape)}, not silhouettes [frames, height, width]")
    if array.dtype == bool:
        return array * np.uint8(255)
    if array.dtype != np.uint8 and not ((array >= 0) & (array <= 255) & (array == np.rint(array))).all():
        raise ValueError(f"it holds {array.dtype} values that are not whole numbers from 0 to 255")
    return np.ascontiguousarray(array, np.uint8)


def _text(name: str | None) -> str | None:
    """A file name need not be valid UTF-8, but a label must."""
    return name and name.encode(errors="backslashreplace").decode()
