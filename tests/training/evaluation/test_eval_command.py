"""`gaitlu eval`, and the files that it reads and writes."""

import csv
import json
import zipfile

import cv2
import numpy as np
import pytest

from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.evaluation import Embeddings, mean_silhouettes, split
from support import SHARED, invoke, make_sequence, needs_shared, stick_walker, write_dataset

REFERENCE = SHARED / "opengait-reference"
OWN_SPLIT = ["--protocol", "custom", "--gallery", "d1", "--probe", "d4"]


def scored(*arguments):
    result = invoke("eval", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Six people of different girth, except that 6 looks like 5 in d4."""
    sequences = [
        make_sequence(
            stick_walker(4, girth=2 * (5 if (person, condition) == (6, "d4") else person)),
            flow=False,
            subject=f"{person:02}",
            condition=condition,
            view=view,
        )
        for person in range(1, 7)
        for condition in ("d1", "d4")
        for view in ("$left", "right")
    ]
    return write_dataset(tmp_path_factory.mktemp("people"), sequences)


@needs_shared
@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("protocol", "reference", "names"),
    [
        ("casia-b", "casia-b", ["nm", "bg", "cl"]),
        ("ou-mvlp", "ou-mvlp-all-probes", ["all_probes"]),
        ("gait3d", "gait3d", ["rank1", "rank5", "rank10", "map", "minp"]),
    ],
)
def test_scores_match_opengait(protocol, reference, names, distance):
    partition = ["--partition", REFERENCE / "gait3d-partition.json"] * (protocol == "gait3d")
    file = REFERENCE / f"{protocol}.npz"
    result = scored("--embeddings", file, "--protocol", protocol, "--distance", distance, *partition)
    expected = json.loads((REFERENCE / "protocol-scores.json").read_text())[reference][distance[:3]]
    # OpenGait rounds each view pair to two decimals before it averages.
    assert [result["scores"][name] for name in names] == pytest.approx(list(expected.values()), abs=0.002)
    assert (result["partial"], result["official"]) == (True, False)


@needs_shared
@pytest.mark.parametrize("protocol", ["ccpg", "sustech1k"])
def test_named_scores_match_opengait(protocol):
    partition = ["--partition", REFERENCE / "sustech1k-partition.json"] * (protocol == "sustech1k")
    result = scored("--embeddings", REFERENCE / f"{protocol}.npz", "--protocol", protocol, *partition)
    expected = json.loads((REFERENCE / "protocol-scores.json").read_text())[protocol]["euc"]
    assert result["scores"] == pytest.approx(expected, abs=0.005)  # OpenGait rounds each view pair
    assert result["partial"]


def test_the_baseline_on_a_split_of_ones_own(people):
    result = scored("mean-silhouette", "--data", people.store, *OWN_SPLIT, "--subjects", "3-7")
    assert result["scores"]["rank1"] == 75
    assert result["counts"]["subjects"] == {"expected": 5, "found": 4}


def test_a_partition_file_as_people_type_it(people, tmp_path):
    file = tmp_path / "split.json"
    file.write_text('{"train_set": [1, "02 ", ""],\r\n "Gallery": "D1", "PROBES": ["d4"]}', encoding="utf-8-sig")
    assert scored("mean-silhouette", "--data", people.store, "--protocol", "custom", "--partition", file)["scores"][
        "rank1"
    ] == pytest.approx(75)
    assert [sorted(set(part.column("subject"))) for part in split(people, "custom", file)] == [
        ["01", "02"],
        ["03", "04", "05", "06"],
    ]
    for content, cause in [
        ('{"TEST": []}', "unknown key 'TEST'"),
        ("[1]", "must be an object"),
        ("{,", "line 1"),
        ('{"TEST_SET": [1], "TEST_SET": [2]}', "TEST_SET twice"),
        ('{"TEST_SET": {"1": "2"}}', "must be a list"),
    ]:
        file.write_text(content)
        result = invoke("eval", "mean-silhouette", "--data", people.store, "--protocol", "custom", "--partition", file)
        assert (result.exit_code, cause in result.stderr) == (2, True)


def test_view_pairs_are_saved_as_json_and_a_heat_map(people, tmp_path):
    result = scored(
        "mean-silhouette", "--data", people.store, "--protocol", "custom-views", *OWN_SPLIT[2:], "-o", tmp_path
    )
    assert result == json.loads((tmp_path / "custom-views.json").read_text())
    assert result["views"] == ["$left", "right"]
    np.testing.assert_allclose(result["view_pairs"]["d4"], np.full((2, 2), 500 / 6), atol=1e-3)
    assert cv2.imread(str(tmp_path / "custom-views.png")).std() > 10


def test_a_run_scores_as_its_embeddings_do_and_keeps_the_result(people, tmp_path):
    run, file = tmp_path / "run", tmp_path / "embeddings.npz"
    assert invoke("train", "gaitssb-demo", "--data", people.store, "-o", run, "--steps", 0).exit_code == 0
    assert invoke("embed", run, "--data", people.store, "-o", file).exit_code == 0
    result = scored(run, "--data", people.store, *OWN_SPLIT)
    assert result == json.loads((run / "eval/custom.json").read_text())
    from_file = scored("--embeddings", file, *OWN_SPLIT)
    assert result["scores"] == from_file["scores"]
    for each in result, from_file:
        assert "trained on 6 subjects" in each["notes"][0]
        provenance = each["provenance"]
        assert provenance["step"] == 0
        assert provenance["dataset"]["name"] == people.store.path.name
        assert provenance["weights"]["stages"][0]["recipe"] == "gaitssb-demo"
    assert result["provenance"]["checkpoint"] == "run"
    assert str(tmp_path) not in str(np.load(file)["provenance"])


def test_a_result_names_the_tested_sequences_whatever_else_was_embedded(people, tmp_path):
    def tested(*source):
        return scored(*source, *OWN_SPLIT, "--subjects", "4-6")["provenance"]["dataset"]

    mean_silhouettes(people).save(tmp_path / "everyone.npz")
    direct = tested("mean-silhouette", "--data", people.store)
    assert direct == tested("--embeddings", tmp_path / "everyone.npz")
    assert direct["sequences"] == 12
    for changed, same in ("01", True), ("05", False):
        labels = [{name: getattr(each.info, name) for name in ("subject", "condition", "view")} for each in people]
        pixels = [each.silhouettes[:, ::-1] if each.info.subject == changed else each.silhouettes for each in people]
        other = write_dataset(tmp_path / changed, [make_sequence(p, False, **of) for p, of in zip(pixels, labels)])
        assert (tested("mean-silhouette", "--data", other.store)["fingerprint"] == direct["fingerprint"]) == same


def test_two_spellings_of_a_subject_are_named(tmp_path):
    labels = {"subject": ["7", "8", "007", "8"], "condition": ["d1", "d1", "d4", "d4"]}
    np.savez(tmp_path / "e.npz", embeddings=np.eye(4), **labels)
    assert "different people: 007, 7." in scored("--embeddings", tmp_path / "e.npz", *OWN_SPLIT)["notes"][0]


def test_training_names_the_entries_of_a_split_that_match_nobody(people, tmp_path):
    options = ["--subjects", "1-2,3,O4,x*,0[5],20-30,", "--steps", 0]
    result = invoke("train", "gaitssb-demo", "--data", people.store, *options, "-o", tmp_path / "run")
    assert "lacks: 20-30, O4, x*." in result.stderr


def test_the_warning_follows_the_weights_through_init(people, tmp_path):
    train = ["train", "gaitssb-demo", "--data", people.store, "--steps", 0]
    invoke(*train, "-o", tmp_path / "everyone")
    for name, options in ("clean", []), ("tuned", ["--init", tmp_path / "everyone"]):
        assert invoke(*train, "--subjects", "1-3", "-o", tmp_path / name, *options).exit_code == 0
        notes = scored(tmp_path / name, "--data", people.store, *OWN_SPLIT, "--subjects", "4-6")["notes"]
        assert ["(04, 05, 06)" in note for note in notes] == [True] * bool(options)


def test_every_different_evaluation_is_kept(people, tmp_path):
    for options in (
        OWN_SPLIT,
        [*OWN_SPLIT, "--distance", "cosine"],
        ["--protocol", "custom", "--gallery", "d4"],
        OWN_SPLIT,
    ):
        scored("mean-silhouette", "--data", people.store, *options, "-o", tmp_path)
    saved = {path.name: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert {name: (each["distance"], each["provenance"]["split"]["gallery"]) for name, each in saved.items()} == {
        "custom.json": ("euclidean", "d1"),
        "custom.2.json": ("cosine", "d1"),
        "custom.3.json": ("euclidean", "d4"),
    }


def test_damaged_data_is_not_scored(people, tmp_path):
    write_dataset(tmp_path / "data", people)
    mean_silhouettes(people).save(tmp_path / "e.npz")
    for file in next(tmp_path.glob("data/shards/*")), tmp_path / "e.npz":
        file.write_bytes(file.read_bytes()[:9000] + b"\x01" + file.read_bytes()[9001:])
    assert "fails its checksum" in invoke("eval", "mean-silhouette", "--data", tmp_path / "data", *OWN_SPLIT).stderr
    assert "fails its checksum" in invoke("embed", "run", "--data", tmp_path / "data", "-o", tmp_path / "new").stderr
    assert "Bad CRC" in invoke("eval", "--embeddings", tmp_path / "e.npz", *OWN_SPLIT).stderr


def test_grew_submission(tmp_path):
    # Subject n stands at n, with two sequences. The probes stand just past 3 and 12.
    rows = [(n + k / 100, f"{n:05}", f"0{k}", f"g{n}{k}") for n in range(1, 13) for k in (1, 2)]
    rows += [(3.1, "probe", "03", "=1+1"), (12.5, "probe", "03", "B"), (3.1, "00003train", "00", "t")]
    positions, *labels = zip(*rows)
    Embeddings(np.float32(positions)[:, None], None, *labels).save(tmp_path / "grew.npz")
    arguments = ["--embeddings", tmp_path / "grew.npz", "--protocol", "grew", "--submission", tmp_path / "out.csv"]
    result = scored(*arguments)
    assert (result["scores"]["rank1"], result["official"], result["counts"]["probes"]["found"]) == (100, False, 12)
    header, first, second = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["videoId", *(f"rank{rank}" for rank in range(1, 21))]
    assert first[:7] == ["'=1+1", "3", "3", "4", "4", "2", "2"]
    assert second == ["B", *(str(n) for n in range(12, 2, -1) for _ in range(2))]

    template = tmp_path / "sample.csv"
    template.write_text(",".join([*header, "rank1_distractor"]) + "\n" + ",".join(["B", *["-1"] * 21]) + "\n")
    scored(*arguments, "--template", template)
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))[1:] == [[*second, "-1"]]
    with zipfile.ZipFile(tmp_path / "sample.zip", "w") as archive:
        archive.write(template, "submission.csv")
    scored(*arguments[:-1], tmp_path / "out.zip", "--template", tmp_path / "sample.zip")
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == ["submission.csv"]
        assert archive.read("submission.csv") == (tmp_path / "out.csv").read_bytes()
    template.write_text(template.read_text().replace(",", ";"))
    assert "starts with 'videoId;rank1;" in invoke("eval", *arguments, "--template", template).stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_embeddings_from_other_programs(tmp_path, save, order):
    vectors = np.arange(24, dtype=np.float64).reshape(2, 4, 3).copy(order)
    save(tmp_path / "e.npz", embeddings=vectors, subject=[75, 76], condition=[b"a", b"b"], view=[0.0, 18.0])
    loaded = Embeddings.load(tmp_path / "e.npz")
    np.testing.assert_array_equal(loaded.embeddings, vectors)
    assert [list(labels) for labels in (loaded.subject, loaded.condition, loaded.view)] == [
        ["75", "76"],
        ["a", "b"],
        ["0", "18"],
    ]


def test_bad_embeddings_files(tmp_path):
    vectors, file = np.zeros((2, 4, 3)), tmp_path / "e.npz"
    for arrays, cause in [
        ({"features": vectors}, "only features"),
        ({"embeddings": vectors, "subject": ["a"]}, "subject is shaped"),
        ({"embeddings": vectors, "subject": np.array(["a", None])}, "from pandas"),
        ({"embeddings": vectors[0, 0]}, "must be numbers shaped"),
    ]:
        np.savez(file, **arrays)
        with pytest.raises(GaitluError, match=cause):
            Embeddings.load(file)
    file.write_text("subject,view")
    with pytest.raises(GaitluError, match="not an embeddings file"):
        Embeddings.load(file)


def test_wrong_usage():
    for arguments in ["--protocol", "casia-b"], ["mean-silhouette", "--protocol", "casia-z"]:
        assert invoke("eval", *arguments).exit_code == 2
