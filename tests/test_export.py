import datetime
import json
import pickle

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


def test_skeletons_follow_the_crop(tmp_path):
    joints = np.tile(np.float32([32, 20, 0.5]), (3, 17, 1))
    write_dataset(tmp_path / "in", [make_sequence(stick_walker(3), False, joints, subject="a")])
    assert invoke("export", tmp_path / "in", "-o", tmp_path / "out", "--skeletons", "--width", 44).exit_code == 0
    loaded = pickle.loads(next((tmp_path / "out").rglob("*.pkl")).read_bytes())
    np.testing.assert_array_equal(loaded, np.tile(np.float32([22, 20, 0.5]), (3, 17, 1)), strict=True)


def test_refusals_write_nothing(tmp_path):
    write_dataset(tmp_path / "in", [walker(0)])
    write_dataset(tmp_path / "long", [walker(0, subject="<" * 99)])
    seal = Seal(purpose="p", terms="t", expires=datetime.date(2001, 2, 3))
    write_dataset(tmp_path / "old", [walker(0)], seal=seal)
    before = sorted(tmp_path.rglob("*"))
    for dataset, output, options, cause in [
        ("in", "old", [], "not empty"),
        ("in", "in/tree", [], "inside the dataset"),
        ("in", "out", ["--skeletons"], "no skeletons"),
        ("long", "out", [], "too long"),
        ("old", "out", [], "expired on 2001-02-03"),
    ]:
        result = invoke("export", tmp_path / dataset, "-o", tmp_path / output, *options)
        assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr
    assert sorted(tmp_path.rglob("*")) == before
