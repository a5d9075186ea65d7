"""Which sequences a protocol takes as its gallery and as its probes. This needs only their labels."""

import hashlib
from dataclasses import dataclass

import numpy as np

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.training.data.order import content_order
from gaitlu.training.evaluation.embeddings import LABELS, Embeddings
from gaitlu.training.evaluation.labels import matching, summarise
from gaitlu.training.evaluation.origin import Split
from gaitlu.training.evaluation.protocols import Protocol
from gaitlu.training.evaluation.search import Search, numbered, recordings

MAX_VIEWS = 360


@dataclass(frozen=True)
class Rows:
    tested: np.ndarray  # a mask of the test subjects' sequences
    gallery: np.ndarray  # row numbers
    probes: np.ndarray
    groups: dict[str, np.ndarray]  # for each score, a mask over the probes
    views: np.ndarray  # every row's view, as the protocol counts views
    search: Search


def tested_sequences(dataset: Dataset, protocol: Protocol, within_recordings: bool = False) -> Dataset:
    """What must be embedded, in an order that no random id decides. Wrong labels fail here, before that work."""
    labels_only = Embeddings(np.zeros((len(dataset), 1, 1)), *map(dataset.column, LABELS))
    tested = dataset.filter(choose_rows(labels_only, protocol, within_recordings).tested)
    return tested.take(content_order(tested))


def choose_rows(embeddings: Embeddings, protocol: Protocol, within_recordings: bool = False) -> Rows:
    """Pick the gallery and the probes, or say why the labels do not fit the protocol."""
    everyone = protocol.require_test_rows(embeddings.subject)
    tested = everyone & (embeddings.subject != (protocol.unlabelled_probes or ""))
    conditions = embeddings.condition
    in_gallery = None if protocol.gallery is None else tested & matching(conditions, protocol.gallery)
    if protocol.probe_sequences is not None and not protocol.probes:
        names = embeddings.subject + "-" + conditions + "-" + embeddings.view
        groups = {"listed": tested & np.isin(names, protocol.probe_sequences)}
    elif protocol.probes:
        groups = {name: tested & matching(conditions, choices) for name, choices in protocol.probes.items()}
    else:
        groups = {"rank1": tested if in_gallery is None else tested & ~in_gallery}
    is_probe = np.any(list(groups.values()), axis=0)
    if in_gallery is None:
        in_gallery = tested & ~is_probe if protocol.probes or protocol.probe_sequences else tested
    wanted_probes = protocol.probe_sequences or [choice for group in protocol.probes.values() for choice in group]
    for role, rows, wanted in ("gallery", in_gallery, protocol.gallery), ("probe", is_probe, wanted_probes):
        if not rows.any():
            raise GaitluError(
                f"The test subjects have no {role} sequences for {protocol.name}. Expected: "
                f"{summarise(wanted or ['any other condition'], 6)}. Conditions found: {summarise(conditions[tested])}."
            )
    views = np.char.partition(embeddings.view, "_")[:, 0] if protocol.numbered_passes else embeddings.view
    found = np.unique(views[in_gallery | is_probe]).tolist()
    if protocol.method == "cross-view" and ("" in found or len(found) > MAX_VIEWS):
        raise GaitluError(
            f"{protocol.name} compares views, so every sequence needs one of at most {MAX_VIEWS} view labels. "
            f"Views found: {summarise(found)}. The protocol `custom` needs none."
        )
    gallery, probes = np.flatnonzero(in_gallery), np.flatnonzero(is_probe)
    search = Search(embeddings.embeddings, numbered(embeddings.subject), recordings(embeddings, within_recordings))
    _require_matches(search, gallery, probes, protocol, within_recordings)
    return Rows(everyone, gallery, probes, {name: rows[is_probe] for name, rows in groups.items()}, views, search)


def describe_split(embeddings: Embeddings, rows: Rows, within_recordings: bool) -> Split:
    names = embeddings.subject + "\t" + embeddings.condition + "\t" + embeddings.view
    roles = [rows.gallery, *(rows.probes[group] for group in rows.groups.values())]
    digest = hashlib.sha256(ascii([within_recordings, *(sorted(names[role].tolist()) for role in roles)]).encode())
    return Split(
        subjects=summarise(embeddings.subject[rows.tested], 4),
        gallery=summarise(embeddings.condition[rows.gallery]),
        probes=summarise(embeddings.condition[rows.probes]),
        within_recordings=within_recordings,
        fingerprint=digest.hexdigest()[:16],
    )


def _require_matches(
    search: Search, gallery: np.ndarray, probes: np.ndarray, protocol: Protocol, within_recordings: bool
) -> None:
    if search.matchable(gallery, probes).any():
        return
    if within_recordings or not np.isin(search.groups[probes], search.groups[gallery]).any():
        raise GaitluError("No probe has a gallery sequence of its own subject, so there is nothing to score.")
    raise GaitluError(
        f"No probe of {protocol.name} has a gallery sequence of its subject from another recording. Sequences with the "
        "same subject, condition and view count as one recording, so give each video a condition of its own. "
        "`eval --within-recordings` and `train --set evaluate.within_recordings=true` match them anyway, which "
        "flatters a model."
    )
