"""Which video a fetched file is: a new one, one that the ledger knows, or one that has opted out."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from gaitlu.ledger.database import Ledger, VideoRecord, storable
from gaitlu.ledger.lock import digest
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.optouts.record import OptOut
from gaitlu.ledger.prefixes import Prefix, begins_with, prefix_of
from gaitlu.pipeline.errors import VideoError
from gaitlu.sources import Source, stamp_of
from gaitlu.sources.source import file_source


@dataclass(frozen=True)
class SeenFile:
    path: Path
    fingerprint: str
    stamp: str | None  # from before it was hashed
    duration_s: float
    spans: int


@dataclass(frozen=True)
class Content:
    fingerprint: str
    prefix: Prefix
    beginnings: list[str]  # the fingerprints of shorter files that it begins with

    @property
    def fingerprints(self) -> list[str]:
        return [self.fingerprint, *self.beginnings]


class OptedOutError(Exception):
    """An input that is left out. The message names the opt-out, and the ways to build the input all the same."""

    def __init__(self, opt_out: OptOut, by_path: bool) -> None:
        cause = "has opted out" if opt_out.kind == "video" else "showed someone who has opted out"
        lift = f"`gaitlu optouts lift {opt_out.id}` lifts the opt-out"
        if by_path:
            super().__init__(f"left out: a video of this name {cause}. If it is another recording, rename it. {lift}")
        else:
            super().__init__(f"left out: this video {cause}. {lift}")


def read_content(ledger: Ledger, bars: Bars, path: Path, fingerprint: str) -> Content:
    try:
        prefix = prefix_of(path, fingerprint)
        rows = ledger.run("SELECT fingerprint, head, size, body FROM fingerprints WHERE head = ?", (prefix.head,))
        candidates = {Prefix(*row) for row in rows} | bars.prefixes(prefix.head)
        return Content(fingerprint, prefix, begins_with(path, prefix, candidates))
    except OSError as error:
        raise VideoError(f"cannot read the file: {error.strerror}") from None


def bar_by_name(ledger: Ledger, bars: Bars, source: Source) -> OptedOutError | None:
    """Before a source is fetched. Under a forgotten path, new bytes may be the same footage encoded again."""
    for opt_out in bars.naming(source):
        if opt_out.kind == "video" and not ledger.find(source.key)[0]:
            bars.hold(opt_out, source)
            return OptedOutError(opt_out, source.kind == "file")
    return None


def admit(ledger: Ledger, bars: Bars, source: Source, file: SeenFile, busy: Collection[int] = ()) -> VideoRecord:
    """Record what a source holds, or raise VideoError or OptedOutError. `busy`: the videos that this run builds."""
    content = read_content(ledger, bars, file.path, file.fingerprint)
    if stamp_of(source) != file.stamp:
        raise VideoError("it is still being written. Build again when it is complete")
    opt_outs = bars.of_content(content.fingerprints)
    for opt_out in opt_outs:
        if opt_out.kind == "video":
            bars.hold(opt_out, source)
            if parts := {video for video in map(ledger.video_with, content.beginnings) if video and video not in busy}:
                bars.forget_video(parts, opt_out)  # built while a copy of it was still arriving
            raise OptedOutError(opt_out, by_path=False)
    unfinished = _unfinished_copies(ledger, content, busy)
    video = _known_video(ledger, source, content, unfinished)
    named = [opt_out for opt_out in bars.naming(source) if opt_out not in opt_outs]
    if named and source.kind == "file" and ledger.video_with(content.fingerprint) is None:
        raise OptedOutError(named[0], by_path=True)

    if video is None:
        video = ledger.add_video()
    elif ledger.video_with(content.fingerprint) is None:
        _begin_again(ledger, video, content)
    if not ledger.video(video).spans_done:
        ledger.run(
            "UPDATE videos SET span_count = ?, duration_s = ? WHERE id = ?", (file.spans, file.duration_s, video)
        )
    ledger.run(
        "INSERT OR IGNORE INTO fingerprints (fingerprint, head, size, body, video) VALUES (?, ?, ?, ?, ?)",
        (*content.prefix, video),
    )
    _bind(ledger, source, file.stamp, video, busy)
    for part in filter(ledger.has_video, set(unfinished) - {video}):  # the whole was known from another file
        ledger.drop_video(part)
    bars.tie(video, opt_outs if source.kind == "file" else opt_outs + named)
    return ledger.video(video)


def _known_video(ledger: Ledger, source: Source, content: Content, unfinished: list[int]) -> int | None:
    if ledger.value("SELECT is_partial FROM fingerprints WHERE fingerprint = ?", content.fingerprint):
        raise VideoError("it is only the first part of a video that has been seen whole")
    video = ledger.video_with(content.fingerprint) or next(iter(unfinished), None)
    by_key = ledger.find(source.key)[0]
    if by_key is None or by_key.id in (video, *unfinished):
        return video
    if source.kind != "file" and video is None:
        return by_key.id  # a site may serve another encoding of one video
    if ledger.walks(by_key.id):  # it may now show someone else, who would take the other's label and opt-out
        advice = ". Rename it to add it as a new video" if source.kind == "file" else ""
        raise VideoError(f"it has changed since its sequences were built{advice}")
    return video


def _unfinished_copies(ledger: Ledger, content: Content, busy: Collection[int]) -> list[int]:
    """The videos that were built from the beginning of this file, the longest first."""
    shorter = map(ledger.video_with, content.beginnings)
    return [video for video in shorter if video and video not in busy and not _is_on_disk(ledger, video)]


def _is_on_disk(ledger: Ledger, video: int) -> bool:
    """A file that is still there as it was is a video of its own, even if a longer one begins with it."""
    rows = ledger.run("SELECT name, stamp FROM sources WHERE video = ? AND stamp NOT NULL", (video,))
    return any(stamp_of(file_source(Path(name))) == stamp for name, stamp in rows)


def _begin_again(ledger: Ledger, video: int, content: Content) -> None:
    """A known video has new bytes. If it has grown, its sequences go too, since the last of them were cut short."""
    ledger.run("DELETE FROM spans WHERE video = ?", (video,))
    for fingerprint in content.beginnings:
        if ledger.video_with(fingerprint) == video:
            ledger.run("UPDATE fingerprints SET is_partial = 1 WHERE fingerprint = ?", (fingerprint,))
            ledger.discard_sequences("video = ?", video)


def _bind(ledger: Ledger, source: Source, stamp: str | None, video: int, busy: Collection[int]) -> None:
    before = ledger.find(source.key)[0]
    listed_path = source.listed_path and storable(source.listed_path)
    ledger.run(
        "INSERT INTO sources (key, video, name, stamp, listed_path, is_former) VALUES (?1, ?2, ?3, ?4, ?5, 0) "
        "ON CONFLICT DO UPDATE SET video = ?2, stamp = ?4, listed_path = coalesce(?5, listed_path)",
        (digest(source.key), video, storable(source.name), stamp, listed_path),
    )
    ledger.changed_videos.add(video)
    if before and before.id not in busy and not ledger.names_of_video(before.id):
        ledger.drop_video(before.id)  # it gave no sequence, and nothing leads to it now
