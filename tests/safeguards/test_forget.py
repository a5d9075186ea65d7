import itertools
from functools import partial

import pytest
from toy_builds import killed

from gaitlu.ledger.database import open_ledger
from gaitlu.ledger.lock import dataset_lock
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.optouts.user_list import read_list
from gaitlu.ledger.repair import settle
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import Store
from gaitlu.safeguards.forget import forget
from gaitlu.sources import parse_source
from support import invoke


def without(contents, ids):
    return {content: info for content, info in contents.items() if info.id not in ids}


def traces(built, ids):
    """Bytes that only these sequences put in a shard."""
    dataset = Dataset(built.location)
    rows = [dataset.row_of(name) for name in ids]
    return [
        *map(str.encode, ids),
        *(read(row).tobytes() for row in rows for read in (dataset.pixels, dataset.skeletons)),
    ]


def is_barred(name):
    return any(opt_out.names(parse_source(str(name))) for opt_out in read_list().opt_outs)


@pytest.mark.parametrize("options", [{}, {"remote": True}, {"ledger": False}])
def test_sequence_leaves_the_bytes_and_the_rest_is_unchanged(build, options):
    built = build(labelled=True, **options)
    gone = [built.ids[0][1], built.ids[2][0]]
    before, marks = built.contents(), traces(built, gone)
    assert all(mark in built.stored() for mark in marks)
    result = invoke("forget", built.location, "--sequence", gone[0], "--sequence", gone[1].upper())
    assert result.exit_code == 0 and "Removed 2 sequences" in result.stdout
    assert not any(mark in built.stored() for mark in marks)
    assert built.contents() == without(before, gone)
    assert invoke("verify", built.location).exit_code == 0


@pytest.mark.parametrize("named", ["by its path", "after its deletion", "by a copy"])
def test_source_leaves_the_dataset_and_the_ledger(build, tmp_path, named):
    built = build()
    before, name = built.contents(), built.videos[1]
    if named == "after its deletion":
        name.unlink()
    elif named == "by a copy":
        name = tmp_path / "copy.mp4"
        name.write_bytes(built.videos[1].read_bytes())
    assert invoke("forget", built.location, "--source", name).exit_code == 0
    assert built.contents() == without(before, built.ids[1])
    assert is_barred(built.videos[1]) and not is_barred(built.videos[0])
    assert b"street-1" not in (built.ledger / "ledger.sqlite").read_bytes()


def test_folder_stands_for_its_videos(build):
    built = build()
    assert invoke("forget", built.location, "--source", built.videos[0].parent).exit_code == 0
    assert built.contents() == {} and all(video.exists() for video in built.videos)
    assert invoke("verify", built.location).exit_code == 0


@pytest.mark.parametrize("typo", [("--source", "https://ann:SECRET@lab.example/a.mp4"), ("--sequence", "0123")])
def test_unknown_name_is_an_error_and_changes_nothing(build, typo):
    built = build()
    before = built.files()
    result = invoke("forget", built.location, "--source", built.videos[0], *typo)
    assert result.exit_code == 1 and "Nothing was removed" in result.stderr and "SECRET" not in result.output
    assert built.files() == before and not is_barred(built.videos[0])


def test_source_can_be_barred_before_it_is_built(build):
    built = build()
    assert (
        invoke(
            "forget", built.location, "--source", "https://lab.example/a.mp4?X-Amz-Signature=1", "--unbuilt"
        ).exit_code
        == 0
    )
    assert is_barred("https://lab.example/a.mp4?X-Amz-Signature=2")


def test_source_needs_a_ledger(build):
    built = build(ledger=False)
    result = invoke("forget", built.location, "--source", built.videos[0])
    assert result.exit_code == 1 and "--sequence" in result.stderr
    assert invoke("forget", built.location).exit_code == 2


def test_damage_is_not_copied_under_a_fresh_checksum(build):
    built = build()
    shard = built.shard_of(0)
    shard.write_bytes(shard.read_bytes().replace(traces(built, built.ids[0][:1])[1], bytes(3 * 512)))
    result = invoke("forget", built.location, "--sequence", built.ids[0][1])
    assert result.exit_code == 1 and "fails its checksum" in result.stderr
    assert "Forgotten but still stored" in invoke("verify", built.location).stdout


def test_busy_dataset_is_refused(build):
    built = build()
    with dataset_lock(Store(built.location)):
        result = invoke("forget", built.location, "--sequence", built.ids[0][0])
    assert result.exit_code == 1 and "another gaitlu command" in result.stderr


@pytest.mark.parametrize("options", [{}, {"remote": True}, {"ledger": False}])
def test_kill_at_every_step_loses_nothing_else(build, options):
    states = set()
    for step in itertools.count():
        built = build(videos=2, walks=2, **options)
        store, gone = Store(built.location), [built.ids[0][0], built.ids[1][1]]
        before, marks = built.contents(), traces(built, gone)
        if not killed(partial(forget, store, ids=gone), step):
            break
        assert built.contents() in (before, without(before, gone))
        states.add(len(built.contents()))
        if any(mark in built.stored() for mark in marks):
            assert invoke("forget", built.location, "--sequence", gone[0], "--sequence", gone[1]).exit_code == 0
        assert built.contents() == without(before, gone)
        assert not any(mark in built.stored() for mark in marks)
    assert states == {2, 4}


def test_next_build_finishes_a_killed_forget(build):
    built = build()
    before = built.contents()
    with open_ledger(Store(built.location)) as ledger:
        Bars(ledger).forget_walkers(built.ids[0][:1])
        assert settle(Store(built.location), ledger) == ["Removed 1 sequence that had been forgotten."]
    assert built.contents() == without(before, built.ids[0][:1])
