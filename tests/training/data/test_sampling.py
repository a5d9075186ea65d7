from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.data.sampling import (
    BatchSettings,
    SubjectSampler,
    ViewSampler,
    clip_pairs,
    looped_frames,
    scattered_frames,
)

quick = settings(derandomize=True, deadline=None, max_examples=60)


def rng(seed=0):
    return np.random.default_rng(seed)


@quick
@given(st.lists(st.integers(2, 90), min_size=1, max_size=20), st.integers(1, 18), st.integers(0, 6), st.integers(0, 9))
def test_disjoint_clips_never_interleave(lengths, frames, spare, seed):
    for length, a, b in zip(lengths, *clip_pairs(np.array(lengths), frames, spare, "disjoint", rng(seed))):
        assert a.max() < b.min() or b.max() < a.min()
        for clip in (a, b):
            assert clip.tolist() == sorted(clip)
            assert 0 <= clip[0] <= clip[-1] < min(length, clip[0] + frames + spare)
            assert len(set(clip)) == min(frames, length // 2)


def test_every_placement_of_two_clips_is_equally_likely():
    counts = Counter(zip(*clip_pairs(np.full(24_000, 6), 2, 0, "disjoint", rng())[..., 0].tolist()))
    assert set(counts) == {(a, b) for a in range(5) for b in range(5) if abs(a - b) >= 2}
    assert max(counts.values()) < 1.12 * min(counts.values())


def test_independent_clips_overlap_as_often_as_opengaits():
    pairs = clip_pairs(np.full(4000, 60), 16, 4, "independent", rng())
    assert np.mean([bool(set(a) & set(b)) for a, b in zip(*pairs)]) == pytest.approx(0.71, abs=0.02)


def test_same_pairing_repeats_one_clip():
    a, b = clip_pairs(np.array([50, 7]), 16, 4, "same", rng())
    np.testing.assert_array_equal(a, b)


def test_scattered_frames_repeat_only_when_they_must():
    long, short = scattered_frames(np.array([40, 7]), 30, rng())
    assert len(set(long)) == 30
    assert set(short) == set(range(7))


def test_dumb_sequences_fill_a_tenth_of_each_batch_and_a_pass_covers_the_rest():
    variances = np.array([0.0, 1.0] * 55 + [1.5] * 80 + [np.nan] * 10)
    sampler = ViewSampler(variances, BatchSettings(sequences=20), seed=0)
    batches = np.array([sampler(step, rng(step)) for step in range(5)])
    assert ((batches < 110).sum(1) == 2).all()
    assert sorted(batches[batches >= 110]) == list(range(110, 200))


@pytest.mark.parametrize(
    ("variances", "switch", "note"),
    [([np.nan] * 40, True, "no view tags"), ([0] * 38 + [2] * 2, True, "too few"), ([0, 2] * 20, False, "")],
)
def test_without_view_sampling_a_pass_covers_everything(variances, switch, note):
    sampler = ViewSampler(np.array(variances, float), BatchSettings(sequences=10, view_sampling=switch), seed=0)
    assert sorted(np.concatenate([sampler(step, rng()) for step in range(4)])) == list(range(40))
    assert note in (sampler.note or "")


@quick
@given(st.lists(st.sampled_from([0.0, 3.0, np.nan]), min_size=4, max_size=40), st.integers(4, 50), st.integers(1, 4))
def test_a_contrastive_batch_shrinks_and_never_repeats_a_sequence(variances, wanted, processes):
    sampler = ViewSampler(np.array(variances), BatchSettings(sequences=wanted), 0, processes)
    assert 0 <= min(wanted, len(variances)) - sampler.size < processes
    assert all(len(set(sampler(step, rng()))) == sampler.size for step in range(7))


@quick
@given(st.lists(st.integers(1, 7), min_size=2, max_size=9), st.integers(5, 40), st.integers(0, 9))
def test_a_supervised_batch_never_repeats_a_sequence(counts, wanted, seed):
    labels = rng().permutation(np.repeat(np.arange(len(counts)), counts))
    rows = SubjectSampler(labels, BatchSettings(sequences=wanted, sequences_per_subject=4))(0, rng(seed))
    assert len(set(rows)) == len(rows) == min(wanted, sum(min(count, 4) for count in counts))
    cut_short = [label for label, drawn in Counter(labels[rows]).items() if drawn != min(counts[label], 4)]
    assert cut_short in ([], [labels[rows[-1]]])


def test_too_little_data_is_refused():
    with pytest.raises(GaitluError, match="at least 2 sequences"):
        ViewSampler(np.zeros(1), BatchSettings(), 0)
    with pytest.raises(GaitluError, match="two subjects"):
        SubjectSampler(np.zeros(9, int), BatchSettings())


@quick
@given(st.lists(st.integers(1, 60), min_size=1, max_size=9), st.integers(1, 30), st.integers(0, 4), st.integers(0, 9))
def test_ordered_clips_keep_their_pace_and_start_over_when_short(lengths, frames, spare, seed):
    for length, clip in zip(lengths, looped_frames(np.array(lengths), frames, spare, rng(seed))):
        assert 0 <= clip.min() <= clip.max() < length
        if length > spare + 1:
            strides = np.diff(clip) % length
            assert strides.min(initial=1) >= 1
            assert strides.sum() < frames + spare
        if length >= frames + spare:
            assert clip.tolist() == sorted(clip)
