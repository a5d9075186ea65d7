import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.training.data.batches import ClipBatches
from gaitlu.training.data.sampling import BatchSettings, clip_pairs
from gaitlu.training.data.selection import DataSettings, TrainingSet
from gaitlu.training.data.walkers import Walkers, view_variances
from gaitlu.training.models.encoder import Pictures
from support import make_sequence, write_dataset

quick = settings(derandomize=True, deadline=None, max_examples=60)


def shuffled(groups):
    """Each member's group number and the members, in an order that mixes the groups."""
    members = [(number, member) for number, group in enumerate(groups) for member in group]
    return zip(*(members[place] for place in np.random.default_rng(0).permutation(len(members))))


@quick
@given(st.lists(st.lists(st.integers(2, 40), min_size=1, max_size=4), min_size=1, max_size=6), st.integers(1, 12))
def test_both_clips_are_of_the_walker_and_share_no_frame(pieces, frames):
    numbers, lengths = map(np.array, shuffled(pieces))
    asked = np.arange(len(pieces)).repeat(5)
    rows, clips = Walkers(numbers, lengths).draw_pairs(asked, BatchSettings(frames=frames), np.random.default_rng(1))
    assert (numbers[rows] == asked).all()
    assert ((clips >= 0) & (clips < lengths[rows][..., None])).all()
    assert (np.diff(clips) >= 0).all()
    for walker, (first, second), a, b in zip(asked, rows.T, *clips):
        if first == second:
            assert not set(a) & set(b)
            assert lengths[first] >= 2 * frames or len(pieces[walker]) == 1


def test_sequences_are_drawn_by_their_length():
    walkers = Walkers(np.zeros(2, int), np.array([30, 90]))
    rows, _ = walkers.draw_pairs(np.zeros(4000, int), BatchSettings(frames=8), np.random.default_rng(0))
    assert rows.mean() == pytest.approx(0.75, abs=0.02)
    assert (rows[0] != rows[1]).mean() == pytest.approx(2 * 0.25 * 0.75, abs=0.02)


def test_with_one_sequence_a_walker_the_pairs_are_the_sequences_own():
    lengths = np.array([5, 40, 90])
    _, clips = Walkers(np.arange(3), lengths).draw_pairs(np.arange(3), BatchSettings(), np.random.default_rng(0))
    np.testing.assert_array_equal(clips, clip_pairs(lengths, 16, 4, "disjoint", np.random.default_rng(0)))


@quick
@given(st.lists(st.lists(st.lists(st.integers(0, 6), max_size=5), min_size=1, max_size=3), min_size=1, max_size=5))
def test_view_change_is_measured_over_all_of_a_walkers_clips(walkers):
    def variance(views):
        return np.var(views, ddof=1) if len(views) > 1 else 0 if views else np.nan

    numbers, sequences = shuffled(walkers)
    columns = [(len(views), np.mean(views) if views else np.nan, variance(views)) for views in sequences]
    found = view_variances(np.array(numbers), *np.array(columns, np.float32).T)
    np.testing.assert_allclose(found, [variance([view for views in w for view in views]) for w in walkers], atol=1e-4)


def test_a_batch_has_each_walker_once_and_favours_those_whose_pieces_differ_in_view(tmp_path):
    def piece(walker, number):
        pixels = np.full((4, 64, 64), 10 * walker + number, np.uint8)
        return make_sequence(pixels, flow=False, walker=f"{walker:016}", clip_views=[3 * number * (walker > 4)])

    dataset = write_dataset(tmp_path, [piece(walker, number) for walker in range(1, 9) for number in range(3)])
    data = TrainingSet([dataset], DataSettings(), labelled=False, seed=0)
    for wanted, expected in [(99, set(range(1, 9))), (4, {5, 6, 7, 8})]:
        batches = ClipBatches(data, BatchSettings(sequences=wanted, frames=4), Pictures(), pairs=True)
        for step in range(3):
            first, second = batches(step)["clips"][:, :, 0, 0, 0].numpy()
            assert sorted(first // 10) == sorted(expected)
            assert (first // 10 == second // 10).all()
            assert (first != second).all()
    half = TrainingSet([dataset], DataSettings(sequence_share=0.5), labelled=False, seed=0)
    assert np.bincount(half.walkers).tolist() == [3] * 4
