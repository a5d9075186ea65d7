"""Distances and scores against answers worked out another way."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.training.evaluation import PROTOCOLS, Embeddings, Partition, distance, evaluate, get_protocol
from gaitlu.training.evaluation.distance import Gallery
from gaitlu.training.evaluation.labels import count_chosen, matching

quick = settings(derandomize=True, max_examples=20, deadline=None)
seeds = st.integers(0, 2**32 - 1)
distances = st.sampled_from(["euclidean", "cosine"])
CASIA_B_WALKS = [f"nm-0{n}" for n in range(1, 7)] + ["bg-01", "bg-02", "cl-01", "cl-02"]


def plain_distance(a, b, name):
    """Between two embeddings [channel, part], in float64."""
    a, b = a.astype(float), b.astype(float)
    if name == "euclidean":
        return np.linalg.norm(a - b, axis=0).mean()
    return 1 - np.mean((a * b).sum(axis=0) / (np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)).clip(1e-30))


def made_up(subjects, conditions, views, seed=0, keep=1.0, noise=1.0):
    rng = np.random.default_rng(seed)
    labels = [row for row in itertools.product(subjects, conditions, views) if rng.random() < keep]
    people = {subject: rng.normal(size=(4, 3)) for subject in subjects}
    vectors = np.array([people[row[0]] for row in labels]) + noise * rng.normal(size=(len(labels), 4, 3))
    return Embeddings(vectors.astype(np.float32), None, *zip(*labels))


def on_a_line(*rows):
    """Each row is (position, subject, condition)."""
    positions, subjects, conditions = zip(*rows)
    return Embeddings(np.float32(positions)[:, None], None, subjects, conditions, ["v"] * len(rows))


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])  # the second takes the GPU's code, through torch
@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_distances_in_chunks(monkeypatch, name, device):
    monkeypatch.setattr(distance, "_TILE", 4)
    vectors = np.random.default_rng(0).normal(size=(21, 5, 3)).astype(np.float32)
    vectors[[2, 15], :, 1] = 0
    gallery, probes = np.arange(10), np.arange(9, 21)
    chunks = [chunk for _, chunk in Gallery(vectors, gallery, name, device).distances(probes)]
    expected = [[plain_distance(vectors[p], vectors[g], name) if p != g else np.inf for g in gallery] for p in probes]
    assert len(chunks) == 3
    np.testing.assert_allclose(np.concatenate(chunks), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_embeddings_that_barely_differ_are_still_told_apart(name):
    embeddings = made_up("abcdefgh", "12", "v", noise=0.01)
    embeddings.embeddings += 5000
    assert evaluate(embeddings, "custom", Partition(gallery=("1",)), name).scores["rank1"] == 100


@quick
@given(seeds, distances)
def test_both_ou_mvlp_scores_against_a_loop(seed, name):
    views = ["000", "015", "030"]
    data = made_up([f"{n:05}" for n in range(2, 22, 2)], ["00", "01"], views, seed, keep=0.85)
    cells = {"all_probes": [], "matchable_probes": []}
    for probe_view, gallery_view in itertools.permutations(views, 2):
        gallery = np.flatnonzero((data.condition == "01") & (data.view == gallery_view))
        hits, matchable = [], []
        for probe in np.flatnonzero((data.condition == "00") & (data.view == probe_view)):
            nearest = min(gallery, key=lambda g: plain_distance(data.embeddings[probe], data.embeddings[g], name))
            hits.append(data.subject[nearest] == data.subject[probe])
            matchable.append(data.subject[probe] in data.subject[gallery])
        cells["all_probes"].append(100 * sum(hits) / len(hits))
        cells["matchable_probes"].append(100 * sum(hits) / sum(matchable))
    expected = {key: np.mean(values) for key, values in cells.items()}
    assert evaluate(data, "ou-mvlp", distance=name).scores == pytest.approx(expected)


def test_matches_at_ranks_1_and_3():
    data = on_a_line((0, "a", "p"), (1, "a", "g1"), (2, "b", "g1"), (3, "a", "g2"), (9, "c", "p"))
    result = evaluate(data, "gait3d", Partition(test=("a", "b", "c"), probe_sequences=("a-p-v", "c-p-v")))
    assert result.scores == pytest.approx({"rank1": 100, "rank5": 100, "rank10": 100, "map": 250 / 3, "minp": 200 / 3})
    assert "1 probes have no gallery sequence of their subject, and are left out." in result.notes
    assert result.counts["probes"].found == 1


def test_a_tie_goes_to_the_earlier_sequence():
    rows = [(1, "b", "g"), (1, "a", "g"), (0, "a", "p")]
    own = Partition(gallery=("g",))
    assert evaluate(on_a_line(*rows), "custom", own).scores["rank1"] == 0
    assert evaluate(on_a_line(*rows[::-1]), "custom", own).scores["rank1"] == 100


def test_no_sequence_matches_itself():
    data = on_a_line((0, "a", ""), (1, "b", ""), (3, "a", ""), (10, "b", ""), (99, "alone", ""))
    assert evaluate(data, "custom", within_recordings=True).scores["rank1"] == 0


def test_sequences_with_equal_labels_do_not_match_each_other():
    """Each recording's two passes lie together, and next to the other subject's."""
    recordings = [(0, "a", "d1"), (1, "b", "d1"), (10, "a", "d4"), (11, "b", "d4")]
    data = on_a_line(*((at + step, *labels) for at, *labels in recordings for step in (0, 0.1)))
    honest, flattered = evaluate(data, "custom"), evaluate(data, "custom", within_recordings=True)
    assert (honest.scores["rank1"], flattered.scores["rank1"]) == (0, 100)
    assert honest.notes == ["Sequences with equal labels are one recording, and were not matched against each other."]
    assert flattered.notes[0].startswith("WARNING")
    with pytest.raises(GaitluError, match="from another recording"):
        evaluate(data, "custom", Partition(gallery=("d1",), probes=("d1",)))


@quick
@given(seeds, distances)
def test_retrieval_across_recordings_against_a_loop(seed, name):
    data = made_up("abcd", "11223", "v", seed, keep=0.8, noise=2)
    precisions = []
    for probe in range(len(data)):
        same = data.subject == data.subject[probe]
        others = np.flatnonzero(~(same & (data.condition == data.condition[probe])))
        ranking = sorted(others, key=lambda row: plain_distance(data.embeddings[probe], data.embeddings[row], name))
        if ranks := [rank for rank, row in enumerate(ranking, 1) if same[row]]:
            precisions.append(np.mean([found / rank for found, rank in enumerate(ranks, 1)]))
    result = evaluate(data, "custom", distance=name)
    assert result.scores["map"] == pytest.approx(100 * np.mean(precisions))
    assert result.counts["probes"].found == len(precisions)


def test_casia_c_counts_a_probe_with_no_gallery_as_a_miss():
    data = on_a_line(
        (0, "101", "fn00"), (5, "102", "fn03"), (1, "101", "fb00"), (2, "102", "fb00"), (9, "103", "fq00"),
        (6, "102", "fq01"), (1, "100", "fn00"),
    )  # fmt: skip
    result = evaluate(data, "casia-c-62")
    assert result.scores == {"fast": 50, "bag": 50}
    assert "No probes for slow, so it has no score." in result.notes


def test_only_the_whole_published_split_is_official():
    subjects, views = [f"{n:03}" for n in range(70, 125)], [f"{n:03}" for n in range(0, 181, 18)]
    whole = made_up(subjects, CASIA_B_WALKS, views, keep=0.998)
    assert evaluate(whole, "casia-b").official
    assert evaluate(whole, "casia-b", Partition(train=("1-74",), test=("75-124",))).official
    for other in Partition(test=("70-124",)), Partition(test=("75-99",)), Partition(gallery=("nm-01",)):
        result = evaluate(whole, "casia-b", other)
        assert (result.official, result.partial) == (False, False)
    for lacking in made_up(subjects[:-1], CASIA_B_WALKS, views), made_up(subjects, CASIA_B_WALKS, views, keep=0.9):
        result = evaluate(lacking, "casia-b")
        assert (result.official, result.partial) == (False, True)
        assert "PARTIAL" in result.as_table()
    assert not evaluate(made_up(subjects, CASIA_B_WALKS * 2, views), "casia-b").official


@pytest.mark.parametrize(
    ("name", "sizes"),
    {"casia-b": (74, 50), "casia-b-62": (62, 62), "casia-c-24": (24, 53), "casia-c-100": (100, 53)}.items(),
)
def test_published_splits(name, sizes):
    everyone = np.array([f"{n:03}" for n in range(1, 125 if "-b" in name else 154)])
    train, test = PROTOCOLS[name].train_rows(everyone), PROTOCOLS[name].test_rows(everyone)
    assert list(np.flatnonzero(train)) == list(range(sizes[0]))
    assert list(np.flatnonzero(test)) == list(range(len(everyone) - sizes[1], len(everyone)))


def test_ou_mvlp_split():
    everyone = np.array([f"{n:05}" for n in range(1, 10308)])
    train, test = PROTOCOLS["ou-mvlp"].train_rows(everyone), PROTOCOLS["ou-mvlp"].test_rows(everyone)
    assert (train.sum(), test.sum(), (train & test).any(), test[-1], test[1]) == (5153, 5154, False, True, True)


@pytest.mark.parametrize(
    ("choices", "chosen", "asked"),
    [
        (["7"], ["007"], 1),
        ([" NM-01 "], ["nm-01"], 1),
        (["nm-*"], ["nm-01", "nm-02"], 2),
        (["5-8", "ann"], ["007", "008"], 5),
        (["p1-p2"], ["p01", "p02"], 2),
        (["1-9"], ["1-9"], 1),  # a label that looks like a range is a label
        (["1-99999999999"], ["007", "008"], 99999999999),
    ],
)
def test_choosing_labels(choices, chosen, asked):
    labels = np.array(["007", "008", "nm-01", "nm-02", "p01", "p02", "p03", "1-9", ""])
    assert labels[matching(labels, choices)].tolist() == chosen
    assert count_chosen(labels, choices) == asked


def test_a_subject_seen_in_training_is_pointed_out():
    result = evaluate(made_up("abc", "12", "v"), "custom", Partition(gallery=("1",)), trained_on=["b", "z"])
    assert any("WARNING" in note and "(b)" in note for note in result.notes)


def test_a_misspelt_condition_is_pointed_out():
    result = evaluate(
        made_up("ab", ["d1", "d2", "d4"], "v"), "custom", Partition(gallery=("d1", "dd2"), probes=("d4",))
    )
    assert result.notes == ["The gallery lacks dd2. Conditions found: d1, d2, d4."]


def test_what_cannot_be_scored_says_why():
    data = made_up("ab", "12", [""])
    with pytest.raises(GaitluError, match="Conditions found: 1, 2"):
        evaluate(data, "custom", Partition(gallery=("d1",)))
    with pytest.raises(GaitluError, match="view labels"):
        evaluate(data, "custom-views", Partition(gallery=("1",)))
    with pytest.raises(GaitluError, match=r"Expected: 075.*Found: a, b"):
        evaluate(data, "casia-b")
    with pytest.raises(GaitluError, match="labelled with their subject"):
        evaluate(Embeddings(data.embeddings), "custom")
    with pytest.raises(SettingsError, match="both trains on and tests"):
        evaluate(data, "custom", Partition(train=("a",), test=("a", "b")))
    with pytest.raises(SettingsError, match="PROBE_SET"):
        get_protocol("gait3d")
    with pytest.raises(SettingsError, match="--partition"):
        get_protocol("sustech1k")
    data.embeddings[3, 0, 0] = np.nan
    with pytest.raises(GaitluError, match="Embedding 3 holds NaN"):
        evaluate(data, "custom")
