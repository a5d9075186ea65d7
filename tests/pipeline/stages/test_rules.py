"""Tracking, the filters and the mask tests, on made-up boxes and figures."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footage import picture_of, smooth_image
from gaitlu.pipeline.funnel import Tally, format_funnel, merge
from gaitlu.pipeline.stages.assemble import assemble
from gaitlu.pipeline.stages.box_rules import FilterSettings, judge_boxes, keep_usable
from gaitlu.pipeline.stages.boxes import ious
from gaitlu.pipeline.stages.detect import choose_between, choose_frames
from gaitlu.pipeline.stages.mask_rules import Body, MaskSettings, clean_mask, make_body
from gaitlu.pipeline.stages.segment import Cutout
from gaitlu.pipeline.stages.sequence_rules import SequenceSettings
from gaitlu.pipeline.stages.track import TrackSettings, track_people
from gaitlu.pipeline.video.frame import Frame, Person
from support import stick_walker

FPS = 25
RULES = FilterSettings()
NOISE = np.random.default_rng(0)
PICTURE = SimpleNamespace(bounds=np.array([0, 0, 640, 480.0]), sample=lambda *_: NOISE.integers(0, 255, (16, 16), "u1"))


def box(left, bottom=300, height=150, width=60):
    return np.array([left, bottom - height, left + width, bottom], float)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 12)] * 2, *[st.integers(1, 12)] * 2), min_size=2, max_size=2))
def test_iou_agrees_with_counting_pixels(rectangles):
    grids = np.zeros((2, 24, 24), bool)
    for grid, (x, y, width, height) in zip(grids, rectangles):
        grid[y : y + height, x : x + width] = True
    boxes = np.array([(x, y, x + width, y + height) for x, y, width, height in rectangles], float)
    assert ious(boxes, boxes)[0, 1] == pytest.approx(grids.all(axis=0).sum() / grids.any(axis=0).sum())


def test_boxes_between_detections_follow_the_walker_and_no_track_crosses_a_cut():
    frames = [Frame(t / FPS, PICTURE, starts_shot=t in (0, 22)) for t in range(40)]
    for t, (frame, chosen) in enumerate(choose_frames(frames, 4)):
        frame.detections = np.array([[*box(100 + 3 * t), 0.9]]) if chosen else None
    tracked = list(track_people(frames, TrackSettings(), FPS / 4))
    assert np.allclose([frame.people[0].box for frame in tracked], [box(100 + 3 * t) for t in range(40)])
    assert [frame.people[0].track for frame in tracked] == [0] * 22 + [1] * 18


def test_empty_stretches_get_only_the_sparse_detections():
    frames = [Frame(t, PICTURE, starts_shot=t == 0) for t in range(49)]
    for frame, chosen in choose_frames(frames, 12):
        frame.detections = np.array([[*box(100), 0.9 if frame.time_s == 24 else 0.1]]) if chosen else None
    assert [frame.time_s for frame, chosen in choose_between(frames, 4, 0.35) if chosen] == [16, 20, 28, 32]


@pytest.mark.parametrize(
    ("boxes", "reasons"),
    [
        ([box(100), box(300)], [None, None]),
        ([box(100, height=60, width=20)], ["too small"]),
        ([box(0), box(300, bottom=480)], ["cut by the border"] * 2),
        ([box(100), box(110, height=140)], [None, "overlaps a larger person"]),
        (
            [box(100, height=80, width=30), box(90, bottom=460, height=400, width=150)],
            ["hidden by a nearer person", None],
        ),
        ([box(100, width=150)], ["not upright"]),
    ],
)
def test_each_box_rule(boxes, reasons):
    assert judge_boxes(np.array(boxes), PICTURE.bounds, RULES) == reasons


def test_a_gap_or_a_jump_in_size_ends_a_run_and_short_runs_are_never_segmented():
    heights = [150] * 30 + [None] + [150] * 24 + [200] * 25
    frames = [
        Frame(t / FPS, PICTURE, people=[Person(0, box(100, height=h))] if h else []) for t, h in enumerate(heights)
    ]
    tally = Tally()
    runs = [frame.people[0].run if frame.people else None for frame in keep_usable(frames, RULES, FPS, tally)]
    assert runs == [0] * 30 + [None] * 25 + [2] * 25
    assert tally.funnel()["boxes"] == {"too short": 24}


def test_legs_whose_pixels_do_not_change_are_never_segmented():
    still = picture_of(smooth_image(0, 640, 480))
    frames = [Frame(t / FPS, still, people=[Person(0, box(100))]) for t in range(100)]
    tally = Tally()
    assert sum(len(frame.people) for frame in keep_usable(frames, RULES, FPS, tally)) < FPS
    assert tally.funnel()["boxes"]["legs do not move"] > 75


def sequences_of(silhouettes, colours=None, eye_depths=None):
    tally, count = Tally(), len(silhouettes)
    colours = np.zeros(count) if colours is None else colours
    eye_depths = np.zeros(count) if eye_depths is None else eye_depths
    frames = []
    for t, silhouette in enumerate(silhouettes):
        body = (
            "empty mask"
            if silhouette is None
            else Body(silhouette, None, None, np.full((4, 3), colours[t]), 1, eye_depths[t])
        )
        frames.append((Frame(t / FPS, PICTURE, people=[Person(0, box(100), 0)]), [body]))
    found = [
        (round(part[0].time_s * FPS), len(part)) for part in assemble(frames, RULES, SequenceSettings(), FPS, tally)
    ]
    assert sum(tally.funnel()["boxes"].values()) == count
    return found, tally.funnel()["boxes"]


def walk(frames):
    silhouettes = stick_walker(frames)
    silhouettes[np.arange(frames), 20, 20 + np.arange(frames) % 5] = 255  # real masks never repeat exactly
    return silhouettes


def test_someone_who_stops_gives_nothing_while_standing():
    silhouettes = walk(200)
    silhouettes[60:140, 30:] = silhouettes[60, 30:]
    (first, second), outcomes = sequences_of(silhouettes)
    assert first[0] == 0 and 50 <= first[1] <= 66 and 134 <= second[0] <= 150
    assert outcomes["not walking"] >= 68


def test_a_broken_mask_or_a_blob_ends_a_sequence():
    silhouettes = list(walk(90))
    silhouettes[30] = None
    silhouettes[60] = cv2.dilate(silhouettes[60], np.ones((15, 15), np.uint8))
    assert sequences_of(silhouettes) == (
        [(0, 30), (31, 29), (61, 29)],
        {"empty mask": 1, "torso unlike its neighbours": 1, "kept": 88},
    )


def test_a_change_of_clothes_is_a_swap_and_walking_into_shade_is_not():
    (first, second), _ = sequences_of(walk(80), colours=np.repeat([60.0, 100.0], 40))
    assert first[1] <= 40 <= second[0]
    assert sequences_of(walk(80), colours=np.linspace(160, 60, 80))[0] == [(0, 80)]


def test_a_box_that_moves_between_two_heads_is_dropped():
    assert sequences_of(walk(40), eye_depths=np.tile(np.repeat([0.06, 0.14], 5), 4))[1] == {"two people in one box": 40}


def test_repeated_frames_are_left_out_and_a_freeze_ends_the_sequence():
    assert sequences_of(walk(40)[np.sort([*range(40), 5, 10, 15])])[0] == [(0, 40)]
    assert [length for _, length in sequences_of(walk(60)[np.sort([*range(60), *[29] * 3])])[0]] == [30, 30]


def figure():
    return np.pad(cv2.resize(stick_walker(6)[5], (160, 160), interpolation=cv2.INTER_NEAREST), 16)


def test_cleaning_removes_specks_and_pinholes_and_keeps_the_rest():
    dirty = figure()
    dirty[2:5, 2:5], dirty[70:73, 95:98] = 255, 0
    cleaned, share = clean_mask(dirty)
    assert np.array_equal(cleaned, figure()) and 0.99 < share < 1


def test_broken_masks_are_rejected_and_joints_follow_the_silhouette():
    picture, region, person = picture_of(smooth_image(0, 192, 192)), np.array([0, 0, 192, 192.0]), box(60, 176, 160)
    joints = np.tile([97.0, 96, 1], (17, 1))  # half-way down the middle of the figure
    body = make_body(Cutout(figure(), region, joints), picture, person, MaskSettings(), with_grey=True)
    assert set(np.unique(body.silhouette)) == {0, 255} and body.grey.shape == (64, 64)
    assert np.allclose(body.skeleton[:, :2], 32, atol=1)
    legless, blob = figure(), np.pad(np.full((160, 80), 255, np.uint8), ((16, 16), (56, 56)))
    legless[120:] = 0
    for reason, cutout in {
        "mask shorter than its box": Cutout(legless, region),
        "mask too wide": Cutout(blob, region),
        "empty mask": Cutout(np.zeros_like(blob), region),
        "segmenter sees no person": Cutout(figure(), region, joints, confidence=0.1),
        "segmenter sees no legs": Cutout(figure(), region, joints * [1, 1, 0.1]),
    }.items():
        assert make_body(cutout, picture, person, MaskSettings(), with_grey=False) == reason


def test_funnels_add_up():
    total = merge({"boxes": {"kept": 1000, "too small": 1}}, {"boxes": {"too small": 2}, "videos": {"kept": 1}})
    lines = [" ".join(line.split()) for line in format_funnel(total).splitlines()]
    assert lines == ["videos 1 kept of 1", "boxes 1,000 kept of 1,003", "3 too small"]
