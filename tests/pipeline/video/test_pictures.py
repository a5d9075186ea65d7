"""Bars, fields, pixel shapes and colour tags: the stages get the picture that was filmed."""

from fractions import Fraction

import av
import numpy as np
import pytest
from scenes import passing, read_in_spans, rgb_of, scenery

from footage import encode, smooth_image
from gaitlu.pipeline.video.decode import VideoReader, VideoSettings, probe
from gaitlu.pipeline.video.picture import Picture

SETTINGS = VideoSettings(span_s=2)


def framed(images, left, top, right, bottom, level=0, noise=0):
    padded = np.pad(images, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=level)
    grain = np.random.default_rng(0).normal(0, noise, (*padded.shape[:3], 1))
    return list((padded + grain).clip(0, 255).astype(np.uint8))


def areas(path, settings=SETTINGS):
    pictures = [frame.picture for frame in VideoReader(path, settings).frames()]
    return [(*picture.origin, picture.width, picture.height) for picture in pictures]


@pytest.mark.parametrize(
    ("bars", "level", "noise"),
    [
        ((0, 30, 0, 30), 0, 0),
        ((70, 0, 70, 0), 0, 0),
        ((20, 14, 20, 14), 0, 0),
        ((0, 0, 0, 40), 0, 0),
        ((0, 21, 0, 23), 30, 6),
        ((40, 0, 40, 0), 235, 0),
    ],
    ids=["letterbox", "pillarbox", "both", "below", "noisy grey", "white"],
)
def test_bars_are_cropped_and_boxes_lead_back_to_the_source(tmp_path, bars, level, noise):
    images = passing(20)
    reader = VideoReader(encode(tmp_path / "a.mp4", framed(images, *bars, level, noise)), SETTINGS)
    frames = list(reader.frames())
    assert all(np.abs(rgb_of(frame) - image).mean() < 5 + noise for frame, image in zip(frames, images, strict=True))
    left, top = bars[:2]
    box = reader.to_source(np.array([frames[5].time_s]), np.array([[1, 2, 3, 4]]))
    assert box.tolist() == [[left + 1, top + 2, left + 3, top + 4]]


def test_bars_of_a_rotated_video(tmp_path):
    images = passing(5)
    path = encode(tmp_path / "a.mp4", framed(images, 0, 10, 0, 30), prepare=lambda s: s.set_display_rotation(90))
    frame = next(VideoReader(path, SETTINGS).frames())
    assert frame.picture.origin == (10, 0) and np.abs(rgb_of(frame) - np.rot90(images[0])).mean() < 5


def test_subtitles_in_a_bar_do_not_hide_it(tmp_path):
    images = framed(passing(30), 0, 30, 0, 30)
    for image in images[:8] + images[20:]:
        image[160:170, 30:130:3] = 255
    assert set(areas(encode(tmp_path / "a.mp4", images))) == {(0, 30, 160, 120)}


def test_bars_may_come_and_go(tmp_path):
    whole = [scenery(1, 160, 180)] * 16
    path = encode(tmp_path / "a.mp4", whole + framed(passing(24), 0, 30, 0, 30) + whole)
    assert areas(path) == [(0, 0, 160, 180)] * 16 + [(0, 30, 160, 120)] * 24 + [(0, 0, 160, 180)] * 16
    assert set(areas(path, VideoSettings(crop_bars=False))) == {(0, 0, 160, 180)}


@pytest.mark.parametrize("scene", ["dark wall", "sky", "black backdrop"])
def test_plain_scenery_is_no_bar(tmp_path, scene):
    images = passing(30)
    for image in images:
        figure = (image == 255).all(axis=2)
        image[: {"dark wall": 60, "sky": 24, "black backdrop": 120}[scene]] = 230 if scene == "sky" else 10
        image[figure] = 255
    assert set(areas(encode(tmp_path / "a.mp4", images))) == {(0, 0, 160, 120)}


def interlaced(path, fields, top_first, flagged):
    with av.open(str(path), "w") as file:
        order = "tff" if top_first else "bff"
        options = {"crf": "10", "g": "12"} | ({"flags": "+ildct+ilme", "x264-params": f"{order}=1"} if flagged else {})
        stream = file.add_stream("libx264", rate=25, options=options, width=160, height=120, pix_fmt="yuv420p")
        graph = av.filter.Graph()
        source = graph.add_buffer(width=160, height=120, format="rgb24", time_base=Fraction(1, 25))
        flag = graph.add("setfield", order if flagged else "prog")
        graph.link_nodes(source, flag, graph.add("buffersink")).configure()
        for number, (first, second) in enumerate(zip(fields[::2], fields[1::2])):
            woven = first.copy()
            woven[top_first::2] = second[top_first::2]
            graph.vpush(av.VideoFrame.from_ndarray(woven, format="rgb24"))
            frame = graph.vpull()
            frame.pts, frame.time_base = number, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize(("top_first", "flagged"), [(1, True), (0, True), (1, False)])
def test_interlaced_video_gives_what_its_progressive_twin_does(tmp_path, top_first, flagged):
    fields = passing(200, speed_px=4)
    path = interlaced(tmp_path / "a.mts", fields, top_first, flagged)
    info, frames, warnings = read_in_spans(path, SETTINGS)

    def wrong_pixels(frames):
        errors = [np.abs(rgb_of(frame) - twin).mean(axis=2) for frame, twin in zip(frames, fields[::2], strict=True)]
        return np.mean([np.count_nonzero(error > 40) for error in errors])

    assert (info.fps, warnings, bool(info.notes)) == (25, [], not flagged)
    assert wrong_pixels(frames) < 25
    assert wrong_pixels(read_in_spans(path, VideoSettings(deinterlace="never"))[1]) > 200


def test_a_recorders_squeezed_picture_is_named_and_a_setting_restores_it(tmp_path):
    path = encode(tmp_path / "a.mp4", [smooth_image(0, 960, 1080)])
    assert "video.pixel_aspect=2" in probe(path, SETTINGS).notes[0]
    info = probe(path, VideoSettings(pixel_aspect=2))
    assert (info.width, info.height, info.notes) == (1920, 1080, ())


@pytest.mark.parametrize("pixel_format", ["yuv420p10le", "yuv444p"])
def test_every_colour_tag_is_read(pixel_format):
    grey = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 90, np.uint8), format="rgb24")
    for tag in range(1, 23):
        frame = grey.reformat(format=pixel_format, dst_colorspace="ITU601", dst_color_range="MPEG")
        frame.colorspace, frame.color_primaries, frame.color_trc = min(tag, 17), tag, min(tag, 18)
        picture = Picture(frame)
        assert np.abs(picture.rgb(picture.bounds, 8, 8) - 90.0).max() <= 2, tag


def test_ycgco_has_its_colours():
    red, green, blue = 200, 60, 20
    planes = [(red + 2 * green + blue) / 4, 128 + (2 * green - red - blue) / 4, 128 + (red - blue) / 2]
    frame = av.VideoFrame.from_ndarray(np.tile(np.uint8(planes)[:, None, None], (1, 32, 32)), format="yuv444p")
    frame.colorspace, frame.color_range = 8, 2
    picture = Picture(frame)
    assert picture.rgb(picture.bounds, 1, 1)[0, 0] == pytest.approx([red, green, blue], abs=2)
