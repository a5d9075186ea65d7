import numpy as np
import pytest
from scenes import passing, read_in_spans, rgb_of, scenery

from footage import encode
from gaitlu.pipeline.video.decode import VideoSettings, frame_numbers, probe
from gaitlu.pipeline.video.shots import mark_shots

SETTINGS = VideoSettings(span_s=2)


def coarsely(stream):
    stream.codec_context.options = {"crf": "27", "g": "17", "preset": "veryfast"}


def padded(path, images, real_fps, fps):
    """Returns which image each frame shows."""
    shown = (np.arange(round(len(images) * fps / real_fps)) * real_fps / fps + 1e-6).astype(int)
    encode(path, [images[number] for number in shown], fps, prepare=coarsely)
    return shown


@pytest.mark.parametrize(("real_fps", "fps"), [(10, 30), (7.5, 30), (24, 30), (25, 30), (12, 25), (25, 60), (30, 60)])
def test_each_real_frame_comes_once_at_the_real_rate(tmp_path, real_fps, fps):
    images, path = passing(round(4 * real_fps)), tmp_path / "a.mp4"
    shown = padded(path, images, real_fps, fps)
    info, frames, _ = read_in_spans(path, SETTINGS)
    numbers = frame_numbers(path, np.array([frame.time_s for frame in frames]), info)
    assert info.fps == real_fps and "repeats frames" in info.notes[0]
    assert shown[numbers - 1].tolist() == list(range(len(images)))
    assert all(np.abs(rgb_of(frame) - image).mean() < 8 for frame, image in zip(frames[::9], images[::9]))
    assert sum(frame.starts_shot for frame in mark_shots(frames, info.fps)) == 1


def test_padded_fast_video_is_also_thinned(tmp_path):
    shown = padded(tmp_path / "a.mp4", passing(200), 50, 60)
    info, frames, _ = read_in_spans(tmp_path / "a.mp4", SETTINGS)
    assert info.fps == 25 and len(frames) == 100
    assert set(np.diff(shown[[round(frame.time_s * 60) for frame in frames]])) <= {1, 2, 3}


@pytest.mark.parametrize("scene", ["still", "still, then a walker", "a clock that ticks", "a freeze"])
def test_a_still_scene_is_not_taken_for_repeats(tmp_path, scene):
    images = {
        "still": [scenery()] * 90,
        "still, then a walker": [scenery()] * 60 + passing(30),
        "a clock that ticks": [image for image in passing(6) for _ in range(15)],
        "a freeze": passing(40) + [passing(40)[-1]] * 10 + passing(40),
    }[scene]
    info, frames, _ = read_in_spans(encode(tmp_path / "a.mp4", images, 30, prepare=coarsely), SETTINGS)
    assert (info.fps, len(frames), info.notes) == (30, 90, ())


def test_a_timer_in_a_still_scene_does_not_set_the_rate(tmp_path):
    images = [scenery()] * 90 + passing(30)
    for number, image in enumerate(images := [image.copy() for image in images]):
        image[4:16, 4:12] = 255 * (number // 3 % 2)
    assert probe(encode(tmp_path / "a.mp4", images, 30), SETTINGS).fps == 30


def test_the_still_part_of_a_padded_video_keeps_the_real_rate(tmp_path):
    padded(tmp_path / "a.mp4", [scenery()] * 40 + passing(20), 10, 30)
    info, frames, _ = read_in_spans(tmp_path / "a.mp4", SETTINGS)
    assert info.fps == 10 and len(frames) == pytest.approx(60, abs=1)


def test_repeats_can_be_kept(tmp_path):
    padded(tmp_path / "a.mp4", passing(20), 10, 30)
    assert probe(tmp_path / "a.mp4", VideoSettings(max_repeat_change=0)).fps == 30
