"""The columns of the index that the ledger decides: walkers, and labels where they cannot name the wrong person."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.database import Ledger, VideoLabels, WalkRecord
from gaitlu.ledger.outcomes import VideoYield, video_yield
from gaitlu.ledger.schema import NO_VIDEO
from gaitlu.pipeline.format.index import with_column
from gaitlu.sources import Source


def shows_several_people(walks: Iterable[WalkRecord]) -> bool:
    """One person's walkers follow each other, so two that overlap in time, gaps included, are two people."""
    extents: dict[str, tuple[float, float]] = {}
    for walk in walks:
        start_s, end_s = extents.get(walk.walker, (walk.start_s, walk.end_s))
        extents[walk.walker] = min(start_s, walk.start_s), max(end_s, walk.end_s)
    return any(later[0] <= earlier[1] for earlier, later in pairwise(sorted(extents.values())))


class ListLabels:
    """The labels that one run's list gives, entered in the ledger."""

    def __init__(self, ledger: Ledger, label_all: bool, note: Callable[[str], None]) -> None:
        self._ledger, self._label_all, self._note = ledger, label_all, note
        self._given: dict[int, tuple[Source, VideoLabels]] = {}

    def give(self, source: Source, video: int) -> None:
        """Blank cells erase a video's labels. A list without label columns leaves those of earlier runs alone."""
        labels = VideoLabels(source.subject, source.condition, source.view)
        if any(labels):
            first, earlier = self._given.get(video, (source, labels))
            if earlier != labels:
                self._note(f"{source}: the same video is listed with other labels, so it keeps only those shared")
                labels = VideoLabels(*(ours if ours == theirs else None for ours, theirs in zip(labels, earlier)))
            self._given[video] = first, labels
        elif video in self._given or not source.has_label_columns:
            return
        self._ledger.label(video, labels, self._label_all)

    def report(self) -> list[VideoYield]:
        """What each labelled video gave, and a note for each whose subject is withheld."""
        yields = []
        for video, (source, labels) in self._given.items():
            if not self._ledger.has_video(video):
                continue
            if labels.subject is not None and not self._label_all and shows_several_people(self._ledger.walks(video)):
                self._note(
                    f"{source}: it shows several people at once, so its sequences get no subject "
                    "(labels.several_people)"
                )
            yields.append(video_yield(self._ledger, video, str(source), labels.subject))
        return sorted(yields, key=lambda each: each.name)


def update_index(index: pa.Table, ledger: Ledger, videos: Iterable[int]) -> pa.Table:
    """The index with the ledger's walkers and labels for these videos."""
    walkers: dict[str, tuple[str]] = {}
    labelled: dict[str, VideoLabels] = {}
    for video in set(videos) - {NO_VIDEO}:
        walks, (labels, label_all) = ledger.walks(video), ledger.labels(video)
        walkers.update((walk.id, (walk.walker,)) for walk in walks)
        if labels:
            # A subject waits until its video is finished, since a second person may be in the last span.
            if not label_all and (not ledger.video(video).finished or shows_several_people(walks)):
                labels = labels._replace(subject=None)
            labelled.update((walk.id, labels) for walk in walks)
    return _with_values(_with_values(index, ["walker"], walkers), VideoLabels._fields, labelled)


def _with_values(index: pa.Table, names: Iterable[str], rows: Mapping[str, tuple[str | None, ...]]) -> pa.Table:
    if not rows:
        return index
    places = pc.index_in(index["id"], pa.array(list(rows), pa.string()))
    for name, column in zip(names, zip(*rows.values())):
        values = pa.array(column, pa.string()).take(places)
        index = with_column(index, name, pc.if_else(pc.is_valid(places), values, index[name]))
    return index
