"""Every frame comes exactly once, under its own number, whatever the container and its timestamps do."""

import pickle
import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import read_in_spans

from footage import encode, number_of, numbered_images
from gaitlu.pipeline.video import container
from gaitlu.pipeline.video.decode import VideoReader, VideoSettings, frame_numbers, probe
from gaitlu.pipeline.video.spans import middle_span, plan_spans
from gaitlu.pipeline.video.timeline import rising_ticks

SETTINGS = VideoSettings(span_s=2)


def open_gop(stream):
    stream.codec_context.options = {"x264-params": "open-gop=1:keyint=15:scenecut=0:b-adapt=0", "crf": "12"}


def quiet_x265(extra=""):
    def prepare(stream):
        stream.codec_context.options = {
            "x265-params": f"log-level=0:pools=none:keyint=20{extra}",
            "preset": "ultrafast",
        }

    return prepare


def assert_all_read_once(path, expected, settings=SETTINGS):
    info, frames, warnings = read_in_spans(path, settings)
    times_s = np.array([frame.time_s for frame in frames])
    assert [number_of(frame) for frame in frames] == list(expected)
    assert frame_numbers(path, times_s, info).tolist() == list(range(1, len(frames) + 1))
    assert (np.diff(times_s) > 0).all() and not warnings
    return info


@pytest.mark.parametrize(
    ("name", "codec", "prepare"),
    [
        *((f"a.{suffix}", "libx264", open_gop) for suffix in ("mp4", "mkv", "ts", "m2ts", "avi", "flv", "asf", "h264")),
        ("a.mpg", "mpeg2video", None),
        ("a.m2v", "mpeg2video", None),
        ("a.avi", "mpeg4", None),
        ("a.h265", "libx265", quiet_x265()),
    ],
)
def test_spans_share_out_every_frame_once_under_its_own_number(tmp_path, name, codec, prepare):
    path = encode(tmp_path / name, numbered_images(150), codec=codec, prepare=prepare)
    assert assert_all_read_once(path, range(150)).fps == 25


@pytest.mark.parametrize(
    ("name", "codec", "starts"),
    [
        ("a.ts", "libx264", [0, 0, 0]),
        ("a.ts", "libx264", [0, 90_000, 500]),
        ("a.ts", "libx264", [90_000, 0, 90_000]),
        ("a.ts", "libx264", [0, 65]),  # they overlap by five frames
        ("a.m2ts", "libx264", [0, 0]),
        ("a.mpg", "mpeg2video", [0, 0]),
        ("a.h264", "libx264", [0, 0]),
        ("a.mp4", "libx264", [0, 0]),
    ],
)
def test_joined_recordings_lose_no_frame(tmp_path, name, codec, starts):
    options = {"movflags": "frag_keyframe+empty_moov+default_base_moof"} if name == "a.mp4" else None
    path, images = tmp_path / name, numbered_images(70 * len(starts))
    parts = [
        encode(path, images[70 * n :][:70], 25, codec, range(start, start + 70), options=options).read_bytes()
        for n, start in enumerate(starts)
    ]
    path.write_bytes(b"".join(parts))
    info = assert_all_read_once(path, range(len(images)))
    assert info.frames_between(0, np.inf) == pytest.approx(len(images), abs=25 * len(starts))
    assert len(plan_spans(info, SETTINGS)) <= 3 * len(starts)
    sample = middle_span(info, 2)
    assert info.frames_between(sample.start_s, sample.end_s) == pytest.approx(50, abs=1)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 10**7), st.integers(1, 12)), min_size=1, max_size=5))
def test_recordings_keep_their_order_whatever_their_clocks(recordings):
    order = [0, 3, 1, 2, 6, 4, 5]  # of a group of pictures with B-frames
    stamps, frames = [], []
    for start, groups in recordings:
        shown = [7 * group + place for group in range(groups) for place in order]
        stamps, frames = stamps + [start + 40 * n for n in shown], frames + [len(frames) + n for n in shown]
    ticks = rising_ticks(np.array(stamps), np.array(frames) % 7 == 0, Fraction(1, 1000))
    assert np.argsort(ticks, kind="stable").tolist() == np.argsort(frames).tolist()


def test_a_part_with_another_rate_is_thinned_to_match(tmp_path):
    images, path = numbered_images(180), tmp_path / "a.ts"
    path.write_bytes(encode(path, images[:120]).read_bytes() + encode(path, images[120:], 50).read_bytes())
    numbers = [number_of(frame) for frame in read_in_spans(path, SETTINGS)[1]]
    assert numbers[:120] == list(range(120)) and len(numbers) == pytest.approx(150, abs=2)


def test_timestamps_in_bursts_are_evened_out(tmp_path):
    stamps = [120 * (n // 3) + n % 3 for n in range(120)]
    path = encode(tmp_path / "a.mkv", numbered_images(120), fps=1000, stamps=stamps)
    assert assert_all_read_once(path, range(120)).fps == pytest.approx(25, rel=0.03)


def test_what_ffmpeg_cannot_read_as_one_stream_is_reported(tmp_path):
    path = tmp_path / "a.ts"
    other_stream = encode(path, numbered_images(60), options={"mpegts_start_pid": "300"}).read_bytes()
    path.write_bytes(encode(path, numbered_images(60)).read_bytes() + other_stream)
    assert "50% of the file" in probe(path, SETTINGS).shortfall


def test_frames_that_cannot_be_decoded_are_counted(tmp_path):
    path = encode(tmp_path / "a.mp4", numbered_images(60))
    with av.open(str(path)) as file:
        last = [packet for packet in file.demux(video=0) if packet.size][-1]
    content = bytearray(path.read_bytes())
    content[last.pos : last.pos + last.size] = b"\xff" * last.size
    path.write_bytes(content)
    reader = VideoReader(path, SETTINGS)
    assert len(list(reader.frames())) == 59
    assert "1 of 60 frames cannot be decoded" in reader.warning


def test_frames_that_thinning_drops_are_not_decoded_unless_needed(tmp_path, monkeypatch):
    path, decoded = encode(tmp_path / "a.mp4", numbered_images(120), 60, prepare=open_gop), []
    reader, real_decode = VideoReader(path, SETTINGS, threads=2), container._decode_packet

    def counting(*arguments):
        decoded.extend(frames := real_decode(*arguments))
        return frames

    monkeypatch.setattr(container, "_decode_packet", counting)
    assert [number_of(frame) for frame in reader.frames()] == list(range(0, 120, 2))
    assert len(decoded) < 110


def test_a_raw_stream_without_timing_says_so_and_takes_the_setting(tmp_path):
    path = encode(tmp_path / "a.h265", numbered_images(40), 10, "libx265", prepare=quiet_x265(":vui-timing-info=0"))
    assert "video.fps" in probe(path, SETTINGS).notes[0]
    info = assert_all_read_once(path, range(40), VideoSettings(fps=10, span_s=2))
    assert (info.fps, info.duration_s, info.notes) == (10, 4, ())


def test_the_setting_leaves_a_file_with_timestamps_alone(tmp_path):
    info = probe(encode(tmp_path / "a.mp4", numbered_images(20)), VideoSettings(fps=10))
    assert info.fps == 25 and "does not apply" in info.notes[0]


def test_a_dahua_recording_is_read(tmp_path):
    def block(number, packet):
        date = 20 << 26 | 1 << 22 | 1 << 17 | number // 25  # year, month, day and second
        extension = bytes([0x80, 0, 128 // 8, 32 // 8, 0x81, 0, 0x8, 25])  # size; H.264 at 25 fps
        size, kind = 32 + len(extension) + packet.size, 0xFD if packet.is_keyframe else 0xFC
        header = struct.pack("<4s4B3IH2B", b"DHAV", kind, 0, 0, 0, number, size, date, 40 * number, len(extension), 0)
        return header + extension + bytes(packet) + struct.pack("<4sI", b"dhav", size)

    with av.open(str(encode(tmp_path / "a.h264", numbered_images(100)))) as file:
        packets = [packet for packet in file.demux(video=0) if packet.size]
        (tmp_path / "a.dav").write_bytes(b"".join(block(*numbered) for numbered in enumerate(packets)))
    assert assert_all_read_once(tmp_path / "a.dav", range(100)).fps == 25


def test_what_travels_with_a_span_is_small(tmp_path):
    assert len(pickle.dumps(probe(encode(tmp_path / "a.mp4", numbered_images(250)), SETTINGS))) < 1500


def field_coded(images):
    """25 fps H.264 with each field as an uncompressed picture of its own. No free encoder writes field pictures."""

    def golomb(value):
        return f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1)

    def packed(bits):
        return np.packbits(np.array(list(bits), np.uint8)).tobytes()

    def unit(header, content):
        return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", content)

    timing = f"00001{1:032b}{50:032b}10000"
    sequence = f"{77:08b}{0:08b}{30:08b}11{golomb(2)}{golomb(1)}0{golomb(7)}1" + f"00101{timing}1"
    for number, image in enumerate(images):
        for is_bottom in (0, 1):
            start = f"1{golomb(7)}100001{is_bottom}" + ("0" if is_bottom else f"{golomb(number % 2)}00") + "1"
            blocks = np.split(image[is_bottom::2, :, 0].clip(16, 235), 8, axis=1)
            content = b"".join(
                packed(start * (at == 0) + golomb(25)) + block.tobytes() + b"\x80" * 128
                for at, block in enumerate(blocks)
            )
            headers = b"" if is_bottom else unit(0x67, packed(sequence)) + unit(0x68, packed("11001110001110001"))
            yield headers + unit(0x61 if is_bottom else 0x65, content + b"\x80")


@pytest.mark.parametrize("name", ["a.h264", "a.mts"])
def test_fields_in_packets_of_their_own_make_one_frame(tmp_path, name):
    (tmp_path / "a.h264").write_bytes(b"".join(field_coded(numbered_images(100))))
    with av.open(str(tmp_path / "a.h264")) as raw, av.open(str(tmp_path / "a.mts"), "w") as camcorder:
        stream = camcorder.add_stream_from_template(raw.streams.video[0])
        for number, packet in enumerate(packet for packet in raw.demux(video=0) if packet.size):
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 50), number, number
            camcorder.mux(packet)
    assert number == 199
    info, frames, warnings = read_in_spans(tmp_path / name, VideoSettings(span_s=2, deinterlace="never"))
    assert (info.fps, warnings, [number_of(frame) for frame in frames]) == (25, [], list(range(100)))


def test_a_short_recording_that_is_not_read_at_the_end_of_a_long_one_is_reported(tmp_path):
    images = list(np.random.default_rng(0).integers(0, 256, (75, 32, 32, 3), np.uint8))
    usual = encode(tmp_path / "a.ts", images).read_bytes()
    unlike = encode(tmp_path / "b.ts", images, options={"mpegts_start_pid": "500"}).read_bytes()
    (path := tmp_path / "joined.ts").write_bytes(9 * usual)
    assert probe(path, SETTINGS).shortfall is None
    path.write_bytes(9 * usual + unlike)
    assert "10% of the file is not part of its video stream" in probe(path, SETTINGS).shortfall


def test_a_second_video_stream_is_reported(tmp_path):
    with av.open(str(path := tmp_path / "dashcam.mkv"), "w") as output:
        for stream in [output.add_stream("mpeg4", rate=25, width=128, height=32) for _ in range(2)]:
            for image in numbered_images(10):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            output.mux(stream.encode())
    assert "only the first of its 2 video streams" in "".join(probe(path, SETTINGS).notes)
