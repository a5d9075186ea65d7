import base64
import json
import re
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.pipeline.format.manifest import Seal
from gaitlu.report.charts import MAX_POINTS, curve
from gaitlu.report.dataset import histograms, measure_walkers
from gaitlu.report.page import percent
from gaitlu.training.evaluation.result import Count, Result
from support import invoke, make_sequence, stick_walker, write_dataset


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.words = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.words += data.split()

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]


def report(location, *options):
    output = location.with_suffix(".html")
    result = invoke("report", location, "-o", output, *options)
    assert result.exit_code == 0, result.stderr
    return Page(output)


def picture(image):
    return cv2.imdecode(np.frombuffer(base64.b64decode(image["src"].partition(",")[2]), np.uint8), cv2.IMREAD_UNCHANGED)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    rows = [(15, [0], 0.9), (31, [6], 0.3), (32, [0, 6], 0.8), (50, [2, 3, 4], 1.0)]
    sequences = [
        make_sequence(
            stick_walker(frames),
            skeletons=np.full((frames, 17, 3), 20.0),
            id=f"{frames:016d}",
            fps=16,
            height_px=frames * 3,
            quality=quality,
            clip_views=views,
        )
        for frames, views, quality in rows
    ]
    return write_dataset(
        tmp_path_factory.mktemp("report") / "built",
        sequences,
        kind="built",
        funnel={"boxes": {"kept": 128, "too small": 1872}},
        settings={"preset": "street", "detect": {"model": "/home/someone/nets/yolo.pt", "rate_hz": 7.5}},
        models={"detector": "ab" * 32},
    )


def test_a_datasets_page_has_its_figures_funnel_settings_and_hashes(built):
    page = report(built.store.path)
    for expected in (
        "sequences 4",
        "frames 128",
        "of walking 8.0 s",
        "two disjoint clips 50%",
        "change their view 25%",
    ):
        assert expected in page.text
    for expected in ("kept 128 6.4%", "too small 1,872 93.6%", "model yolo.pt", "rate_hz 7.5", "ab" * 32):
        assert expected in page.text
    assert "someone" not in page.text


def test_histograms_count_as_one_would_by_hand(built):
    bars = {
        chart.title: {bar.label: bar.count for bar in chart.bars if bar.count}
        for chart in histograms(built, measure_walkers(built))
    }
    assert bars["Length"] == {"0": 1, "16": 1, "32": 1, "48": 1}
    assert bars["View"] == {"0°": 1, "45°": 2, "90°": 1}
    assert bars["View variance"] == {"≤1": 3, ">6": 1}
    assert bars["Quality"] == {"0.3": 1, "0.8": 1, "0.9": 2}


def test_length_and_view_change_are_measured_over_a_walker(tmp_path):
    """Neither half of the first walker is long enough, or turns."""
    rows = [("a", [0]), ("a", [6]), ("b", [3])]
    sequences = [make_sequence(stick_walker(20), False, walker=walker, clip_views=views) for walker, views in rows]
    page = report(write_dataset(tmp_path / "data", sequences).store.path)
    for expected in "walkers 2", "two disjoint clips 50%", "change their view 50%", "Unbroken length":
        assert expected in page.text
    assert page.text.partition("Least steady")[0].count("one of its walker's 2 sequences") == 2


def test_the_worst_sample_shows_the_worst_sequences_own_frames(built):
    page = report(built.store.path, "--samples", 1)
    images = page.all("img")
    assert [image["alt"] for image in images] == ["silhouette", "skeleton", "GOFI"] * 2
    assert f"{31:016d}" in page.text.partition("Lowest in quality")[2]
    np.testing.assert_array_equal(picture(images[3]).reshape(-1, 64, 64), stick_walker(31)[:30])
    assert np.ptp(picture(images[5]), axis=2).max() > 100  # the legs' motion has colour


def test_a_page_refers_to_nothing_outside_itself(built):
    page = report(built.store.path)
    links = [value for _, attributes in page.elements for key, value in attributes.items() if key in ("src", "href")]
    assert len(links) > 20
    assert all(link.startswith("data:") for link in links)
    assert not re.search(r"url\(|@import", page.text)


def test_without_samples_a_page_shows_nobody(built):
    page = report(built.store.path, "--samples", 0)
    assert not page.all("img")
    assert f"{31:016d}" not in page.text


def test_an_import_without_quality_shows_its_least_steady_sequence(tmp_path):
    broken = stick_walker(20)
    broken[::2, 30:] = 0
    sequences = [make_sequence(stick_walker(20), flow=False) for _ in range(5)]
    write_dataset(tmp_path / "data", [*sequences, make_sequence(broken, flow=False, id="broken")])
    page = report(tmp_path / "data", "--samples", 1)
    assert "broken" in page.text.partition("Least steady")[2]
    assert "no view tags" in page.text


def test_on_object_storage_the_samples_come_from_a_few_shards(tmp_path):
    location = f"memory://bucket/{tmp_path.name}"
    write_dataset(location, [make_sequence(stick_walker(4), flow=False) for _ in range(9)], shard_bytes=1)
    assert invoke("report", location, "-o", tmp_path / "page.html").exit_code == 0
    page = Page(tmp_path / "page.html")
    assert "sequences 9" in page.text
    assert "from 4 of the 9 shards" in page.text
    assert len(page.all("img")) == 2 * 4


def test_labels_and_terms_stay_text(tmp_path):
    hostile = ['"><script>alert(1)</script>', "{{7*7}}../x", "=1+1<b/x=é>"]
    sequence = make_sequence(stick_walker(1), flow=False, subject=hostile[0], condition=hostile[1], view=hostile[2])
    seal = Seal(purpose=hostile[0], terms=hostile[2], expires="2001-02-03")
    write_dataset(tmp_path / "<script>", [sequence], seal=seal, funnel={hostile[0]: {hostile[0]: 1}})
    page = report(tmp_path / "<script>")
    assert not page.all("script")
    assert all(text in page.text for text in [*hostile, "Expired on 2001-02-03"])


def test_an_empty_dataset_still_shows_its_funnel(tmp_path):
    write_dataset(tmp_path / "data", [], kind="built", funnel={"tracks": {"too short": 7}})
    page = report(tmp_path / "data")
    assert "holds no sequences" in page.text
    assert "too short 7 100%" in page.text


def test_the_default_name_replaces_a_report_and_no_other_file(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert invoke("report", built.store, "--samples", 0).stdout == "built-report.html\n"
    (tmp_path / "built-report.html").write_text("mine")
    assert invoke("report", built.store).exit_code == 1
    assert (tmp_path / "built-report.html").read_text() == "mine"


def test_wrong_places_are_refused(built, tmp_path):
    assert "inside the dataset" in invoke("report", built.store, "-o", built.store.path / "page.html").stderr
    assert "neither a dataset nor a training run" in invoke("report", tmp_path).stderr


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    (folder / "recipe.json").write_text(json.dumps({"name": "tiny", "loop": {"steps": 40}}))
    lines = [{"step": 10, "loss": 4.0}, {"step": 20, "loss": float("nan")}, {"step": 30, "loss": 0.0, "eval/nm": 61.5}]
    (folder / "log.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines) + '{"step": 4')
    return folder


def test_a_run_in_progress_shows_its_curves_scores_and_heat_map(run):
    pairs = {"nm": np.array([[99.0, 12.0], [34.0, np.nan]])}
    counts = {"test subjects": Count(3, 50)}
    Result("casia-b", "B", "euclidean", counts, {"nm": 23.0}, {"nm": 99.0}, ["<i>", "090"], pairs).save(run / "eval")
    page = report(run)
    for expected in ("of 40 steps 30", "Held-out nm 61.5", "nm 23.0", "3 of 50", "PARTIAL", "<i> 99 12 090 34"):
        assert expected in page.text
    assert page.all("polyline")[0]["points"].split()[:2] == ["33.33,0.00", "100.00,100.00"]


def test_a_run_that_has_not_begun_has_a_page_and_a_damaged_log_is_named(run):
    (run / "log.jsonl").unlink()
    assert "No step has been logged" in report(run).text
    (run / "log.jsonl").write_text('{"step": 1}\n[]\n')
    assert "Damaged lines of the log are left out: 2." in report(run).text


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8), st.integers(1, 200))
def test_a_curve_stays_inside_its_plot_and_small(values, repeats):
    drawn = curve("loss", np.arange(1.0, len(values) * repeats + 1), np.tile(values, repeats))
    points = np.array([point.split(",") for point in drawn.band.split()], float)
    assert points.min() >= -0.01
    assert points.max() <= 100.01
    assert len(points) <= 2 * MAX_POINTS
    assert 2 <= len(drawn.y_ticks) <= 7


def test_rounding_never_turns_some_into_none_or_all():
    assert [percent(share) for share in (0, 1e-6, 0.256, 0.99999, 1)] == ["0%", "<0.1%", "25.6%", ">99.9%", "100%"]
