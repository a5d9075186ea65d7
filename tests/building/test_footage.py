"""One walk, saved as footage really comes, through the whole command. The plain video is the answer."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from footage import encode
from gaitlu.pipeline.format.dataset import Dataset


@pytest.fixture(scope="module")
def images(videos):
    with av.open(str(videos.one)) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]


def audited(build, video, **settings):
    """Rows of frame, sequence, left, top, width and height, and what the build said."""
    name = Path(video).name
    result = build(video, "-o", f"{name}.dataset", "--audit", f"{name}.audit", **settings)
    assert result.exit_code == 0, result.stderr
    return np.loadtxt(f"{name}.audit/0001.txt", delimiter=",")[:, :6], result.stderr


def assert_same_walk(rows, plain):
    _, ours, theirs = np.intersect1d(rows[:, 0], plain[:, 0], return_indices=True)
    assert len(ours) >= 0.9 * max(len(rows), len(plain))
    assert np.median(np.abs(rows[ours, 2:] - plain[theirs, 2:]), axis=0).max() <= 2


def test_frames_in_a_folder(build, videos, images):
    Path("walk/img1").mkdir(parents=True)
    Path("walk/seqinfo.ini").write_text("[Sequence]\nimDir=img1\nframeRate=25\n")
    for number, image in enumerate(images, 1):
        cv2.imwrite(f"walk/img1/{number}.jpg", image[..., ::-1])
    assert_same_walk(audited(build, "walk")[0], audited(build, videos.one)[0])


def test_padded_and_letterboxed(build, videos, images):
    shown = np.arange(len(images) * 6 // 5) * 5 // 6
    encode(Path("walk.mp4"), [np.pad(images[number], ((40, 40), (24, 24), (0, 0))) for number in shown], 30)
    rows, said = audited(build, "walk.mp4")
    assert "walk.mp4: it repeats frames" in said and Dataset("walk.mp4.dataset").index["fps"].to_pylist() == [25]
    rows[:, 0], rows[:, 2:4] = shown[rows[:, 0].astype(int) - 1] + 1, rows[:, 2:4] - [24, 40]
    assert_same_walk(rows, audited(build, videos.one)[0])


def test_a_bar_that_hides_the_feet_is_the_border(build, videos, images):
    plain = audited(build, videos.one)[0]
    shins = int(np.min(plain[:, 3] + 0.85 * plain[:, 5]))
    encode(Path("walk.mp4"), [image * (np.arange(len(image)) < shins)[:, None, None] for image in images])
    result = build("walk.mp4")
    assert result.exit_code == 1 and "cut by the border" in result.stderr


def test_joined_recordings(build, videos, images):
    Path("walk.ts").write_bytes(2 * encode(Path("part.ts"), images).read_bytes())
    rows, plain = audited(build, "walk.ts", video__span_s=len(images) / 25)[0], audited(build, videos.one)[0]
    assert_same_walk(rows, np.vstack([plain, plain + np.eye(6)[0] * len(images)]))


def test_a_host_that_says_no_is_left_alone_until_the_next_run(build, site, videos):
    links = [site.serve(f"{number}.mp4", (429, {"Retry-After": "3600"})) for number in range(20)]
    result = build(*links, videos.other, fetch__per_host=1)
    assert result.exit_code == 3 and sum(site.asked.values()) == 1
    assert all(f"{link}: failed" in result.stderr for link in links)
    assert build(site.serve("5.mp4", videos.one.read_bytes())).exit_code == 0
    assert len(Dataset("dataset")) == 2


def test_links_that_differ_in_a_token_are_two_videos_unless_their_bytes_are_equal(build, site, videos):
    replies = iter([videos.one, videos.other, videos.one])
    link = site.serve("get.mp4", lambda: next(replies).read_bytes())
    assert build(*(f"{link}?token={token}" for token in "ABC")).exit_code == 0
    assert len(Dataset("dataset")) == 2
