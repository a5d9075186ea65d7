"""Which frames are detected, the tracker, and the camera's motion, on painted scenes."""

import cv2
import numpy as np
import pytest

from footage import box, picture_of
from gaitlu.pipeline.stages.detect import choose_between, choose_frames
from gaitlu.pipeline.stages.track import TrackSettings, track_people
from gaitlu.pipeline.video.camera import measure_camera
from gaitlu.pipeline.video.frame import Frame

FPS, STEP = 25, 4
RED, BLUE = (200, 30, 30), (30, 30, 200)
STREET = sum(
    cv2.resize(np.random.default_rng(0).integers(0, 85, (rows, 3 * rows, 3), np.uint8), (1440, 480))
    for rows in (4, 10, 30)
)


def tracked(scenes, cuts=(), pans=None, missed=()):
    """A scene is the (box, colour) of each person in view. `pans` are the camera's places along the street."""
    frames = [Frame(t / FPS, None, starts_shot=t in (0, *cuts)) for t in range(len(scenes))]
    for t, (frame, chosen) in enumerate(choose_frames(frames, STEP)):
        if chosen:
            image = STREET[:, pans[t] if pans else 0 :][:, :640].copy()
            for (left, top, right, bottom), colour in scenes[t]:
                image[int(top) : int(bottom), int(left) : int(right)] = colour
            frame.picture = picture_of(image)
            frame.detections = np.reshape([[*each, 0.9] for each, _ in scenes[t] if t not in missed], (-1, 5))
    return [frame.people for frame in track_people(measure_camera(frames), TrackSettings())]


def test_boxes_between_detections_follow_the_walker_and_no_track_crosses_a_cut():
    people = tracked([[(box(100 + 3 * t), RED)] for t in range(40)], cuts=[22], missed=[8])
    assert np.allclose([person.box for (person,) in people], [box(100 + 3 * t) for t in range(40)])
    assert [person.track for (person,) in people] == [0] * 22 + [1] * 18


def test_one_sighting_is_no_person():
    assert not any(tracked([[(box(100), RED)] if t == 8 else [] for t in range(20)]))


def test_two_who_meet_and_turn_back_keep_their_tracks():
    """Motion alone would have them pass each other."""
    scenes = [[(box(270 - 5 * abs(t - 20)), RED), (box(290 + 5 * abs(t - 20)), BLUE)] for t in range(41)]
    first, *_, last = (sorted(people, key=lambda person: person.box[0]) for people in tracked(scenes))
    assert [person.track for person in first] == [person.track for person in last] == [0, 1]


def test_someone_who_passes_behind_another_is_marked_there_and_found_again():
    scenes = [[(box(150 + 5 * t), BLUE)] * (not 22 < t < 38) + [(box(300), RED)] for t in range(61)]
    people = tracked(scenes)
    assert {person.track for person in people[0]} == {person.track for person in people[-1]}
    assert [person.hides > 0.6 for person in people[28]] == [True]
    assert not any(person.hides for person in people[12] + people[48])


@pytest.mark.parametrize("px_per_frame", [0, 3])
def test_travel_is_measured_against_the_background_of_a_shaking_camera(px_per_frame):
    pans = [100 + 4 * t + 45 * (t // STEP % 2) for t in range(41)]
    people = tracked([[(box(500 + px_per_frame * t - pans[t], width=40), RED)] for t in range(41)], pans=pans)
    assert {person.track for (person,) in people} == {0}
    assert people[-1][0].travel == pytest.approx([40 * px_per_frame / 150, 0, 0], abs=0.04)


def test_empty_stretches_get_only_the_sparse_detections():
    frames = [Frame(t, None, starts_shot=t == 0) for t in range(49)]
    for frame, chosen in choose_frames(frames, 12):
        frame.detections = np.array([[*box(100), 0.9 if frame.time_s == 24 else 0.1]]) if chosen else None
    assert [frame.time_s for frame, chosen in choose_between(frames, 4, 0.35) if chosen] == [16, 20, 28, 32]
