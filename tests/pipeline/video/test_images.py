import cv2
import numpy as np
import pytest
from scenes import read_in_spans, rgb_of

from footage import number_of, numbered_images, smooth_image
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.decode import VideoSettings, frame_numbers, probe

SETTINGS = VideoSettings(span_s=2)


def write(folder, pattern, numbers, images=None):
    folder.mkdir(exist_ok=True)
    for number, image in zip(numbers, images or numbered_images(len(numbers))):
        cv2.imwrite(str(folder / pattern.format(number)), image[..., ::-1])
    return folder


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("{:06}.jpg", range(1, 41)),
        ("{}.png", range(40)),
        ("cam2_frame-{}.JPEG", range(95, 135)),
        ("{}.bmp", range(0, 200, 5)),
        ("12-{:04}.webp", [100 * (n // 10) + n % 10 for n in range(40)]),
    ],
)
def test_numbered_pictures_are_one_video(tmp_path, pattern, numbers):
    write(tmp_path, pattern, numbers)
    write(tmp_path, "cover{}.jpg", [1])
    (tmp_path / f"._{pattern.format(1)}").write_text("macOS")
    info, frames, warnings = read_in_spans(tmp_path, VideoSettings(fps=10, span_s=2))
    assert [number_of(frame) for frame in frames] == list(range(40))
    assert frame_numbers(tmp_path, np.array([frame.time_s for frame in frames]), info).tolist() == list(range(1, 41))
    assert (info.fps, info.notes, warnings) == (10, (), [])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_colours_are_kept(tmp_path, suffix):
    image = smooth_image(width=97, height=65)
    frame = read_in_spans(write(tmp_path, f"{{}}.{suffix}", range(8), [image] * 8), SETTINGS)[1][0]
    assert np.abs(rgb_of(frame) - image).mean() < 3


def test_the_rate_comes_from_the_setting_or_seqinfo_or_is_said_to_be_assumed(tmp_path):
    folder = write(tmp_path / "img1", "{:06}.jpg", range(1, 11))
    assert "25 fps is assumed" in probe(folder, SETTINGS).notes[0]
    (tmp_path / "seqinfo.ini").write_bytes(b"\xef\xbb\xbf[Sequence]\r\nname=100%\r\nimDir=img1\r\nframeRate=14\r\n")
    assert (probe(folder, SETTINGS).fps, probe(folder, SETTINGS).notes) == (14, ())
    assert probe(folder, VideoSettings(fps=7)).fps == 7
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=fast")
    with pytest.raises(VideoError, match=r"frameRate from seqinfo\.ini"):
        probe(folder, SETTINGS)


def test_missing_and_damaged_frames_leave_gaps(tmp_path):
    write(tmp_path, "{}.png", [*range(10), *range(15, 25)])
    (tmp_path / "3.png").write_bytes(b"\x89PNG")
    _, frames, warnings = read_in_spans(tmp_path, SETTINGS)
    assert [round(25 * frame.time_s) for frame in frames] == [0, 1, 2, *range(4, 10), *range(15, 25)]
    assert "1 of 20 frames" in warnings[0]


@pytest.mark.parametrize("other", ["right{}.jpg", "left{}.png"])
def test_two_series_in_one_folder_are_refused_by_name(tmp_path, other):
    write(write(tmp_path, "left{}.jpg", range(8)), other, range(8))
    with pytest.raises(VideoError, match=f"left0.jpg and {other.format(0)}"):
        probe(tmp_path, SETTINGS)
