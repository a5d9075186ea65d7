import socket
import wave
from fractions import Fraction
from itertools import count
from types import SimpleNamespace

import av
import numpy as np
import pytest

from footage import encode, number_of, numbered_images, smooth_image
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video import container, decode
from gaitlu.pipeline.video.decode import VideoReader, VideoSettings, probe
from support import SHARED, needs_shared

SETTINGS = VideoSettings()
CONTAINERS = {"a.mp4": "libx264", "a.mkv": "libx264", "a.avi": "mpeg4"}


def read(path, *times):
    return list(VideoReader(path, SETTINGS).frames(*times))


@pytest.mark.parametrize(("fps", "step"), [(10, 1), (25, 1), (30, 1), (50, 2), (60, 2), (120, 4)])
def test_fast_video_is_thinned_evenly(tmp_path, fps, step):
    path = encode(tmp_path / "a.mkv", numbered_images(48), fps)
    assert [number_of(frame) for frame in read(path)] == list(range(0, 48, step))
    assert probe(path, SETTINGS).fps == pytest.approx(fps / step, rel=0.01)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_is_honoured(tmp_path, degrees):
    image = smooth_image()
    path = encode(tmp_path / "a.mp4", [image] * 2, prepare=lambda stream: stream.set_display_rotation(degrees))
    picture, upright = read(path)[0].picture, np.rot90(image, degrees // 90)
    assert (picture.height, picture.width) == upright.shape[:2]
    assert np.abs(picture.rgb(picture.bounds, picture.width, picture.height) - upright.astype(int)).mean() < 3


def test_uneven_timestamps_under_a_wrong_stated_rate_lose_no_frame(tmp_path):
    stamps = (50 * np.arange(60) + np.random.default_rng(0).integers(0, 24, 60)).tolist()
    path = encode(tmp_path / "a.mkv", numbered_images(60), fps=1000, stamps=stamps)
    assert probe(path, SETTINGS).fps == pytest.approx(20, rel=0.03)
    assert [number_of(frame) for frame in read(path)] == list(range(60))


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    info = probe(encode(tmp_path / "a.mp4", [smooth_image()] * 2, prepare=widen), SETTINGS)
    assert (info.width, info.height) == (144, 64)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_keeps_its_start_and_says_so(tmp_path, name):
    images = [smooth_image(seed) for seed in range(100)]
    index_first = {"movflags": "faststart"} if name == "a.mp4" else None
    path = encode(tmp_path / name, images, codec=CONTAINERS[name], options=index_first)
    whole = VideoReader(path, SETTINGS)
    assert len(list(whole.frames())) == 100 and whole.warning is None
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    reader = VideoReader(path, SETTINGS)
    assert 30 < len(list(reader.frames())) < 70
    assert "truncated" in reader.warning
    assert read(path, 3.5) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "HTML page"),
        (b"\0\0\0\x18ftypmp42" + bytes(500), "index is missing"),
        (bytes(range(256)) * 9, "not a video"),
    ],
    ids=["empty", "html", "unfinished", "noise"],
)
def test_what_is_no_video_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(VideoError, match=cause):
        probe(tmp_path / "a.mp4", SETTINGS)


def test_sound_alone_gets_its_cause(tmp_path):
    with wave.open(str(tmp_path / "a.mp4"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    with pytest.raises(VideoError, match="audio only"):
        probe(tmp_path / "a.mp4", SETTINGS)


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_opens_no_other_file_or_host(tmp_path, name):
    encode(tmp_path / "private.ts", numbered_images(5))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        link = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        for text in (hls.format("private.ts"), hls.format(link), "ffconcat version 1.0\nfile private.ts\n"):
            (tmp_path / name).write_text(text)
            with pytest.raises(VideoError, match="playlist"):
                probe(tmp_path / name, SETTINGS)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_limits_are_refused_by_name(tmp_path, monkeypatch):
    path = encode(tmp_path / "long.mkv", numbered_images(50))
    with monkeypatch.context() as patch, pytest.raises(VideoError, match="hours, over the limit"):
        patch.setattr(decode, "MAX_DURATION_S", 1)
        probe(path, SETTINGS)
    with pytest.raises(VideoError, match="1 frames a second"):
        probe(encode(tmp_path / "lapse.mp4", numbered_images(12), fps=1), SETTINGS)
    monkeypatch.setattr(container, "MAX_PIXELS", 128 * 32 - 1)
    with pytest.raises(VideoError, match="128x32 is outside the limits"):
        probe(path, SETTINGS)


def inject(monkeypatch, fails, error=av.error.ExternalError):
    """`fails` is asked for each packet, and is told whether NVDEC is decoding."""
    real_open, real_decode = container._open, container._decode_packet

    def fail(packet):
        raise error(1, "injected")

    def faulty_decode(stream, packet, nvdec):
        return real_decode(SimpleNamespace(decode=fail) if fails(nvdec) else stream, packet, nvdec)

    monkeypatch.setattr(container, "_open", lambda path, nvdec=False: real_open(path))
    monkeypatch.setattr(container, "_decode_packet", faulty_decode)


def test_nvdec_is_given_up_where_there_is_no_device(tmp_path):
    reader = VideoReader(encode(tmp_path / "a.mp4", numbered_images(40)), SETTINGS, nvdec=True)
    assert [number_of(frame) for frame in reader.frames()] == list(range(40))


@pytest.mark.parametrize("error", [av.error.ExternalError, av.error.InvalidDataError])
def test_what_nvdec_fails_on_is_done_again_in_software(tmp_path, monkeypatch, error):
    path, packets = encode(tmp_path / "a.mp4", numbered_images(40)), count()
    inject(monkeypatch, lambda nvdec: nvdec and next(packets) >= 20, error)
    reader = VideoReader(path, SETTINGS, nvdec=True)
    assert [number_of(frame) for frame in reader.frames()] == list(range(40))
    assert reader.warning is None


def test_one_fault_of_the_software_decoder_loses_no_frame(tmp_path, monkeypatch):
    path, packets = encode(tmp_path / "a.mp4", numbered_images(40)), count()
    reader = VideoReader(path, SETTINGS)
    inject(monkeypatch, lambda nvdec: next(packets) == 20)
    assert [number_of(frame) for frame in reader.frames()] == list(range(40))


@pytest.mark.parametrize("times", [(), (0.5, 1)])
@pytest.mark.parametrize(
    ("error", "cause"), [(av.error.ExternalError, "decoder failed"), (av.error.InvalidDataError, "no frame")]
)
def test_no_frame_decoded_is_a_failure(tmp_path, monkeypatch, times, error, cause):
    reader = VideoReader(encode(tmp_path / "a.mp4", numbered_images(40)), SETTINGS)
    inject(monkeypatch, lambda nvdec: True, error)
    with pytest.raises(VideoError, match=cause):
        list(reader.frames(*times))


@needs_shared
def test_every_sample_clip_is_read_as_ffmpeg_shows_it():
    for path in sorted((SHARED / "clips").iterdir()):
        if "audio_only" in path.name:
            with pytest.raises(VideoError, match="audio only"):
                probe(path, SETTINGS)
            continue
        picture = read(path, 0, 0.01)[0].picture
        with av.open(str(path)) as file:
            frame = next(file.decode(video=0))
        upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        ours = picture.rgb(picture.bounds, upright.shape[1], upright.shape[0])
        assert np.abs(ours - upright.astype(np.int16)).mean() < 3, path.name
        assert picture.planes[0].size <= 2560 * 1440
