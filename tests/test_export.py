import datetime
import json
import pickle
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.importing.names import folder_name, label_of
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.manifest import Seal
from support import invoke, make_sequence, stick_walker, write_dataset

AWKWARD = ["<script>", "../x", "=1+1", "..", "/etc", "a\\b", "none", "NUL", "50%41", "x@2", "-rf", "Zoë 李", "A", "a"]


def walker(number, **labels):
    silhouettes = stick_walker(3, girth=3 + number % 9, phase=number)
    if number % 2:
        silhouettes = cv2.blur(silhouettes.reshape(-1, 64), (3, 3)).reshape(-1, 64, 64)  # grey edges
    silhouettes[0] *= number % 3 > 0  # an empty frame must survive too
    return make_sequence(silhouettes, flow=False, **labels)


def contents(dataset):
    return sorted((repr((s.info.subject, s.info.condition, s.info.view)), s.silhouettes.tobytes()) for s in dataset)


@pytest.mark.parametrize("format", ["opengait", "png"])
def test_export_then_import_gives_the_same_labels_and_pixels(tmp_path, format):
    sequences = [walker(n, subject=label, condition=label, view=label) for n, label in enumerate(AWKWARD)]
    sequences += [walker(n, subject="twice", condition="d1") for n in range(3)]
    sequences += [walker(n, subject="s", condition="c", view=view) for n, view in enumerate("vVv")]
    sequences += [walker(1), walker(2), walker(3, subject="partition.json")]
    dataset = write_dataset(tmp_path / "in", sequences)
    tree = tmp_path / "deep/tree"
    assert invoke("export", tmp_path / "in", "-o", tree, "--format", format).exit_code == 0
    assert [path.name for path in tree.parent.iterdir()] == ["tree"]
    assert len({str(path).casefold() for path in tree.glob("*/*/*")}) == len(sequences)
    assert invoke("import", format, tree, "-o", tmp_path / "back", "--no-flow").exit_code == 0
    assert contents(Dataset(tmp_path / "back")) == contents(dataset)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(min_size=1) | st.text("./\\%@none2 ", min_size=1), st.sampled_from([None, "2", "9f"]))
def test_any_label_is_one_harmless_name(label, mark):
    name = folder_name(label, mark)
    assert label_of(name) == label
    assert not set(name) & set('/\\<>:"|?*=$`;& \0\n')
    assert name[0] not in ".-"


def test_the_tree_and_partition_are_opengaits(tmp_path):
    sequences = [walker(n, subject=subject, condition="nm-01", view="090") for n, subject in enumerate(["074", "075"])]
    write_dataset(tmp_path / "in", sequences, layout="casia-b")
    assert invoke("export", tmp_path / "in", "-o", tmp_path / "out", "--width", 44).exit_code == 0
    loaded = pickle.loads((tmp_path / "out/075/nm-01/090/090.pkl").read_bytes())
    np.testing.assert_array_equal(loaded, sequences[1].silhouettes[..., 10:54], strict=True)
    assert json.loads((tmp_path / "out/partition.json").read_text()) == {"TRAIN_SET": ["074"], "TEST_SET": ["075"]}


def test_unlabelled_sequences_are_each_a_training_subject(tmp_path):
    write_dataset(tmp_path / "in", [walker(0), walker(1)])
    invoke("export", tmp_path / "in", "-o", tmp_path / "out")
    folders = sorted(path.name for path in (tmp_path / "out").iterdir() if path.is_dir())
    assert len(folders) == 2
    assert json.loads((tmp_path / "out/partition.json").read_text()) == {"TRAIN_SET": folders, "TEST_SET": []}


def test_passes_with_one_label_are_numbered_on_their_condition(tmp_path):
    write_dataset(tmp_path / "in", [walker(n, subject="01", condition="d1", view="090") for n in range(4)])
    invoke("export", tmp_path / "in", "-o", tmp_path / "out")
    found = sorted(path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.pkl"))
    assert found == [f"01/{condition}/090/090.pkl" for condition in ("d1", "d1@2", "d1@3", "d1@4")]


@pytest.mark.parametrize("packed", [False, True])
def test_a_walker_is_one_person_in_the_tree_and_comes_back_whole(tmp_path, packed):
    sequences = [walker(n, walker="ab", fps=25, height_px=90 + n, quality=0.75) for n in range(2)]
    sequences += [walker(n, walker="cd", subject="ann") for n in range(2, 4)]
    sequences += [walker(4, walker="ef", subject="ann"), walker(5)]
    before = write_dataset(tmp_path / "in", sequences)
    invoke("export", tmp_path / "in", "-o", tmp_path / "out")
    assert len(list((tmp_path / "out").glob("none@ab/*/*/*.pkl"))) == 2
    source = shutil.make_archive(tmp_path / "out", "zip", tmp_path / "out") if packed else tmp_path / "out"
    assert invoke("import", "opengait", source, "-o", tmp_path / "back").exit_code == 0

    def details(dataset):
        return {s.silhouettes.tobytes(): (s.info.walker, s.info.fps, s.info.height_px, s.info.quality) for s in dataset}

    assert details(Dataset(tmp_path / "back")) == details(before)


@pytest.mark.parametrize("width", [64, 44])
def test_skeletons_lie_beside_their_silhouettes_and_come_back(tmp_path, width):
    joints = np.random.default_rng(0).uniform(0, [64, 64, 1], (3, 17, 3))
    before = write_dataset(tmp_path / "in", [make_sequence(stick_walker(3), False, joints, subject="a")])[0]
    assert invoke("export", tmp_path / "in", "-o", tmp_path / "out", "--skeletons", "--width", width).exit_code == 0
    # OpenGait takes every file of the folder, in the order of their names.
    silhouettes, skeletons = (pickle.loads(path.read_bytes()) for path in sorted(tmp_path.glob("out/a/*/*/*")))
    margin = (64 - width) // 2
    np.testing.assert_array_equal(silhouettes, before.silhouettes[..., margin : margin + width], strict=True)
    np.testing.assert_array_equal(skeletons, before.skeletons - np.float32([margin, 0, 0]), strict=True)
    assert invoke("import", "opengait", tmp_path / "out", "-o", tmp_path / "back").exit_code == 0
    after = Dataset(tmp_path / "back")[0]
    np.testing.assert_array_equal(after.skeletons, before.skeletons)
    np.testing.assert_array_equal(after.silhouettes, before.silhouettes)


def test_selection_by_length_quality_and_height(tmp_path):
    rows = {"short": (3, 0.9, 200), "poor": (5, 0.5, 200), "small": (5, 0.9, 99), "good": (5, 0.7, 100)}
    sequences = [
        make_sequence(stick_walker(frames), False, subject=name, quality=quality, height_px=height)
        for name, (frames, quality, height) in rows.items()
    ]
    write_dataset(tmp_path / "in", sequences)
    limits = ["--min-frames", 5, "--min-quality", 0.7, "--min-height-px", 100]
    assert invoke("export", tmp_path / "in", "-o", tmp_path / "out", *limits).exit_code == 0
    assert [path.name for path in (tmp_path / "out").iterdir() if path.is_dir()] == ["good"]
    assert (
        "none of its 4 sequences" in invoke("export", tmp_path / "in", "-o", tmp_path / "no", "--min-frames", 6).stderr
    )


def test_a_subject_on_both_sides_of_a_partition_is_refused(tmp_path):
    write_dataset(tmp_path / "in", [walker(n, subject=f"0{n}") for n in range(1, 4)])
    (tmp_path / "split.json").write_text('{"TRAIN_SET": ["1-2"], "TEST_SET": ["02", "03"]}')
    result = invoke("export", tmp_path / "in", "-o", tmp_path / "out", "--partition", tmp_path / "split.json")
    assert (result.exit_code, "tests these subjects: 02" in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_split_that_names_nobody_is_refused(tmp_path):
    write_dataset(tmp_path / "in", [walker(1, subject="ann")])
    result = invoke("export", tmp_path / "in", "-o", tmp_path / "out", "--protocol", "casia-b")
    assert (result.exit_code, "which are ann" in result.stderr) == (1, True)
    assert not (tmp_path / "out").exists()


def test_refusals_write_nothing(tmp_path):
    write_dataset(tmp_path / "in", [walker(0)])
    write_dataset(tmp_path / "long", [walker(0, subject="<" * 99)])
    seal = Seal(purpose="p", terms="t", expires=datetime.date(2001, 2, 3))
    write_dataset(tmp_path / "old", [walker(0)], seal=seal)
    write_dataset(tmp_path / "flipped", [walker(0)])
    shard = next(tmp_path.glob("flipped/shards/*"))
    shard.write_bytes(shard.read_bytes()[:1000] + b"\x01" + shard.read_bytes()[1001:])
    before = sorted(tmp_path.rglob("*"))
    for dataset, output, options, cause in [
        ("in", "old", [], "not empty"),
        ("in", "in/tree", [], "inside the dataset"),
        ("in", "out", ["--skeletons"], "no skeletons"),
        ("flipped", "out", [], "fails its checksum"),
        ("long", "out", [], "too long"),
        ("old", "out", [], "expired on 2001-02-03"),
    ]:
        result = invoke("export", tmp_path / dataset, "-o", tmp_path / output, *options)
        assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_run_is_exported_as_weights_and_a_configuration(tmp_path):
    write_dataset(tmp_path / "in", [make_sequence(stick_walker(4), False, subject=name) for name in "aabb"])
    options = ["--steps", 0, "--set", "model.widths=[4,4,8,8]"]
    invoke("train", "gaitbase-pretrain", "--data", tmp_path / "in", "-o", tmp_path / "run", *options)
    assert "is for a dataset" in invoke("export", tmp_path / "run", "-o", tmp_path / "out", "--skeletons").stderr
    result = invoke("export", tmp_path / "run", "-o", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert {path.suffix for path in (tmp_path / "out").iterdir()} >= {".pt", ".yaml"}
