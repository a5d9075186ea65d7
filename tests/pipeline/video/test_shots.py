import itertools

import numpy as np
import pytest
from scenes import passing, rgb_of, scenery

from footage import encode, picture_of, smooth_image
from gaitlu.pipeline.video.decode import VideoReader, VideoSettings
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.shots import mark_shots
from support import SHARED, needs_shared


def starts_in(path):
    frames = mark_shots(VideoReader(path, VideoSettings()).frames(), 25)
    return [number for number, frame in enumerate(frames) if frame.starts_shot]


def starts_among(images):
    frames = (Frame(number / 25, picture_of(np.ascontiguousarray(image))) for number, image in enumerate(images))
    return [number for number, frame in enumerate(mark_shots(frames, 25)) if frame.starts_shot]


def edited(first, second, length):
    """The second takes over around frame 39, within `length` frames."""
    shares = np.clip((np.arange(len(first)) - 39 + length // 2) / length, 0, 1)[:, None, None, None]
    return list((np.array(first) * (1 - shares) + np.array(second) * shares).round().astype(np.uint8))


def test_cuts_and_jumps_in_time_start_shots_and_a_pan_does_not(tmp_path):
    scene, other = smooth_image(1, 400, 64), smooth_image(2)
    images = [np.ascontiguousarray(scene[:, 3 * t : 3 * t + 96]) for t in range(30)] + [other] * 20
    assert starts_in(encode(tmp_path / "a.mp4", images, stamps=[*range(40), *range(50, 60)])) == [0, 30, 40]


@pytest.mark.parametrize("length", [8, 12, 25])
def test_a_dissolve_ends_the_shot(length):
    starts = starts_among(edited(passing(70), [image[::-1, ::-1] for image in passing(70, seed=1)], length))
    assert 39 in starts and all(abs(start - 39) <= length / 2 + 2 for start in starts[1:])


@pytest.mark.parametrize("change", ["exposure step", "exposure ramp", "pan over a wall", "repeated frames"])
def test_what_is_no_edit_starts_no_shot(change):
    street = scenery(0, 700)
    street[:, 270:430] = 128
    images = {
        "exposure step": lambda: [image // 2 + 8 * (number > 20) for number, image in enumerate(passing(50))],
        "exposure ramp": lambda: edited(passing(70), [image // 2 for image in passing(70)], 25),
        "pan over a wall": lambda: [street[:, left : left + 160] for left in range(0, 540, 4)],
        "repeated frames": lambda: [street[:, 8 * (number // 4) :][:, :160] for number in range(48)],
    }[change]()
    assert starts_among([image.astype(np.uint8) for image in images]) == [0]


@needs_shared
@pytest.mark.parametrize("length", [1, 12])
def test_an_edit_between_two_walkers_on_one_lawn_is_found(tmp_path, length):
    readers = [VideoReader(SHARED / f"kth/person{n:02}_walking_d1.mp4", VideoSettings()) for n in (2, 5)]
    clips = [[rgb_of(frame) for frame in itertools.islice(reader.frames(), 70)] for reader in readers]
    starts = starts_in(encode(tmp_path / "a.mp4", edited(*clips, length)))
    assert 40 in starts and all(abs(start - 40) < length for start in starts[1:])


@needs_shared
def test_the_five_cuts_of_a_real_film_are_found():
    assert starts_in(SHARED / "clips/bikes.mp4") == [0, 30, 76, 137, 187, 242]
