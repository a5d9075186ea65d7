"""The rules for boxes, masks and sequences, on made-up boxes and figures."""

import re
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footage import box, picture_of, smooth_image
from gaitlu.pipeline.funnel import Tally, format_funnel, merge
from gaitlu.pipeline.stages.assemble import assemble
from gaitlu.pipeline.stages.box_rules import FilterSettings, judge_boxes, keep_usable
from gaitlu.pipeline.stages.boxes import ious
from gaitlu.pipeline.stages.mask_rules import Body, MaskSettings, bodies_in_windows, clean_mask, make_body
from gaitlu.pipeline.stages.segment import Cutout
from gaitlu.pipeline.stages.sequence_rules import SequenceSettings
from gaitlu.pipeline.video.frame import Frame, Person
from support import stick_walker

FPS = 25
RULES = FilterSettings()
NOISE = np.random.default_rng(0)
PICTURE = SimpleNamespace(bounds=np.array([0, 0, 640, 480.0]), sample=lambda *_: NOISE.integers(0, 255, (16, 16), "u1"))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 12)] * 2, *[st.integers(1, 12)] * 2), min_size=2, max_size=2))
def test_iou_agrees_with_counting_pixels(rectangles):
    grids = np.zeros((2, 24, 24), bool)
    for grid, (x, y, width, height) in zip(grids, rectangles):
        grid[y : y + height, x : x + width] = True
    boxes = np.array([(x, y, x + width, y + height) for x, y, width, height in rectangles], float)
    assert ious(boxes, boxes)[0, 1] == pytest.approx(grids.all(axis=0).sum() / grids.any(axis=0).sum())


@pytest.mark.parametrize(
    ("boxes", "reasons"),
    [
        ([box(100), box(300)], [None, None]),
        ([box(100, height=55, width=20)], ["too small"]),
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
    assert judge_boxes([Person(0, each) for each in boxes], PICTURE.bounds, RULES) == reasons


def test_a_box_into_which_someone_has_vanished_is_dropped():
    assert judge_boxes([Person(0, box(100), hides=0.7)], PICTURE.bounds, RULES) == ["two people in one box"]


def runs_of(heights):
    people = [[Person(0, box(100, height=height, width=30))] if height else [] for height in heights]
    frames, tally = [Frame(t / FPS, PICTURE, people=each) for t, each in enumerate(people)], Tally()
    runs = [frame.people[0].run if frame.people else None for frame in keep_usable(frames, RULES, FPS, tally)]
    return runs, tally.funnel().get("boxes", {})


def test_a_gap_or_a_jump_in_size_ends_a_run_and_short_runs_are_never_segmented():
    heights = [150] * 30 + [None] + [150] * 5 + [220] * 10
    assert runs_of(heights) == ([0] * 30 + [None] * 6 + [2] * 10, {"too short": 5})


def test_a_walk_near_the_least_height_is_kept_whole_or_not_at_all():
    assert runs_of([61, 63, 65, 63] * 8) == ([0] * 32, {})
    assert runs_of([61, 63] * 16) == ([None] * 32, {"too small": 32})


def test_legs_whose_pixels_do_not_change_are_never_segmented():
    still = picture_of(smooth_image(0, 640, 480))
    frames = [Frame(t / FPS, still, people=[Person(0, box(100))]) for t in range(100)]
    tally = Tally()
    assert sum(len(frame.people) for frame in keep_usable(frames, RULES, FPS, tally)) < FPS
    assert tally.funnel()["boxes"]["legs do not move"] > 75


def walkers_of(silhouettes, colours=0.0, speed=0.5, camera_error=0.0):
    """Each walker's sequences as (first frame, length), and the fates of the boxes. None is a broken mask."""
    tally, frames = Tally(), []
    colours, travel = np.broadcast_to(colours, len(silhouettes)), np.broadcast_to(speed, len(silhouettes)).cumsum()
    for t, silhouette in enumerate(silhouettes):
        body = Body(silhouette, None, None, np.array([colours[t]]), 0, "empty mask" if silhouette is None else None)
        person = Person(0, box(100), np.array([travel[t], 0, camera_error * t]) / FPS, run=0)
        frames.append((Frame(t / FPS, PICTURE, people=[person]), [body]))
    found = [
        [(round(piece.sightings[0].time_s * FPS), len(piece.sightings)) for piece in walker]
        for walker in assemble(frames, RULES, SequenceSettings(), FPS, tally)
    ]
    assert sum(tally.funnel()["boxes"].values()) == len(silhouettes)
    return found, tally.funnel()["boxes"]


def walk(frames):
    silhouettes = stick_walker(frames)
    silhouettes[np.arange(frames), 20, 20 + np.arange(frames) % 5] = 255  # real masks never repeat exactly
    return silhouettes


@pytest.mark.parametrize("camera_error", [0, 1])
def test_someone_who_stops_gives_nothing_while_standing(camera_error):
    silhouettes, speed = walk(200), np.repeat([0.5, 0, 0.5], [60, 80, 60])
    silhouettes[60:140, 30:] = silhouettes[63, 30:]
    ((first, second),), outcomes = walkers_of(silhouettes, speed=speed, camera_error=camera_error)
    assert first[0] == 0 and 55 <= first[1] <= 72 and 128 <= second[0] <= 145
    assert outcomes["not walking"] >= 56


def test_a_broken_mask_or_a_blob_ends_a_sequence_and_short_ones_stay_with_their_walker():
    silhouettes = list(walk(90))
    silhouettes[12] = silhouettes[86] = None
    silhouettes[60] = cv2.dilate(silhouettes[60], np.ones((15, 15), np.uint8))
    walkers, outcomes = walkers_of(silhouettes)
    assert walkers == [[(0, 12), (13, 47), (61, 25)]]
    assert outcomes == {"empty mask": 2, "torso unlike its neighbours": 1, "too short": 3, "kept": 84}
    assert walkers_of(silhouettes[:24]) == ([], {"empty mask": 1, "too short": 23})


def test_a_change_of_clothes_starts_another_walker_and_walking_into_shade_does_not():
    ((first,), (second,)), _ = walkers_of(walk(80), colours=np.repeat([0, 100.0], 40))
    assert first[1] <= 40 <= second[0]
    assert walkers_of(walk(80), colours=np.linspace(200, 60, 80))[0] == [[(0, 80)]]


def test_a_walker_goes_on_after_a_gap_only_if_it_is_short_and_the_colours_agree():
    def after_gap(frames, colour):
        silhouettes = [*walk(30), *[None] * frames, *walk(30)]
        return [len(walker) for walker in walkers_of(silhouettes, np.repeat([0, colour], [30, frames + 30]))[0]]

    assert after_gap(20, colour=20) == [2]
    assert after_gap(20, colour=50) == after_gap(5 * FPS, colour=0) == [1, 1]


def test_repeated_frames_are_left_out_and_a_freeze_ends_the_sequence():
    assert walkers_of(walk(40)[np.sort([*range(40), 5, 10, 15])])[0] == [[(0, 40)]]
    assert walkers_of(walk(60)[np.sort([*range(60), *[29] * 3])])[0] == [[(0, 30), (33, 30)]]


def figure():
    return np.pad(cv2.resize(stick_walker(6)[5], (160, 160), interpolation=cv2.INTER_NEAREST), 16)


def test_cleaning_removes_specks_and_pinholes_and_keeps_the_rest():
    dirty = figure()
    dirty[2:5, 2:5], dirty[70:73, 95:98] = 255, 0
    cleaned, share = clean_mask(dirty)
    assert np.array_equal(cleaned, figure()) and 0.99 < share < 1


REGION = np.array([0, 0, 192, 192.0])


def body_of(cutout, *neighbours):
    person = Person(0, box(60, 176, 160))
    frame = Frame(0, picture_of(smooth_image(0, 192, 192)), people=[person, *(Person(1, each) for each in neighbours)])
    return make_body(cutout, frame, person, MaskSettings(), with_grey=True)


def test_lost_feet_a_doubtful_model_and_a_neighbour_each_count_against_a_mask():
    footless = figure()
    footless[150:] = 0
    flaws = [
        body_of(Cutout(footless, REGION)).flaws,
        body_of(Cutout(figure(), REGION, certainty=0.6)).flaws,
        body_of(Cutout(figure(), REGION), box(90, 170, 150)).flaws,
    ]
    assert min(flaws) > body_of(Cutout(figure(), REGION)).flaws + 0.05


def test_broken_masks_are_rejected_and_joints_follow_the_silhouette():
    joints = np.tile([97.0, 96, 1], (17, 1))  # half-way down the middle of the figure
    body = body_of(Cutout(figure(), REGION, joints))
    assert body.fault is None
    assert set(np.unique(body.silhouette)) == {0, 255} and body.grey.shape == (64, 64)
    assert np.allclose(body.skeleton[:, :2], 32, atol=1)
    legless, blob = figure(), np.pad(np.full((160, 80), 255, np.uint8), ((16, 16), (56, 56)))
    legless[120:] = 0
    for reason, cutout in {
        "mask shorter than its box": Cutout(legless, REGION),
        "mask too wide": Cutout(blob, REGION),
        "empty mask": Cutout(np.zeros_like(blob), REGION),
        "segmenter sees no person": Cutout(figure(), REGION, joints, confidence=0.1),
        "segmenter sees no legs": Cutout(figure(), REGION, joints * [1, 1, 0.1]),
    }.items():
        assert body_of(cutout).fault == reason


def test_funnels_add_up():
    total = merge({"boxes": {"kept": 1000, "too small": 1}}, {"boxes": {"too small": 2}, "videos": {"kept": 1}})
    lines = [" ".join(line.split()) for line in format_funnel(total).splitlines()]
    assert lines == ["videos 1 kept of 1", "boxes 1,000 kept of 1,003", "3 too small"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text("gb-", min_size=23, max_size=23), min_size=1, max_size=3), st.integers(2, 8))
def test_skipping_the_inside_of_windows_loses_no_run_that_is_long_enough(tracks, least):
    """Each letter is a frame of a track: a good mask, a bad one, or no box."""
    frames = [
        Frame(t, PICTURE, people=[Person(number, box(100)) for number, marks in enumerate(tracks) if marks[t] != "-"])
        for t in range(23)
    ]

    def segment(people):
        marks = (tracks[person.track][frame.time_s] for frame, person in people)
        return [SimpleNamespace(fault="bad" if mark == "b" else None) for mark in marks]

    results = bodies_in_windows(segment, [frames[start : start + least + 1] for start in range(0, 23, least + 1)])
    assert [frame for frame, _ in results] == frames
    for number, marks in enumerate(tracks):
        good = [[p.track for p, body in zip(frame.people, bodies) if not body.fault] for frame, bodies in results]
        found = "".join("g" if number in numbers else "b" for numbers in good)
        runs = [[run.span() for run in re.finditer(f"g{{{least},}}", text)] for text in (marks, found)]
        assert runs[0] == runs[1]


def test_someone_whose_masks_are_all_bad_is_segmented_only_at_the_ends_of_windows():
    frames, asked = [Frame(t, PICTURE, people=[Person(0, box(100))]) for t in range(18)], []

    def segment(people):
        asked.extend(frame.time_s for frame, _ in people)
        return [SimpleNamespace(fault="mask too wide")] * len(people)

    results = bodies_in_windows(segment, [frames[:9], frames[9:]])
    assert asked == [0, 8, 9, 17] and [body.fault for _, (body,) in results] == ["mask too wide"] * 18
