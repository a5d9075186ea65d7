"""`gaitlu import` on small imitations of each download."""

import io
import os
import pickle
import tarfile
import tempfile
import tracemalloc
import zipfile

import cv2
import numpy as np
import pytest

from gaitlu.importing import reading
from gaitlu.importing.importer import import_dataset
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.sequence import pack_flow, unpack_flow
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.stages.normalise import normalise
from gaitlu.pipeline.view import ViewTagger
from support import SHARED, invoke, needs_shared, run, stick_walker

WALK = stick_walker(4)
MASKS = [np.pad(cv2.resize(frame, (96, 96), interpolation=cv2.INTER_NEAREST), ((9, 5), (40, 7))) for frame in WALK]
NORMALISED = np.array([normalise(mask)[0] for mask in MASKS])


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def frames(folder, images=MASKS, first=1):
    return {f"{folder}/{number}.png": png(image) for number, image in enumerate(images, first)}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def by_labels(folder):
    return {(s.info.subject, s.info.condition, s.info.view): s.silhouettes for s in Dataset(folder)}


@pytest.fixture
def imported(tmp_path):
    def run_import(layout, files, *options, status=0, source=""):
        root = write(tmp_path / "download", files)
        result = invoke("import", layout, root / source, "-o", tmp_path / "out", *options)
        assert result.exit_code == status, result.output
        return result, by_labels(tmp_path / "out") if status in (0, 3) else None

    return run_import


SUSTECH1K = {
    f"0001/02-bg-cr/000-far/{name}.pkl": pickle.dumps(array)
    for name, array in {
        "02-000-far-LiDAR-PCDs_sils": WALK[:2, ::-1],
        "03-000-far-Camera-Pose": np.zeros((4, 17, 3)),
        "06-000-far-Camera-Sils_aligned": WALK,
        "07-000-far-Camera-Sils_raw": WALK[:, :, ::-1],
        "10-sync-000-far-LiDAR-PCDs_sils": WALK[:1, ::-1],
        "14-sync-000-far-Camera-Sils_aligned": WALK[:1],
    }.items()
}
DOWNLOADS = {
    "casia-a": (frames("silhouettes/fyc/45_2"), {("fyc", "2", "45"): NORMALISED}),
    "casia-b": (frames("001/nm-01/090"), {("001", "nm-01", "090"): NORMALISED}),
    "casia-b-star": (
        {
            "001/bg-01/018/018-aligned-sils.pkl": pickle.dumps(WALK[..., 10:54]),
            "001/bg-01/018/018-sils.pkl": pickle.dumps(np.ones((4, 128, 128), np.uint8)),
            "001/bg-01/018/018-ratios.pkl": pickle.dumps(np.ones(4)),
        }
        | frames("crop_seg/002/cl-01/000")
        | frames("crop_im/002/cl-01/000", [np.full((90, 90), 99, np.uint8)]),
        {("001", "bg-01", "018"): WALK, ("002", "cl-01", "000"): NORMALISED},
    ),
    "casia-c": (frames("001/fq01"), {("001", "fq01", "090"): NORMALISED}),
    "ou-mvlp": (frames("Silhouette_195-01/00002"), {("00002", "01", "195"): NORMALISED}),
    "grew": (
        frames("mask_pose/train/00001/Ab", WALK)
        | {"mask_pose/train/00001/Ab/Ab_gei.png": png(WALK[0]), "mask_pose/train/00001/Ab/1_2d_pose.txt": b"1"}
        | frames("mask_pose/test/gallery/20001/zz", WALK[:2])
        | frames("mask_pose/test/gallery/20001/Cd", WALK[:3])
        | frames("mask_pose/test/probe/Ef", WALK)
        | frames("flow/train/00001/Ab", WALK[:1]),
        {
            ("00001train", "00", "Ab"): WALK,
            ("20001", "01", "Cd"): WALK[:3],
            ("20001", "02", "zz"): WALK[:2],
            ("probe", "03", "Ef"): WALK,
        },
    ),
    "gait3d": (
        frames("2D_Silhouettes/0002/camid33_videoid2/seq0", first=98),  # 98 to 101: text order is not time order
        {("0002", "camid33_videoid2", "seq0"): NORMALISED},
    ),
    "ccpg": (
        frames("CCPG_G_SIL/100/U0_D0_BG/01_0")
        | frames("CCPG_D_MASK_FACE_SHOE/100/U0_D0_BG/01_0")
        | {
            "pkl/101/U1_D1/10_1/10_1-aligned-sils.pkl": pickle.dumps(WALK),
            "pkl/101/U1_D1/10_1/10_1-sils.pkl": pickle.dumps(np.array(MASKS)),
        },
        {("100", "U0_D0_BG", "01_0"): NORMALISED, ("101", "U1_D1", "10_1"): WALK},
    ),
    "sustech1k": (SUSTECH1K, {("0001", "02-bg-cr", "000-far"): WALK}),
    "gaitlu-1m": (
        {"silhouette_cut_pkl/000/000/000/000_000_000.pkl": pickle.dumps(NORMALISED[..., 10:54])},
        {(None, None, None): NORMALISED},
    ),
    "opengait": ({"ann/nm/090/090.pkl": pickle.dumps(NORMALISED)}, {("ann", "nm", "090"): NORMALISED}),
    "png": (frames("ann/nm/a", WALK) | frames("ann/nm/b"), {("ann", "nm", "a"): WALK, ("ann", "nm", "b"): NORMALISED}),
}


@pytest.mark.parametrize("pack", [None, zipped, tarred])
@pytest.mark.parametrize("layout", DOWNLOADS)
def test_each_layout_gives_its_labels_and_pixels(imported, layout, pack):
    files, expected = DOWNLOADS[layout]
    name = {None: "", zipped: "all.zip", tarred: "all.tar.gz"}[pack]
    _, found = imported(layout, {name: pack(files)} if pack else files, "--no-flow", source=name)
    np.testing.assert_equal(found, expected)


def test_archives_within_an_archive_and_mac_litter(imported):
    outer = {f"B/{subject}.tar.gz": tarred(frames(f"{subject}/nm-01/000")) for subject in ("001", "002")}
    outer["__MACOSX/B/._001.tar.gz"] = b"junk"
    _, found = imported("casia-b", {"B.zip": zipped(outer)})
    np.testing.assert_equal(found, {(subject, "nm-01", "000"): NORMALISED for subject in ("001", "002")})


def test_an_archive_beside_its_unpacked_copy_counts_once(imported):
    files = frames("001/fn00")
    _, found = imported("casia-c", files | {"001.zip": zipped(files), "001/fn00/._1.png": b"junk"})
    np.testing.assert_equal(found, {("001", "fn00", "090"): NORMALISED})


def test_an_archive_cannot_write_outside(imported, tmp_path):
    escaping = {"../../escaped/001/fn00/1.png": png(MASKS[0]), f"{tmp_path}/absolute/1.png": b""}
    imported("casia-c", {"a.tar.gz": tarred(frames("002/fn00") | escaping)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["download", "out"]


def test_a_subject_nested_in_itself_is_merged(imported):
    files = frames("040/fs00", MASKS[:2]) | frames("040/040/fs00", MASKS[1:], first=2) | frames("040/040/fs01")
    _, found = imported("casia-c", files)
    np.testing.assert_equal(found, {("040", condition, "090"): NORMALISED for condition in ("fs00", "fs01")})


def test_two_trees_with_the_same_labels_are_refused(imported):
    result, _ = imported("casia-c", frames("old/001/fn00") | frames("new/001/fn00"), status=1)
    assert "new/001/fn00 and old/001/fn00" in result.stderr


@pytest.mark.parametrize("layout", ["sustech1k", "opengait"])
def test_the_cameras_silhouettes_are_taken_unless_others_are_chosen(imported, tmp_path, layout):
    key = "0001", "02-bg-cr", "000-far"
    np.testing.assert_equal(imported(layout, SUSTECH1K)[1], {key: WALK})
    import_dataset(layout, tmp_path / "download", tmp_path / "lidar", files="*lidar*sils*")
    np.testing.assert_equal(by_labels(tmp_path / "lidar"), {key: WALK[:2, ::-1]})
    for path in (tmp_path / "download").rglob("*Camera*"):
        path.unlink()
    result = invoke("import", layout, tmp_path / "download", "-o", tmp_path / "none")
    assert (result.exit_code, "lacks the camera's silhouettes" in result.stderr) == (1, True)


def grew_as_it_comes():
    """train.tgz and test.tgz, which hold an archive for each subject and probe; and what unpacking them leaves."""
    loose = {name.removeprefix("mask_pose/"): content for name, content in DOWNLOADS["grew"][0].items()}
    inner = {}
    for place, name in ("train", "00001"), ("test/gallery", "20001"), ("test/probe", "Ef"):
        members = {path.removeprefix(f"{place}/"): content for path, content in loose.items() if path.startswith(place)}
        inner[f"{place}/{name}.tgz"] = tarred(members)
    outer = {
        f"{part}.tgz": tarred({path: content for path, content in inner.items() if path.startswith(part)})
        for part in ("train", "test")
    }
    distractors = frames("distractors/Gh", WALK) | {"distractor.tgz": b"never opened"}
    return {
        "packed": outer | distractors,
        "half unpacked": inner | distractors,
        "all left": outer | inner | loose | distractors,
        "unpacking interrupted": outer | dict(list(loose.items())[:2]),
        "probes in parts": loose | {"test/probe/part1.tgz": inner["test/probe/Ef.tgz"]},
    }


@pytest.mark.parametrize("state", grew_as_it_comes())
def test_grew_in_any_state_of_unpacking_is_read_once(imported, monkeypatch, state):
    distinct, copies = reading._distinct, []
    monkeypatch.setattr(reading, "_distinct", lambda files, batch: copies.append(len(files)) or distinct(files, batch))
    result, found = imported("grew", grew_as_it_comes()[state])
    np.testing.assert_equal(found, DOWNLOADS["grew"][1])
    assert set(copies) == {1}
    assert "Ignored" not in result.stderr


def test_pickles_of_another_size_are_scaled_and_say_so(imported):
    result, _ = imported("opengait", {"a/b/c/c.pkl": pickle.dumps(WALK.repeat(2, 1).repeat(2, 2))})
    assert "1 sequence were 128x128 px. They are scaled to 64x64" in result.stderr


@pytest.mark.parametrize("flow", [None, True])
def test_memory_is_in_proportion_to_a_long_pickle(tmp_path, monkeypatch, flow):
    monkeypatch.setattr("gaitlu.pipeline.view.MAX_MODEL_BYTES", 2**22)  # reading reserves this much, untouched
    content = pickle.dumps(np.tile(NORMALISED[:1], (1500, 1, 1)))
    source = write(tmp_path / "download", {"a/b/c/c.pkl": content})
    tracemalloc.start()
    import_dataset("opengait", source, tmp_path / "out", flow=flow)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * len(content)  # its flow alone, as numbers, is eight times its size


def test_while_an_import_runs_it_has_no_temporary_file_and_keeps_a_second_one_out(imported, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    read, seen = reading.SequenceReader.read, {}

    def interrupted(*arguments):
        monkeypatch.setattr(reading.SequenceReader, "read", read)
        seen["files"] = list(temporary.iterdir())  # what a kill would leave
        seen["second"] = invoke("import", "casia-c", tmp_path / "download", "-o", tmp_path / "out")
        return read(*arguments)

    monkeypatch.setattr(reading.SequenceReader, "read", interrupted)
    assert len(imported("casia-c", {"c.zip": zipped(frames("001/fn00"))})[1]) == 1
    assert seen["files"] == []
    assert (seen["second"].exit_code, "another gaitlu command" in seen["second"].stderr) == (1, True)


def test_a_forgotten_sequence_returns_neither_from_its_source_nor_from_an_export(imported, tmp_path):
    imported("casia-c", frames("001/fn00") | frames("002/fn00", MASKS[1:]))
    invoke("export", tmp_path / "out", "-o", tmp_path / "copy", "--format", "png", "--width", 44)
    forgotten = Dataset(tmp_path / "out").where(subject="002").info(0).id
    assert invoke("forget", tmp_path / "out", "--sequence", forgotten).exit_code == 0
    for layout, source in ("casia-c", "download"), ("png", "copy"):
        result = import_dataset(layout, tmp_path / source, tmp_path / layout)
        assert result.funnel["sequences"] == {"kept": 1, "opted out": 1}
        assert list(by_labels(tmp_path / layout)) == [("001", "fn00", "090")]


def test_progress_shows_in_a_log(imported):
    result, _ = imported("casia-c", frames("001/fn00"))
    assert "Importing: 0 of 1 sequences" in result.stderr
    assert "\r" not in result.stderr


@pytest.mark.parametrize("options", [[], ["--flow"]])
def test_flow_is_the_same_whether_it_is_stored_or_not(imported, tmp_path, options):
    imported("casia-c", frames("001/fn00"), *options)
    dataset = Dataset(tmp_path / "out")
    tagger = ViewTagger.load()
    assert (dataset.manifest.flow_source, dataset.manifest.models) == ("mask", {"view": tagger.sha256})
    assert dataset.info(0).clip_views == tagger.tag(NORMALISED)
    np.testing.assert_allclose(dataset.flow(0), compute_flow(NORMALISED).clip(-15.875, 15.875), atol=1 / 16)
    as_stored = unpack_flow(pack_flow(compute_flow(NORMALISED)))
    np.testing.assert_array_equal(dataset[0].flow, as_stored)
    np.testing.assert_array_equal(dataset.flow(0, np.array([2, 0])), as_stored[[2, 0]])
    assert dataset.stores_flow(0) == bool(options)
    assert invoke("verify", tmp_path / "out").exit_code == 0


def test_bad_frames_are_named_and_no_flow_crosses_them(imported, tmp_path):
    files = frames("001/fn00", MASKS[:2]) | {"001/fn00/3.png": b"not an image"} | frames("001/fn00", MASKS[2:], 4)
    files |= frames("001/fn01", [np.zeros((50, 50), np.uint8)]) | {"001/fn02/1.png": b""}
    result, found = imported("casia-c", files, status=3)
    np.testing.assert_equal(found, {("001", "fn00", "090"): NORMALISED})
    for line in "001/fn00/3.png: it is not a readable", "001/fn01: every frame is blank", "001/fn02/1.png":
        assert line in result.stderr
    dataset = Dataset(tmp_path / "out")
    assert [frame.any() for frame in dataset.flow(0)] == [True, False, True]
    assert dataset.manifest.funnel == {
        "frames": {"kept": 4, "blank": 1, "unreadable": 2},
        "sequences": {"kept": 1, "no usable frame": 2},
    }


def test_bad_pickles_are_named_and_run_nothing(imported, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    bad = {
        "empty": b"",
        "no-frames": pickle.dumps(np.array([])),
        "cut": pickle.dumps(WALK)[:500],
        "code": pickle.dumps(MakesAFolder()),
        "objects": pickle.dumps(np.array([MakesAFolder()])),
        "joints": pickle.dumps(np.zeros((4, 17, 3))),
        "not-a-number": pickle.dumps(np.where(WALK, np.nan, 0)),
    }
    files = {f"a/{name}/0/0.pkl": content for name, content in (bad | {"good": pickle.dumps(WALK)}).items()}
    result, found = imported("opengait", files, status=3)
    assert list(found) == [("a", "good", "0")]
    assert all(f"Skipped a/{name}/0/0.pkl" in result.stderr for name in bad)
    assert not (tmp_path / "ran").exists()


def test_silhouettes_are_told_from_other_modalities(imported):
    files = {"a/b/c/0_pose.pkl": pickle.dumps(np.zeros((4, 17, 3))), "a/b/c/1.pkl": pickle.dumps(WALK > 0)}
    np.testing.assert_equal(imported("opengait", files)[1], {("a", "b", "c"): WALK})


def test_a_cut_archive_is_named_and_its_start_is_kept(imported):
    noise = {"readme.bin": np.random.default_rng(0).bytes(200_000)}
    whole = tarred(frames("001/fn00") | noise | frames("002/fn00"))
    result, found = imported("casia-c", {"c.tar.gz": whole[: len(whole) // 2]}, status=3)
    assert list(found) == [("001", "fn00", "090")]
    assert "c.tar.gz: the archive is damaged or cut short" in result.stderr


def test_archives_that_need_another_tool_say_so(imported):
    locked = bytearray(zipped(frames("000/000/000")))
    locked[locked.index(b"PK\x01\x02") + 8] |= 1  # the flag for encryption
    result, _ = imported("gaitlu-1m", {"a.zip": bytes(locked), "b.rar": b"Rar!"}, status=1)
    assert "a.zip: it has a password; unpack it first" in result.stderr
    assert "b.rar: it is a rar" in result.stderr
    result, _ = imported("gaitlu-1m", DOWNLOADS["gaitlu-1m"][0])
    assert "Cannot open a.zip; it is taken to be unpacked already" in result.stderr


def test_a_wrong_folder_shows_both_layouts(imported, tmp_path):
    result, _ = imported("casia-b", frames("007/fn00", MASKS[:1]), status=1)
    for line in "Expected: 001/nm-01/090/*.png", "Found:    007/fn00/1.png", "looks like the layout casia-c":
        assert line in result.stderr
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten_but_an_unfinished_import(imported, tmp_path):
    imported("casia-c", frames("001/fn00"))
    assert "already a dataset" in imported("casia-c", frames("002/fn00"), status=1)[0].stderr
    (tmp_path / "out/manifest.json").rename(tmp_path / "out/thesis.tex")
    assert "thesis.tex" in imported("casia-c", {}, status=1)[0].stderr
    (tmp_path / "out/thesis.tex").unlink()
    assert len(imported("casia-c", {})[1]) == 2
    assert len(list((tmp_path / "out/shards").iterdir())) == 1


def test_workers_give_the_same_dataset_as_one_process(tmp_path):
    files = {name: content for n in range(50) for name, content in frames(f"{n:03}/fn00", MASKS[n % 3 :]).items()}
    source = write(tmp_path, {"c.zip": zipped(files)}) / "c.zip"
    assert invoke("import", "casia-c", source, "-o", tmp_path / "one", "--workers", 1).exit_code == 0
    assert run("import", "casia-c", source, "-o", tmp_path / "two", "--workers", 2).returncode == 0
    one, two = Dataset(tmp_path / "one"), Dataset(tmp_path / "two")
    assert len(one) == 50
    assert one.index.equals(two.index)  # shards are named by their content


@needs_shared
def test_casia_a_is_normalised_as_opengait_does_it(imported):
    reference = np.load(SHARED / "opengait-reference/normalised-casia-a.npz")
    with tarfile.open(SHARED / "gait/GaitDatasetA-silh.tar.gz") as archive:
        wanted = (entry for entry in archive if entry.name.rpartition("/")[2][:-8] in reference.files)
        files = {entry.name: archive.extractfile(entry).read() for entry in wanted}
    _, found = imported("casia-a", files, "--no-flow")
    found = {f"{subject}-{view}_{condition}": pixels for (subject, condition, view), pixels in found.items()}
    np.testing.assert_equal(found, dict(reference))
