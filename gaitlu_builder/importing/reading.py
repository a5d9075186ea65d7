"""One sequence's files to its stored form. This is the part of an import that runs in worker processes."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

import numpy as np

from gaitlu.importing.finding import Found
from gaitlu.importing.images import decode_image, is_jpeg
from gaitlu.importing.layouts import Layout
from gaitlu.importing.masks import SAMPLE_FRAMES, Coding, MaskError, as_uint8, infer_coding, is_uniform
from gaitlu.importing.modalities import as_frames, as_skeletons, silhouette_files, skeleton_file
from gaitlu.importing.names import label_of
from gaitlu.importing.pickles import load_array
from gaitlu.importing.tree import Problem, Reader
from gaitlu.pipeline.format.sequence import (
    NARROW_PX,
    UNSTORED_FLOW,
    PackedSequence,
    SequenceInfo,
    flow_entry,
    pack_flow,
    pack_pixels,
)
from gaitlu.pipeline.funnel import KEPT
from gaitlu.pipeline.stages.normalise import SIZE_PX, normalise, pad_width
from gaitlu.pipeline.view import ViewTagger

BLANK, UNREADABLE, EMPTY, OPTED_OUT = "blank", "unreadable", "no usable frame", "opted out"
_NORMALISED_SHAPES = ((SIZE_PX, SIZE_PX), (SIZE_PX, NARROW_PX))
_NO_MOTION = pack_flow(np.zeros((1, SIZE_PX, SIZE_PX, 2), np.float32))[0]
_ALL_BLANK = "every frame is blank (a body needs 40 pixels)"

_Files = dict[str, list[tuple[str, Reader]]]  # by name, the path and a reader of each copy in the merged folders


@dataclass
class ReadResult:
    sequences: list[PackedSequence] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    recoded: Counter[str] = field(default_factory=Counter)  # sequences that were not plain masks, by what they had
    scaled: Counter[str] = field(default_factory=Counter)  # those that came normalised to another size, by that size
    funnel: dict[str, Counter[str]] = field(default_factory=lambda: {"frames": Counter(), "sequences": Counter()})

    def add_counts(self, other: "ReadResult") -> None:
        """Take over all but its sequences."""
        self.problems += other.problems
        self.recoded += other.recoded
        self.scaled += other.scaled
        for unit, counts in other.funnel.items():
            self.funnel[unit] += counts


@dataclass(frozen=True)
class _Frames:
    silhouettes: np.ndarray  # uint8 [T, 64, 64]
    gaps: np.ndarray  # bool [T - 1]: whether a frame was dropped after this one
    skeletons: np.ndarray | None = None


class SequenceReader:
    def __init__(self, layout: Layout, tagger: ViewTagger, flow: bool | None, opted_out: set[str]) -> None:
        self._layout = layout
        self._tagger = tagger
        self._flow = flow
        self._opted_out = opted_out  # ids

    def read(self, sequences: list[Found]) -> ReadResult:
        batch = ReadResult()
        for found in sequences:
            reported, files = len(batch.problems), _files(found)
            try:
                if found.rule.kind == "pickle":
                    frames = _read_pickles(found, files, self._layout.files_chosen, batch)
                else:
                    frames = _read_images(files, found.rule.kind == "raw", batch)
            except MaskError as error:
                frames = None
                batch.problems.append((found.folders[0].path, str(error)))
            if frames is None:
                batch.funnel["sequences"][EMPTY] += 1
                if len(batch.problems) == reported:
                    batch.problems.append((found.folders[0].path, _ALL_BLANK))
                continue
            sequence = self._packed(found, frames)
            outcome = OPTED_OUT if {sequence.info.id, found.details.id} & self._opted_out else KEPT
            batch.funnel["sequences"][outcome] += 1
            batch.funnel["frames"][outcome] += len(frames.silhouettes)
            if outcome == KEPT:
                batch.sequences.append(sequence)
        return batch

    def _packed(self, found: Found, frames: _Frames) -> PackedSequence:
        pixels = pack_pixels(frames.silhouettes)
        flow = None
        if self._flow is not False:
            # Across a dropped frame, flow would be false motion.
            flow = [
                _NO_MOTION if gap else flow_entry(pixels[t : t + 2]) if self._flow else UNSTORED_FLOW
                for t, gap in enumerate(frames.gaps.tolist())
            ]
        labels: list[str | None] = [None] * 3
        if self._layout.labelled:
            labels = [_text(label_of(name) if self._layout.generic else name) for name in found.key]
        # From the content, not at random, so that importing twice gives the same dataset.
        digest = hashlib.sha256(ascii(found.key).encode())
        digest.update(frames.silhouettes.data)
        subject, condition, view = labels
        details = found.details.model_dump(exclude={"id"})
        details["fps"] = details["fps"] or self._layout.fps
        tags = self._tagger.tag(frames.silhouettes)
        info = SequenceInfo(digest.hexdigest()[:16], subject, condition, view, clip_views=tags, **details)
        return PackedSequence(info, pixels, frames.skeletons, flow)


def _files(found: Found) -> _Files:
    """In the order of the numbers in their names, which is that of time."""
    files: _Files = defaultdict(list)
    for folder in found.folders:
        for name, read in folder.files(found.rule.takes):
            files[name].append((f"{folder.path}/{name}", read))
    return {name: files[name] for name in sorted(files, key=lambda name: re.sub(r"\d+", _padded, name))}


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(20)


def _distinct(copies: Iterable[tuple[str, Reader]], batch: ReadResult) -> list[tuple[str, bytes]]:
    """The paths and contents of the files that can be read, without repeats."""
    contents: list[tuple[str, bytes]] = []
    for path, read in copies:
        try:
            content = read()
        except OSError as error:
            batch.problems.append((path, f"cannot be read: {error.strerror or error}"))
            continue
        if all(content != other for _, other in contents):
            contents.append((path, content))
    return contents


def _read_images(files: _Files, raw: bool, batch: ReadResult) -> _Frames | None:
    contents = [_distinct(copies, batch) for copies in files.values()]
    problems: dict[Problem, None] = {}  # a frame may be decoded twice, and is reported once

    @lru_cache(2 * SAMPLE_FRAMES)
    def frame(number: int) -> np.ndarray | None:
        decoded = [(path, decode_image(content)) for path, content in contents[number]]
        problems.update({(path, "it is not a readable image"): None for path, image in decoded if image is None})
        images = [(path, image) for path, image in decoded if image is not None]
        problems.update({(path, f"it differs from {images[0][0]}, which is used"): None for path, _ in images[1:]})
        return as_uint8(images[0][1]) if images else None

    lossy = any(is_jpeg(content) for copies in contents for _, content in copies)
    coding = _coding(frame, len(contents), lossy)
    frames = _silhouettes(map(frame, range(len(contents))), coding, raw, batch)
    batch.problems += problems
    return frames


def _read_pickles(found: Found, files: _Files, chosen: bool, batch: ReadResult) -> _Frames | None:
    names = silhouette_files(list(files), chosen)
    if not names:
        cause = "it lacks the camera's silhouettes; --files chooses another of its files"
        batch.problems.append((found.folders[0].path, "--files matches none of its pickles" if chosen else cause))
        return None
    usable, problems = [], []
    for path, content in _distinct((copy for name in names for copy in files[name]), batch):
        try:
            array = as_frames(load_array(content))
            usable.append((path, array, _coding(lambda t, array=array: as_uint8(array[t]), len(array))))  # type: ignore[misc]
        except ValueError as error:
            problems.append((path, str(error)))
    if not usable:
        batch.problems += problems
        return None
    path, array, coding = usable[0]
    batch.problems += [(other, f"it holds masks too, but {path} is used; --files chooses") for other, *_ in usable[1:]]
    if array.dtype == np.uint8 and array.shape[1:] in _NORMALISED_SHAPES and coding and coding.note is None:
        frames: _Frames | None = _Frames(np.ascontiguousarray(pad_width(array)), np.zeros(len(array) - 1, bool))
    else:
        frames = _silhouettes(map(as_uint8, array), coding, False, batch)
    if frames is None:
        return None
    for joints_path, content in _distinct(files.get(skeleton_file(path.rpartition("/")[2]), ()), batch)[:1]:
        try:
            return _Frames(frames.silhouettes, frames.gaps, as_skeletons(load_array(content), array.shape))
        except ValueError as error:
            batch.problems.append((joints_path, str(error)))
    return frames


def _coding(frame: Callable[[int], np.ndarray | None], count: int, lossy: bool = False) -> Coding | None:
    """Judged on frames from all over the sequence. None if no frame shows anything."""
    telling = (image for image in map(frame, _spread(count)) if image is not None and not is_uniform(image))
    sample = list(islice(telling, SAMPLE_FRAMES))
    return infer_coding(sample, lossy) if sample else None


def _spread(count: int) -> Iterator[int]:
    """Every number below `count`, beginning with a few that lie evenly apart and away from the ends."""
    step = max(count // SAMPLE_FRAMES, 1)
    return (number for offset in range(step) for number in range((offset + step // 2) % step, count, step))


def _silhouettes(
    images: Iterable[np.ndarray | None], coding: Coding | None, raw: bool, batch: ReadResult
) -> _Frames | None:
    """`images` are decoded one at a time, so that a long sequence of large masks is never all in memory."""
    kept: dict[int, np.ndarray] = {}
    scaled: Sequence[int] = ()
    for number, image in enumerate(images):
        if image is None:
            batch.funnel["frames"][UNREADABLE] += 1
        elif coding and not raw and image.shape[:2] in _NORMALISED_SHAPES:
            kept[number] = pad_width(coding.decode(image))
        elif coding and (normalised := normalise(coding.decode(image))):
            kept[number], scaled = normalised[0], image.shape
        else:
            batch.funnel["frames"][BLANK] += 1
    if not kept or coding is None:
        return None
    if coding.note:
        batch.recoded[coding.note] += 1
    if scaled and not raw:
        batch.scaled[f"{scaled[0]}x{scaled[1]}"] += 1
    return _Frames(np.array(list(kept.values())), np.diff(list(kept)) > 1)


def _text(name: str | None) -> str | None:
    """A file name need not be valid UTF-8, but a label must."""
    return name and name.encode(errors="backslashreplace").decode()
