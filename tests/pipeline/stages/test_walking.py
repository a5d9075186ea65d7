"""Who walks, on drawn figures, and which leg is which."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.pipeline.stages.skeleton import steady_sides
from gaitlu.pipeline.stages.walking import standing_frames
from support import stick_walker

FPS = 25
STILL, MOVING = 0, 1  # the camera's error


def standing_share(silhouettes, camera_error, speed=0.0, kept=slice(None)):
    times_s = np.arange(len(silhouettes)) / FPS
    travel = times_s[:, None] * [speed, 0, camera_error]
    return standing_frames(silhouettes[kept] > 127, times_s[kept], travel[kept], FPS, 0.1, 0.1, 0.05).mean()


def from_the_front(lift_px, frames=100):
    """The legs stay side by side, and each foot rises in turn. The outline is noisy."""
    silhouettes = np.zeros((frames, 64, 64), np.uint8)
    silhouettes[:, :36, 25:39] = 255
    for t, silhouette in enumerate(silhouettes):
        lift = lift_px * np.sin(2 * np.pi * t / 27)
        silhouette[36 : 64 - round(max(lift, 0)), 26:31] = silhouette[36 : 64 - round(max(-lift, 0)), 33:38] = 255
    edges = np.stack([cv2.dilate(each, np.ones((1, 3), np.uint8)) for each in silhouettes])
    return np.where(np.random.default_rng(0).random(edges.shape) < 0.5, edges, silhouettes)


@pytest.mark.parametrize("camera_error", [STILL, MOVING])
def test_a_rhythm_is_walking_and_noise_is_not(camera_error):
    assert standing_share(from_the_front(5), camera_error) == standing_share(stick_walker(60), camera_error) == 0
    assert standing_share(from_the_front(0), camera_error) == 1


def test_a_rhythm_is_found_across_the_gaps_of_a_track():
    assert standing_share(from_the_front(5), MOVING, kept=np.arange(100) % 20 < 15) == 0


def test_travel_counts_only_where_the_background_is_known_and_the_legs_move():
    assert standing_share(from_the_front(0), STILL, speed=0.5) == 0
    assert standing_share(from_the_front(0), MOVING, speed=0.5) == 1
    assert standing_share(stick_walker(60, stride=0), STILL, speed=0.5) == 1  # on an escalator


@pytest.mark.parametrize("frames", [1, 2, 7])
def test_the_shortest_tracks_are_judged_too(frames):
    assert standing_share(stick_walker(frames, stride=0), MOVING) == 1


def swinging_legs(frames, fps, phase, rng):
    """Seen from the side, so that the legs cross at every step."""
    swing = np.sin(2 * np.pi * np.arange(frames) / (1.05 * fps) + phase)[:, None]
    skeletons = np.tile([32.0, 32, 1], (frames, 17, 1))
    skeletons[:, 11::2, 0] += swing * [1, 6, 12]
    skeletons[:, 12::2, 0] -= swing * [1, 6, 12]
    skeletons[:, 11:, :2] += rng.normal(0, 0.3, (frames, 6, 2))
    return skeletons


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([15, 25, 30]), st.floats(0, 6.3))
def test_legs_that_were_swapped_at_random_are_put_back(seed, fps, phase):
    rng = np.random.default_rng(seed)
    true = swinging_legs(60, fps, phase, rng)
    given, swapped = true.copy(), rng.random(60) < 0.25
    given[swapped, 11:] = true[swapped][:, [12, 11, 14, 13, 16, 15]]
    apart = np.abs(true[:, 15, 0] - true[:, 16, 0]) > 6  # where the legs coincide, either answer is right
    assert np.array_equal(steady_sides(given, fps)[apart], true[apart])


def test_legs_do_not_bounce_when_the_front_one_is_always_called_left():
    true = swinging_legs(75, FPS, 0.5, np.random.default_rng(0))
    given, swapped = true.copy(), true[:, 15, 0] < true[:, 16, 0]
    given[swapped, 11:] = true[swapped][:, [12, 11, 14, 13, 16, 15]]
    ours, theirs = (each[:, 15, 0] - each[:, 16, 0] for each in (steady_sides(given, FPS), true))
    assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.99
