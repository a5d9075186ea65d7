"""The whole pipeline with the front end that needs no weights."""

import gc

import numpy as np
import pytest

from footage import walks_of
from gaitlu.pipeline.config import PRESETS
from gaitlu.pipeline.models.bundle import Models, prepare_models
from gaitlu.pipeline.process import opens_with_nobody, process_span
from gaitlu.pipeline.stages.boxes import ious
from gaitlu.pipeline.video.picture import Picture
from gaitlu.pipeline.video.spans import Span
from gaitlu.training.walkers import Crossing, random_walker, write_video, write_walkers_video
from support import SHARED, needs_shared

STATIC = "static-camera"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "two.mp4"
    truth = write_walkers_video(path, walkers=2)
    return path, truth, *walks_of(path, STATIC)


def test_each_walker_gives_one_sequence_where_it_was_drawn(scene):
    _, truth, walks, (summary,) = scene
    assert len(walks) == 2
    for number, walk in enumerate(walks):
        frames = np.rint(walk.times_s * 25).astype(int)
        assert (np.diff(frames) == 1).all() and len(frames) > 60
        assert np.diag(ious(walk.boxes, truth[frames, number])).mean() > 0.85
        assert walk.sequence.pixels[0].nbytes == 512
    assert summary.funnel["boxes"]["kept"] == sum(len(walk.times_s) for walk in walks)
    assert sum(summary.funnel["frames"].values()) == len(truth)


def test_threads_change_nothing(scene):
    path, _, walks, _ = scene
    for ours, theirs in zip(walks_of(path, STATIC, threads=3)[0], walks, strict=True):
        assert np.array_equal(ours.sequence.pixels, theirs.sequence.pixels)
        assert ours.sequence.flow == theirs.sequence.flow


def test_spans_cut_a_walk_and_neither_lose_nor_repeat_a_frame(scene):
    path, _, walks, _ = scene
    middle = float(np.median(walks[0].times_s))
    pieces, _ = walks_of(path, STATIC, spans=[Span(0, 0, middle), Span(1, middle)])
    ours, whole = (np.concatenate([walk.times_s for walk in found]) for found in (pieces, walks))
    assert len(pieces) == 3 and len(set(ours)) == len(ours)
    assert len(set(ours) ^ set(whole)) <= 4
    assert [(walk.open_start, walk.open_end) for walk in pieces] == [(False, True), (True, False), (False, False)]


def test_grey_flow_has_the_same_silhouettes_and_other_motion(scene):
    path, _, walks, _ = scene
    grey, mask = walks_of(path, STATIC, {"flow.source": "grey"})[0][0].sequence.unpack(), walks[0].sequence.unpack()
    assert np.array_equal(grey.silhouettes, mask.silhouettes)
    assert 0.3 < np.corrcoef(grey.flow.ravel(), mask.flow.ravel())[0, 1] < 0.99


def test_a_video_that_opens_with_nobody_is_skipped_and_pictures_do_not_pile_up(tmp_path):
    path = tmp_path / "late.mp4"
    write_video(path, [Crossing(random_walker(np.random.default_rng(0), plain=True), start_s=20)])
    patient = PRESETS[STATIC].changed({"video.nobody_s": 30, "background.window_s": 4})
    hasty, models = patient.changed({"video.nobody_s": 3}), Models(prepare_models(patient))
    walks, held = [], []
    assert opens_with_nobody(path, models, hasty) and not opens_with_nobody(path, models, patient)
    summary = process_span(path, Span(), models, hasty, walks.append)
    assert summary.nobody and sum(summary.funnel["frames"].values()) == 75 and not walks

    def count_pictures(_):
        held.append(sum(type(item) is Picture for item in gc.get_objects()) if len(held) % 200 == 199 else 0)

    gc.collect()
    process_span(path, Span(), models, patient, walks.append, count_pictures)
    assert len(walks) == 1 and len(held) > 600 and 0 < max(held) < 130


@needs_shared
def test_kth_clips_give_their_four_passes():
    clips = sorted((SHARED / "kth").glob("*.mp4"))[::5]
    counts = [len({walk.sequence.info.walker for walk in walks_of(clip, STATIC)[0]}) for clip in clips]
    assert sum(3 <= count <= 5 for count in counts) >= 0.8 * len(clips), counts
