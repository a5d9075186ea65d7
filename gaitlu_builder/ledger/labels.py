"""Giving a video's labels to its sequences, where that cannot name the wrong person."""

from collections.abc import Iterable
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.database import Labels, Ledger, WalkRecord


def shows_several_people(walks: Iterable[WalkRecord]) -> bool:
    """One person's sequences follow each other, so two that overlap in time are two people's. Takes them in order."""
    return any(later.start_s <= earlier.end_s for earlier, later in pairwise(walks))


def apply_labels(index: pa.Table, ledger: Ledger) -> tuple[pa.Table, list[int]]:
    """The index with the ledger's labels, and the videos whose subject was withheld for showing several people.

    A subject also waits until its video is finished, since the second person may be in the last span.
    """
    ids: list[str] = []
    values: list[Labels] = []
    withheld = []
    for video, labels, label_all in ledger.labelled_videos():
        walks = ledger.walks(video)
        if labels.subject is not None and not label_all:
            if shows_several_people(walks):
                withheld.append(video)
                labels = labels._replace(subject=None)
            elif not ledger.video(video).finished:
                labels = labels._replace(subject=None)
        ids += [walk.id for walk in walks]
        values += [labels] * len(walks)
    if not ids:
        return index, withheld
    places = pc.index_in(index["id"], pa.array(ids, pa.string()))
    for name, column in zip(Labels._fields, zip(*values)):
        labelled = pc.if_else(pc.is_valid(places), pa.array(column, pa.string()).take(places), index[name])
        index = index.set_column(index.schema.get_field_index(name), name, labelled)
    return index, withheld
