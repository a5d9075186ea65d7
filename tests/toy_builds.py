"""Builds of toy videos through the real plan, ledger and writer, quick enough to run by the hundred.

A toy video is text. Each line is a piece of someone's walk: `person start_s end_s lane`. The silhouettes carry the
person's number and the time, so what a dataset holds can be read from its shards alone.
"""

import itertools
import os
import re
import signal
import sys
import traceback
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from gaitlu.building.plan import BuildPlan
from gaitlu.building.settings import choose_settings
from gaitlu.building.writer import DatasetWriter
from gaitlu.cluster.tasks import FoundWalk, SpanResult
from gaitlu.ledger.database import open_ledger
from gaitlu.ledger.opening import describe_build
from gaitlu.ledger.ownership import check_destination
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.audit import DroppedSamples
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.sequence import PackedSequence, SequenceInfo, new_id
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import SpanRecord
from gaitlu.pipeline.video.spans import Span
from gaitlu.sources import expand, fingerprint, read_sources, stamp_of

LINE_BYTES = 5000
SETTINGS = choose_settings("static-camera")


def film(path, *pieces):
    """A piece is (person, start_s, end_s) or, for someone who walks beside another, (person, start_s, end_s, lane)."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{' '.join(map(str, (*piece, 0)[:4])):<{LINE_BYTES - 1}}\n" for piece in pieces))
    return path


def stored(location="dataset"):
    """Each sequence as (person, start_s), with its index entry. None may be there twice."""
    dataset = Dataset(location)
    found = {tuple(dataset.pixels(row)[0, 0, :2].tolist()): dataset.info(row) for row in range(len(dataset))}
    assert len(found) == len(dataset)
    return found


def people(location="dataset"):
    return {person for person, _ in stored(location)}


def toy_build(*inputs, output="dataset", span_s=10, order=sorted, clock=1, videos_list=None):
    """`order` arranges a video's span numbers, or leaves some out. `clock` stretches its times, as `video.fps` does."""
    store, said = Store(output), []
    settings = SETTINGS.changed({"video.span_s": span_s * clock})
    check_destination(store)
    with open_ledger(store) as ledger:
        writer = DatasetWriter(store, ledger, describe_build(settings.of_pipeline(), {}), 0, said.append)
        listing = expand(read_sources(list(map(str, inputs)), videos_list), settings.fetch, ledger.playlists)

        def spans(info, _):
            return [Span(n, n * span_s, (n + 1) * span_s) for n in range(-int(-info.duration_s / clock // span_s))]

        plan = BuildPlan(listing, writer, settings, SimpleNamespace(note=said.append, say=said.append), spans)
        for source in plan.wanted:
            path = Path(source.location)
            if not path.exists():
                plan.fail(source, "no such file")
                continue
            pieces = [tuple(map(int, line.split())) for line in path.read_text().rstrip("\0").splitlines()]
            info = SimpleNamespace(notes=(), duration_s=clock * max(end_s for _, _, end_s, _ in pieces))
            file = SimpleNamespace(path=path, fingerprint=fingerprint(path), info=info)
            if work := plan.admit(SimpleNamespace(source=source, file=file, stamp=stamp_of(source))):
                by_number = {span.index: span for span in work.spans}
                for number in order(by_number):
                    writer.add(work.video, number, _look(pieces, by_number[number], clock))
                    writer.commit_if_due()
        yields = plan.finish()
    return SimpleNamespace(
        said="\n".join(said),
        failures=plan.failures,
        yields=yields,
        funnel=writer.manifest.funnel,
        dropped=writer.dropped,
    )


def _look(pieces, span, clock):
    walks, walkers = [], defaultdict(new_id)
    for person, first_s, last_s, lane in pieces:
        start_s, end_s = max(first_s, span.start_s), min(last_s, span.end_s)
        if start_s < end_s:
            pixels = np.zeros((2, 64, 8), np.uint8)
            pixels[0, 0, :2] = person, start_s
            times_s = np.arange(start_s, end_s, 0.1)
            boxes = np.array([[10 * t, 200 * lane, 10 * t + 60, 200 * lane + 160] for t in times_s])
            sequence = PackedSequence(SequenceInfo(walker=walkers[person]), pixels, None, None)
            edges = {"open_start": first_s < start_s, "open_end": last_s > end_s}
            walks.append(FoundWalk(sequence, Trajectory.of(clock * times_s, boxes, 1280, 720), None, **edges))
    dropped = DroppedSamples({f"rule {piece[0]}": {0: np.zeros(1)} for piece in pieces})
    return SpanResult(SpanRecord({"sequences": {"kept": len(walks)}}), walks, dropped=dropped)


def killed(action, step):
    """Run `action` in a child that gets SIGKILL just before its Nth change to a file. False if it finished first."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    changes = itertools.count()

    def watch(event, arguments):
        if event in ("os.rename", "os.remove", "os.rmdir"):
            is_change = os.path.lexists(arguments[0])
        else:
            is_change = event == "open" and arguments[2] & os.O_WRONLY
        # Locking and Python's own caching leave the dataset as it was.
        if is_change and not re.search("lock$|__pycache__|/cache/", str(arguments[0])) and next(changes) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(watch)
        action()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
