"""Applying a protocol to embeddings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gaitlu.pipeline.progress import progress_bar
from gaitlu.training.evaluation.embeddings import Embeddings
from gaitlu.training.evaluation.labels import canonical, count_chosen, matching, natural_order, summarise, unmatched
from gaitlu.training.evaluation.origin import EmbeddedData, Scored
from gaitlu.training.evaluation.protocols import PartitionLike, Protocol, get_protocol
from gaitlu.training.evaluation.result import WARNING, Count, Result
from gaitlu.training.evaluation.roles import Rows, choose_rows, describe_split
from gaitlu.training.evaluation.search import Search, numbered
from gaitlu.training.provenance import gaitlu_version

RANKS = (1, 5, 10)

_Trial = tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]  # a gallery, its probes, and each score's mask over them


def evaluate(
    embeddings: Embeddings,
    protocol: str | Protocol,
    partition: PartitionLike = None,
    distance: str = "euclidean",
    device: str = "cpu",
    progress: bool = False,
    trained_on: Iterable[str] = (),
    within_recordings: bool = False,
) -> Result:
    """Score the protocol's test subjects. Embeddings of other subjects are ignored.

    Testing a subject that the model was trained on draws a warning. The embeddings of `embed` know those subjects;
    for others, name them in `trained_on`. With `within_recordings`, sequences with equal labels may match each other.
    """
    protocol = get_protocol(protocol, partition)
    rows = choose_rows(embeddings, protocol, within_recordings)
    result = Result(protocol.name, protocol.title, distance, _counts(embeddings, protocol, rows))
    result.unofficial = protocol.unofficial
    result.provenance = _provenance(embeddings, rows, within_recordings)
    result.notes += _training_notes(embeddings, rows, trained_on)
    result.notes += _label_notes(embeddings, protocol, rows, within_recordings)
    trials = list(_trials(embeddings, protocol, rows, result.notes))
    pairs = sum(len(gallery) * len(probes) for gallery, probes, _ in trials) * (1 + protocol.also_reid)
    with progress_bar("Scoring", pairs, "pairs", progress, delay_s=2) as bar:
        search = replace(rows.search, distance=distance, device=device, advance=bar.update)
        if protocol.method == "cross-view":
            views = np.union1d(rows.views[rows.gallery], rows.views[rows.probes])
            result.views = sorted(views.tolist(), key=natural_order)
        for trial in trials:
            if protocol.method == "cross-view":
                _score_across_views(result, search, trial, rows.views, protocol.also_matchable)
            elif protocol.method == "rank-1":
                _score_rank1(result, search, trial)
            else:
                _score_retrieval(result, search, trial)
        for trial in trials if protocol.also_reid else ():
            _score_reid(result, replace(search, groups=numbered(embeddings.subject, rows.views)), trial)
    return result


def _provenance(embeddings: Embeddings, rows: Rows, within_recordings: bool) -> Scored:
    data, digests = embeddings.origin.dataset, embeddings.digest[rows.tested].tolist()
    if data and all(digests):
        data = EmbeddedData.of(data.name, digests)
    split = describe_split(embeddings, rows, within_recordings)
    scored = {"version": gaitlu_version(), "dataset": data, "split": split}
    return Scored.model_validate(dict(embeddings.origin) | scored)


def _training_notes(embeddings: Embeddings, rows: Rows, trained_on: Iterable[str]) -> Iterator[str]:
    tested = np.unique(embeddings.subject[np.union1d(rows.gallery, rows.probes)]).tolist()
    weights = embeddings.origin.weights
    if seen := set(trained_on).intersection(tested) | (weights.seen(tested) if weights else set()):
        yield (
            f"{WARNING} the model was trained on {len(seen)} subjects with the labels of test subjects "
            f"({summarise(seen)}). If they are the same people, the scores are too high."
        )
    if weights and not weights.complete:
        yield "Part of these weights' history is not recorded, so check yourself that it left out the test subjects."


def _label_notes(embeddings: Embeddings, protocol: Protocol, rows: Rows, within_recordings: bool) -> Iterator[str]:
    conditions = np.unique(embeddings.condition[rows.tested])
    if absent := unmatched(conditions, protocol.gallery or ()):
        yield f"The gallery lacks {summarise(absent)}. Conditions found: {summarise(conditions, 12)}."
    subjects = np.unique(embeddings.subject[rows.tested]).tolist()
    spellings = Counter(map(canonical, subjects))
    if alike := [subject for subject in subjects if spellings[canonical(subject)] > 1]:
        yield f"Subjects that differ only in case or leading zeros count as different people: {summarise(alike)}."
    labels = numbered(embeddings.subject, embeddings.condition, embeddings.view)
    others = np.bincount(labels[rows.gallery], minlength=len(labels))[labels[rows.probes]]
    if (others > np.isin(rows.probes, rows.gallery)).any():
        yield (
            f"{WARNING} probes were matched against their own recording, so the scores are too high."
            if within_recordings
            else "Sequences with equal labels are one recording, and were not matched against each other."
        )
    if protocol.subjects and not protocol.sequences_per_subject:
        yield f"{protocol.name} is checked for its subjects and views, but not for its number of sequences."


def _trials(embeddings: Embeddings, protocol: Protocol, rows: Rows, notes: list[str]) -> Iterator[_Trial]:
    """One for all the scores, unless each has a gallery of its own."""
    notes += [f"No probes for {name}, so it has no score." for name, of in rows.groups.items() if not of.any()]
    groups = {name: of for name, of in rows.groups.items() if of.any()}
    if not protocol.galleries:
        yield rows.gallery, rows.probes, groups
        return
    for name, of in groups.items():
        gallery = rows.gallery[matching(embeddings.condition[rows.gallery], protocol.galleries[name])]
        if len(gallery):
            yield gallery, rows.probes[of], {name: of[of]}
        else:
            notes.append(f"No gallery for {name}, so it has no score.")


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
        counts["views"] = Count(len(np.intersect1d(rows.views[gallery], rows.views[probes])), protocol.views)
    return counts


def _score_across_views(result: Result, search: Search, trial: _Trial, views: np.ndarray, also_matchable: bool) -> None:
    gallery, probes, groups = trial
    size = len(result.views)
    number_of = {view: number for number, view in enumerate(result.views)}
    probe_views = np.array([number_of[view] for view in views[probes].tolist()])
    view_pairs = {name: np.full((size, size), np.nan) for name in [*groups, *["matchable_probes"] * also_matchable]}
    for column, view in enumerate(result.views):
        if len(enrolled := gallery[views[gallery] == view]) == 0:
            continue
        hits = search.hits(enrolled, probes)
        counted = groups | ({"matchable_probes": search.matchable(enrolled, probes)} if also_matchable else {})
        for name, rows in counted.items():
            totals = np.bincount(probe_views[rows], minlength=size)
            right = np.bincount(probe_views[rows & hits], minlength=size)
            np.divide(100 * right, totals, out=view_pairs[name][:, column], where=totals > 0)
    result.view_pairs |= view_pairs
    diagonal = np.eye(size, dtype=bool)
    for name, cells in view_pairs.items():
        for scores, chosen in (result.scores, ~diagonal), (result.same_view, diagonal):
            if (chosen := chosen & ~np.isnan(cells)).any():
                scores[name] = float(cells[chosen].mean())
        if empty := int(np.isnan(cells).sum()):
            result.notes.append(f"{empty} view pairs of {name} have no probe or no gallery, and are left out.")


def _score_rank1(result: Result, search: Search, trial: _Trial) -> None:
    gallery, probes, groups = trial
    hits = search.hits(gallery, probes)
    result.scores |= {name: 100 * float(hits[rows].mean()) for name, rows in groups.items()}
    if lost := int((~search.matchable(gallery, probes)).sum()):
        result.notes.append(f"{lost} probes have no gallery sequence of their subject, and count as misses.")


def _score_retrieval(result: Result, search: Search, trial: _Trial) -> None:
    gallery, probes, groups = trial
    matchable = search.matchable(gallery, probes)
    if lost := int((~matchable).sum()):
        result.notes.append(f"{lost} probes have no gallery sequence of their subject, and are left out.")
        result.counts["probes"] = replace(result.counts["probes"], found=len(probes) - lost)
    ranks = search.match_ranks(gallery, probes[matchable])
    first = np.array([matches[0] for matches in ranks])
    result.scores = {f"rank{rank}": 100 * float(np.mean(first <= rank)) for rank in RANKS}
    result.scores["map"] = _mean_average_precision(ranks)
    result.scores["minp"] = 100 * float(np.mean([len(at) / at[-1] for at in ranks]))
    if len(groups) > 1:
        for name, rows in groups.items():
            if rows[matchable].any():
                result.scores[f"rank1 {name}"] = 100 * float(np.mean(first[rows[matchable]] == 1))


def _score_reid(result: Result, search: Search, trial: _Trial) -> None:
    """As in person re-identification: the whole gallery, less the probe's own subject at the probe's own camera."""
    gallery, probes, groups = trial
    for name, rows in groups.items():
        matchable = search.matchable(gallery, probes[rows])
        if lost := int((~matchable).sum()):
            result.notes.append(f"{lost} probes of {name} have no match at another camera, and are left out of reid.")
        if matchable.any():
            ranks = search.match_ranks(gallery, probes[rows][matchable])
            result.scores[f"{name}_reid_rank1"] = 100 * float(np.mean([at[0] == 1 for at in ranks]))
            result.scores[f"{name}_reid_map"] = _mean_average_precision(ranks)


def _mean_average_precision(ranks: list[np.ndarray]) -> float:
    return 100 * float(np.mean([np.mean(np.arange(1, len(at) + 1) / at) for at in ranks]))
