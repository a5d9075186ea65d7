import shutil

import cv2
import numpy as np
import pytest

from gaitlu.sources import FetchSettings, expand, fingerprint, read_sources, stamp_of


def expanded(folder):
    return expand(read_sources([folder]), FetchSettings(), {})


def names(folder, root):
    return [source.location.removeprefix(f"{root}/") for source in expanded(folder).sources]


def frames(folder, suffix="jpg", channels=3):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(1, 11):
        cv2.imwrite(str(folder / f"{number}.{suffix}"), np.full((16, 16, channels), 20 * number, np.uint8))
    return folder


def test_recorders_files_are_videos_and_the_rest_is_counted_by_type(tmp_path):
    videos = ["a.264", "b.h264", "c.H265", "d.dav", "e.dv"]
    for name in [*videos, "f.xyz", "g.XYZ", "h.srt", "README", ".DS_Store"]:
        (tmp_path / name).touch()
    assert names(tmp_path, tmp_path) == videos
    assert "not read: 2 .xyz, 1 without a suffix, 1 .srt." in expanded(tmp_path).notes[0]


def test_a_folder_without_videos_says_what_it_holds(tmp_path):
    (tmp_path / "a.xyz").touch()
    assert "holds no video files" in (cause := expanded(tmp_path).failures[0][1]) and cause.endswith("only 1 .xyz")


@pytest.mark.parametrize("given", ["", "MOT16-02", "MOT16-02/img1"])
def test_a_mot_sequence_is_one_video_however_it_is_named(tmp_path, given):
    frames(tmp_path / "MOT16-02/img1")
    (tmp_path / "MOT16-02/seqinfo.ini").touch()
    assert names(tmp_path / given, tmp_path) == ["MOT16-02/img1"]
    assert expanded(tmp_path / given).notes == []


def test_masks_and_photographs_are_not_videos_unless_named(tmp_path):
    frames(tmp_path / "JPEGImages/lucia")
    frames(tmp_path / "rendered", "png")
    frames(tmp_path / "Annotations/lucia", "png", channels=1)
    (frames(tmp_path / "DCIM") / "11.mov").touch()
    assert names(tmp_path, tmp_path) == ["DCIM/11.mov", "JPEGImages/lucia", "rendered"]
    assert "10 .png, 10 .jpg" in expanded(tmp_path).notes[0]
    assert names(tmp_path / "Annotations", tmp_path) == ["Annotations/lucia"]


def test_a_folder_of_frames_is_known_by_its_frames(tmp_path):
    first = frames(tmp_path / "a")
    second = shutil.copytree(first, tmp_path / "b")
    (second / "notes.txt").touch()
    (source,) = expanded(second).sources
    stamp = stamp_of(source)
    assert fingerprint(first) == fingerprint(second)
    shutil.copy(second / "1.jpg", second / "5.jpg")
    assert fingerprint(first) != fingerprint(second) and stamp_of(source) != stamp
