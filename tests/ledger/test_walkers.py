"""Walkers in the ledger: joined across span ends, labelled, and forgotten whole."""

import json
import shutil
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import pytest
from toy_builds import film, people, stored, toy_build

from gaitlu.pipeline.format.dataset import Dataset
from support import invoke

# 1 crosses two span ends, with a gap. 2 walks beside 1. 3 leaves at a span's end, just where 4 appears.
STREET = [(1, 2, 6), (1, 8, 24), (2, 7, 13, 1), (3, 15, 20, 2), (4, 20, 28, 2)]


@pytest.fixture(autouse=True)
def _street(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    film("street.mp4", *STREET)


def walkers(location="dataset"):
    """The people of each walker."""
    groups = defaultdict(set)
    for (person, _), info in stored(location).items():
        groups[info.walker].add(person)
    return sorted(map(sorted, groups.values()))


def forget(piece):
    return invoke("forget", "dataset", "--sequence", stored()[piece].id)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_walk_over_span_ends_is_one_walker_in_any_order_of_work(order):
    toy_build("street.mp4", order=lambda spans: order[:2])
    toy_build("street.mp4")
    assert len(stored()) == 8 and walkers() == [[1], [2], [3], [4]]


def test_walkers_are_not_joined_where_two_would_fit():
    film("crowd.mp4", (1, 5, 15), (2, 5, 15))
    toy_build("crowd.mp4", order=lambda spans: [1, 0])
    assert len(walkers()) == 4


@pytest.mark.parametrize("harm", ["index.parquet", "shards/{}.npz"])
def test_walkers_survive_damage(harm):
    toy_build("street.mp4")
    dataset = Dataset("dataset")
    Path("dataset", harm.format(dataset.column("shard")[dataset.row_of(stored()[1, 10].id)])).write_bytes(b"damaged")
    assert invoke("verify", "dataset").exit_code == 1
    toy_build("street.mp4")
    assert len(stored()) == 8 and walkers() == [[1], [2], [3], [4]]


@pytest.mark.parametrize("settings", [{}, {"span_s": 7}, {"span_s": 100}, {"clock": 3}])
def test_one_sequence_forgets_its_whole_walker_under_any_settings(settings):
    toy_build("street.mp4")
    assert "Removed 4 sequences" in forget((1, 10)).stdout
    assert people() == {2, 3, 4}
    funnel = toy_build(shutil.copy("street.mp4", "copy.mp4"), output="other", **settings).funnel
    assert people("other") == {2, 3, 4} and funnel["sequences"]["opted out"] >= 2


@pytest.mark.parametrize("output", ["dataset", "other"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1)])
def test_the_unbuilt_rest_of_a_forgotten_walker_stays_out(output, order):
    toy_build("street.mp4", order=lambda spans: [0])
    forget((1, 2))
    toy_build("street.mp4", output=output, order=lambda spans: [number for number in order if number in spans])
    assert people(output) == {2, 3, 4}
    assert invoke("verify", output).stdout.count("\n") == 1  # sound, with no shard left outside the index


def test_lifting_brings_back_the_walker_whole():
    toy_build("street.mp4")
    forget((1, 10))
    (listed,) = json.loads(invoke("optouts", "list", "--json").stdout)
    assert (listed["kind"], listed["sequences"]) == ("walker", 4)
    assert invoke("optouts", "lift", listed["id"]).exit_code == 0
    toy_build("street.mp4")
    assert len(stored()) == 8 and walkers() == [[1], [2], [3], [4]]


def test_sealing_keeps_walkers_under_new_ids_and_they_are_still_forgotten_whole():
    toy_build("street.mp4")
    old = {name for info in stored().values() for name in (info.id, info.walker)}
    invoke("seal", "dataset", "--yes")
    assert walkers() == [[1], [2], [3], [4]]
    assert not old & {name for info in stored().values() for name in (info.id, info.walker)}
    forget((1, 20))
    assert people() == {2, 3, 4}
    toy_build("street.mp4", output="again")  # known by its silhouettes, and from then on by its place
    toy_build("street.mp4", output="otherwise", span_s=7)
    assert people("again") == people("otherwise") == {2, 3, 4}


def test_someone_who_passes_in_a_walkers_gap_is_a_second_person_even_once_forgotten():
    film("lab.mp4", (1, 0, 3), (2, 4, 5, 1), (1, 6, 9))
    Path("list.csv").write_text("path,subject\nlab.mp4,ann")
    assert "several people" in toy_build(videos_list=Path("list.csv")).said
    forget((1, 0))
    toy_build(videos_list=Path("list.csv"))
    assert [info.subject for info in stored().values()] == [None]


def test_an_audit_takes_no_picture_from_a_video_in_which_someone_has_opted_out():
    assert len(toy_build("street.mp4").dropped.tiles) == 4
    forget((1, 10))
    assert list(toy_build("street.mp4", film("park.mp4", (9, 1, 5)), output="other").dropped.tiles) == ["rule 9"]
