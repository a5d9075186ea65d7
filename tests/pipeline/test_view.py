import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import view_columns
from gaitlu.pipeline.view import DEFAULT_MODEL, DUMB_VARIANCE, ViewTagger, clip_features, view_class
from gaitlu.training.view.clips import rendered_clips
from gaitlu.training.walkers import random_walker, render_silhouettes

TAGGER = ViewTagger.load()


def test_classes_fold_as_in_the_paper():
    ou_mvlp = np.array([0, 15, 30, 45, 60, 75, 90, 180, 195, 210, 225, 240, 255, 270])
    assert view_class(ou_mvlp).tolist() == [*range(7), *range(7)]
    assert view_class(np.arange(0, 181, 18)).tolist() == [0, 1, 2, 4, 5, 6, 5, 4, 2, 1, 0]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 70))
def test_features_are_the_mean_of_each_whole_clip(frames):
    silhouettes = np.random.default_rng(frames).integers(0, 256, (frames, 64, 64), np.uint8)
    clips = [silhouettes[start : start + 16] for start in range(0, max(frames - 15, 1), 16)]
    expected = [clip[:, :, 10:54].mean(axis=0).reshape(32, 2, 22, 2).mean(axis=(1, 3)) / 255 for clip in clips]
    np.testing.assert_allclose(clip_features(silhouettes), expected, atol=1e-6)
    assert TAGGER.tag(silhouettes) == TAGGER.tag(silhouettes[..., ::-1])


def test_the_default_is_small_and_knows_walkers_that_it_never_saw():
    clips = rendered_clips(150, seed=99)
    assert np.mean(np.abs(TAGGER.classify(clips.features()) - clips.classes) <= 1) >= 0.97
    assert DEFAULT_MODEL.stat().st_size < 1_000_000


@pytest.mark.parametrize("seed", range(7))
def test_a_walker_who_turns_is_not_dumb_and_one_who_walks_straight_is(seed):
    rng = np.random.default_rng(1000 + seed)
    walker = random_walker(rng)
    straight, turning = (
        view_columns(TAGGER.tag(render_silhouettes(walker, view, 96, noise=rng)))["view_variance"]
        for view in (15 * seed, np.linspace(15, 85, 96))
    )
    assert straight <= DUMB_VARIANCE < turning


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a zip"),
        (TAGGER.content[:1000], "not a zip"),
        (npz(embeddings=np.zeros(3)), "format_version"),
        (npz(format_version=2), "newer gaitlu"),
        (npz(format_version=1), "do not fit"),
        (npz(format_version=1, weights0=np.zeros((10, 7)), biases0=np.zeros(7)), "do not fit"),
        (npz(format_version=1, weights0=np.full((704, 7), np.nan), biases0=np.zeros(7)), "not finite"),
        (npz(format_version=1, weights0=np.array([print]), biases0=np.zeros(7)), "allow_pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_refused_with_the_cause(content, cause):
    with pytest.raises(GaitluError, match=cause):
        ViewTagger(content)
