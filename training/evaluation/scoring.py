"""Applying a protocol to embeddings. Of equally near gallery sequences, the earlier one wins."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from tqdm import tqdm

from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.evaluation.distance import Gallery
from gaitlu.training.evaluation.embeddings import Embeddings
from gaitlu.training.evaluation.labels import count_chosen, matching, natural_order, summarise
from gaitlu.training.evaluation.protocols import PartitionLike, Protocol, get_protocol
from gaitlu.training.evaluation.result import Count, Result

RANKS = (1, 5, 10)
MAX_VIEWS = 360


def evaluate(
    embeddings: Embeddings,
    protocol: str | Protocol,
    partition: PartitionLike = None,
    distance: str = "euclidean",
    device: str = "cpu",
    progress: bool = False,
    trained_on: Iterable[str] = (),
) -> Result:
    """Score the protocol's test subjects. Embeddings of other subjects are ignored.

    `trained_on` names the subjects that the model has seen, so that testing one of them can be pointed out.
    """
    protocol = get_protocol(protocol, partition)
    rows = choose_rows(embeddings, protocol)
    gallery, probes = rows.gallery, rows.probes
    counts = _counts(embeddings, protocol, rows)
    result = Result(protocol.name, protocol.title, distance, counts, unofficial=protocol.unofficial)
    result.notes += [f"No probes for {name}, so it has no score." for name, of in rows.groups.items() if not of.any()]
    groups = {name: of for name, of in rows.groups.items() if of.any()}
    conditions = np.unique(embeddings.condition[rows.tested])
    if absent := [choice for choice in protocol.gallery or () if not matching(conditions, [choice]).any()]:
        result.notes.append(f"The gallery lacks {summarise(absent)}. Conditions found: {summarise(conditions, 12)}.")
    if seen := set(trained_on).intersection(embeddings.subject[probes].tolist()):
        result.notes.append(
            f"WARNING: the model was trained on {len(seen)} subjects with the labels of test subjects "
            f"({summarise(seen)}). If they are the same people, the scores are too high."
        )
    if np.isin(probes, gallery).any():
        result.notes.append("Probes are in the gallery too. None matches itself, but cuts of one video match easily.")
    identities = np.unique(embeddings.subject, return_inverse=True)[1]
    with tqdm(
        total=len(probes) * len(gallery), unit=" pairs", unit_scale=True, delay=2, leave=False, disable=not progress
    ) as bar:
        search = _Search(
            partial(Gallery, embeddings.embeddings, distance=distance, device=device), identities, bar.update
        )
        if protocol.method == "cross-view":
            _score_across_views(result, search, protocol, embeddings.view, gallery, probes, groups)
        elif protocol.method == "rank-1":
            _score_rank1(result, search, gallery, probes, groups)
        else:
            _score_retrieval(result, search, gallery, probes, groups)
    return result


@dataclass(frozen=True)
class Rows:
    tested: np.ndarray  # a mask of the test subjects' sequences
    gallery: np.ndarray  # row numbers
    probes: np.ndarray
    groups: dict[str, np.ndarray]  # for each score, a mask over the probes


def choose_rows(embeddings: Embeddings, protocol: Protocol) -> Rows:
    """Pick the gallery and the probes. It needs only the labels, and fails if they do not fit the protocol."""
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
    views = np.unique(embeddings.view[in_gallery | is_probe]).tolist()
    if protocol.method == "cross-view" and ("" in views or len(views) > MAX_VIEWS):
        raise GaitluError(
            f"{protocol.name} compares views, so every sequence needs one of at most {MAX_VIEWS} view labels. "
            f"Views found: {summarise(views)}. The protocol `custom` needs none."
        )
    groups = {name: rows[is_probe] for name, rows in groups.items()}
    return Rows(everyone, np.flatnonzero(in_gallery), np.flatnonzero(is_probe), groups)


def _counts(embeddings: Embeddings, protocol: Protocol, rows: Rows) -> dict[str, Count]:
    gallery, probes = rows.gallery, rows.probes
    tested = rows.tested & (embeddings.subject != (protocol.unlabelled_probes or ""))
    subjects = np.unique(embeddings.subject[tested])
    expected = protocol.subjects
    if expected is None and protocol.test is not None:
        expected = count_chosen(subjects, set(protocol.test) - {protocol.unlabelled_probes})
    counts = {"subjects": Count(len(subjects), expected), "sequences": Count(int(tested.sum()))}
    if protocol.sequences_per_subject:
        nominal = round((expected or len(subjects)) * protocol.sequences_per_subject)
        counts["sequences"] = replace(
            counts["sequences"], expected=nominal, least=int(nominal * protocol.share_recorded)
        )
    counts["gallery"] = Count(len(gallery))
    counts["probes"] = Count(len(probes), protocol.probe_count or len(protocol.probe_sequences or ()) or None)
    if protocol.method == "cross-view":
        # OU-MVLP has an archive for each view. A missing one is within the tolerance of the sequence count.
        views = np.intersect1d(embeddings.view[gallery], embeddings.view[probes])
        counts["views"] = Count(len(views), protocol.views)
    return counts


class _Search:
    """Looks probes up in galleries. Both are given as rows of the embeddings."""

    def __init__(
        self, gallery_of: Callable[[np.ndarray], Gallery], identities: np.ndarray, advance: Callable[[int], object]
    ) -> None:
        self._gallery_of = gallery_of
        self._identities = identities
        self._advance = advance

    def matchable(self, gallery: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Whether the gallery has another sequence of each probe's subject."""
        enrolled = np.bincount(self._identities[gallery], minlength=self._identities.max() + 1)
        return np.asarray(enrolled[self._identities[probes]] > np.isin(probes, gallery))

    def hits(self, gallery: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Whether each probe's nearest gallery sequence is of the same subject."""
        nearest = np.empty(len(probes), np.int64)
        for chunk, distances in self._gallery_of(gallery).distances(probes):
            nearest[chunk] = gallery[distances.argmin(axis=1)]
            self._advance(distances.size)
        return np.asarray((self._identities[nearest] == self._identities[probes]) & (nearest != probes))

    def match_ranks(self, gallery: np.ndarray, probes: np.ndarray) -> list[np.ndarray]:
        """For each probe, the ranks from 1 of all its true matches."""
        ranks = []
        enrolled = self._identities[gallery]
        for chunk, distances in self._gallery_of(gallery).distances(probes):
            for probe, row in zip(probes[chunk], distances):
                true = (enrolled == self._identities[probe]) & (gallery != probe)
                near = np.flatnonzero(row <= row[true].max())  # nothing past the last match needs sorting
                ranks.append(np.flatnonzero(true[near[np.argsort(row[near], kind="stable")]]) + 1)
            self._advance(distances.size)
        return ranks


def _score_across_views(
    result: Result,
    search: _Search,
    protocol: Protocol,
    views: np.ndarray,
    gallery: np.ndarray,
    probes: np.ndarray,
    groups: dict[str, np.ndarray],
) -> None:
    result.views = sorted(np.union1d(views[gallery], views[probes]).tolist(), key=natural_order)
    size = len(result.views)
    number_of = {view: number for number, view in enumerate(result.views)}
    probe_views = np.array([number_of[view] for view in views[probes].tolist()])
    names = [*groups, *["matchable_probes"] * protocol.also_matchable]
    result.view_pairs = {name: np.full((size, size), np.nan) for name in names}
    for column, view in enumerate(result.views):
        if len(enrolled := gallery[views[gallery] == view]) == 0:
            continue
        hits = search.hits(enrolled, probes)
        counted = groups | ({"matchable_probes": search.matchable(enrolled, probes)} if protocol.also_matchable else {})
        for name, rows in counted.items():
            totals = np.bincount(probe_views[rows], minlength=size)
            right = np.bincount(probe_views[rows & hits], minlength=size)
            np.divide(100 * right, totals, out=result.view_pairs[name][:, column], where=totals > 0)
    diagonal = np.eye(size, dtype=bool)
    for name, cells in result.view_pairs.items():
        for scores, chosen in (result.scores, ~diagonal), (result.same_view, diagonal):
            if (chosen := chosen & ~np.isnan(cells)).any():
                scores[name] = float(cells[chosen].mean())
        if empty := int(np.isnan(cells).sum()):
            result.notes.append(f"{empty} view pairs of {name} have no probe or no gallery, and are left out.")


def _score_rank1(
    result: Result, search: _Search, gallery: np.ndarray, probes: np.ndarray, groups: dict[str, np.ndarray]
) -> None:
    hits = search.hits(gallery, probes)
    result.scores = {name: 100 * float(hits[rows].mean()) for name, rows in groups.items()}
    if lost := int((~search.matchable(gallery, probes)).sum()):
        result.notes.append(f"{lost} probes have no gallery sequence of their subject, and count as misses.")


def _score_retrieval(
    result: Result, search: _Search, gallery: np.ndarray, probes: np.ndarray, groups: dict[str, np.ndarray]
) -> None:
    matchable = search.matchable(gallery, probes)
    if not matchable.any():
        raise GaitluError("No probe has a gallery sequence of its own subject, so there is nothing to score.")
    if lost := int((~matchable).sum()):
        result.notes.append(f"{lost} probes have no gallery sequence of their subject, and are left out.")
    ranks = search.match_ranks(gallery, probes[matchable])
    first = np.array([matches[0] for matches in ranks])
    result.scores = {f"rank{rank}": 100 * float(np.mean(first <= rank)) for rank in RANKS}
    result.scores["map"] = 100 * float(np.mean([np.mean(np.arange(1, len(at) + 1) / at) for at in ranks]))
    result.scores["minp"] = 100 * float(np.mean([len(at) / at[-1] for at in ranks]))
    if len(groups) > 1:
        for name, rows in groups.items():
            if rows[matchable].any():
                result.scores[f"rank1 {name}"] = 100 * float(np.mean(first[rows[matchable]] == 1))
