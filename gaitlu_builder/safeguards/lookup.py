"""Which videos `forget --source` means. The ledger answers first, since the files may have gone or changed."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gaitlu.ledger.admission import Content, read_content
from gaitlu.ledger.database import Ledger, storable
from gaitlu.ledger.lock import digest
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.optouts.record import OptOut, of_source
from gaitlu.pipeline.errors import GaitluError, VideoError
from gaitlu.pipeline.video.images import frame_files
from gaitlu.sources import FetchSettings, Source, fingerprint, stamp_of
from gaitlu.sources.expansion import kept_videos
from gaitlu.sources.folders import folder_videos
from gaitlu.sources.links import HIDDEN
from gaitlu.wording import counted

Found = tuple[set[int], OptOut]  # one video: its entries in the ledger, if any, and further ways to recognise it


def look_up(ledger: Ledger, bars: Bars, source: Source, unbuilt: bool, note: Callable[[str], None]) -> list[Found]:
    """No video site is asked."""
    members = members_of(source, ledger.playlists.get(source.key))
    is_group = members != [source]  # then all that it holds is meant, built or not
    found = [each for member in members if (each := _one_video(ledger, bars, member, unbuilt or is_group, note))]
    recorded = _recorded_within(ledger, source)
    seen = {video for videos, _ in found for video in videos}
    found += [({video}, OptOut(kind="video")) for video in sorted(recorded - seen)]
    is_known = seen or recorded or bars.given_as(source) or any(map(bars.naming, members))
    if not (unbuilt or is_known or any(bars.of_content(signs.fingerprints) for _, signs in found)):
        raise GaitluError(
            f"No build of this dataset has read {source.name}. Nothing was removed. "
            "Check the spelling, or add --unbuilt to keep it out of later builds."
        )
    if is_group:
        _note_those_left_behind(ledger, seen - recorded, seen | recorded, source, note)
    elif recorded - seen or (bars.given_as(source) and not seen):
        found = [each for each in found if each[0]]  # a folder that has gone, and not a video of that name
    else:
        return found
    given = OptOut(kind="video", folders=frozenset([digest(source.key)]))
    return [(videos, signs.joined(given)) for videos, signs in found]


def members_of(source: Source, playlist: str | None = None) -> list[Source]:
    if playlist is not None:
        return kept_videos(source, playlist)
    with suppress(VideoError):
        return folder_videos(source, FetchSettings())
    return [source]


def local_fingerprint(source: Source) -> str | None:
    """None for a link, and for a file or a folder of frames that has gone."""
    path = Path(source.location)
    with suppress(OSError, VideoError):
        if source.kind == "file" and (path.is_file() or (path.is_dir() and frame_files(path))):
            return fingerprint(path)
    return None


def _one_video(ledger: Ledger, bars: Bars, source: Source, unbuilt: bool, note: Callable[[str], None]) -> Found | None:
    record, stamp = ledger.find(source.key)
    by_name, signs = {record.id} if record else _by_former_key(ledger, source), of_source(source)
    if not (by_name or unbuilt):
        by_name = _by_shown_name(ledger, source)
    if (record and stamp_of(source) == stamp) or not (content := _content_of(ledger, bars, source)):
        return by_name, signs
    by_content = set(filter(None, map(ledger.video_with, content.fingerprints)))
    earlier = [each for each in bars.naming(source) if each.kind == "video" and bars.holds(each) and each.sequences]
    had_sequences = bool(ledger.walks(record.id)) if record else bool(earlier)
    is_same = by_name & by_content or any(each.fingerprints.intersection(content.fingerprints) for each in earlier)
    if had_sequences and not is_same and (by_content or not unbuilt):
        # The file has been replaced. The opt-out is for whom this name was built from, and not for the newcomer.
        names = [name for video in by_content for name in ledger.names_of_video(video)]
        way = f"built from {names[0]}. Name that to forget it too" if names else "never built. --unbuilt bars it too"
        note(f"{source} now holds another video, which was {way}.")
        return (by_name, signs) if by_name else None
    own = {"fingerprints": frozenset([content.fingerprint]), "prefixes": frozenset([content.prefix])}
    return by_content | by_name, signs.model_copy(update=own)


def _by_former_key(ledger: Ledger, source: Source) -> set[int]:
    query = "SELECT video FROM sources WHERE key = ? AND is_former"
    return set(ledger.column(query, digest(source.former_key))) if source.former_key else set()


def _by_shown_name(ledger: Ledger, source: Source) -> set[int]:
    """A link as gaitlu prints it, or without its hidden values: the user may never have seen a playlist's tokens."""
    if source.kind == "file" or source.location != source.name:
        return set()
    hidden_values = re.compile(rf"([?&]([^&=]*=)?{re.escape(HIDDEN)})*")
    rows = ledger.run("SELECT video, name FROM sources WHERE instr(name, ?) = 1", (source.name,))
    videos = {video for video, name in rows if hidden_values.fullmatch(name.removeprefix(source.name))}
    if len(videos) > 1:
        raise GaitluError(f"{source.name} fits {len(videos)} videos. Nothing was removed. Give the whole link.")
    return videos


def _content_of(ledger: Ledger, bars: Bars, source: Source) -> Content | None:
    own = local_fingerprint(source)
    return read_content(ledger, bars, Path(source.location), own) if own else None


def _recorded_within(ledger: Ledger, source: Source) -> set[int]:
    """The videos that were built from a path or from below it, also where it lay before it was moved."""
    if source.kind not in ("file", "storage"):
        return set()
    names = [source.name, *_former_places(ledger, source)]
    query = "SELECT video FROM sources WHERE instr(name || '/', ?1) = 1 OR instr(listed_path || '/', ?1) = 1"
    return {video for name in names for video in ledger.column(query, f"{name.rstrip('/')}/")}


def _former_places(ledger: Ledger, source: Source) -> list[str]:
    """Where a path lay if it was moved together with the dataset. A place that still exists is something else."""
    here = ledger.dataset.path
    if here is None or source.kind != "file":
        return []
    homes = {Path(location).parent for location in ledger.column("SELECT location FROM places")} - {here.parent}
    relative = os.path.relpath(source.location, here.parent)
    return [storable(place) for home in homes if not os.path.lexists(place := os.path.normpath(home / relative))]


def _note_those_left_behind(
    ledger: Ledger, moved: set[int], forgotten: set[int], folder: Source, note: Callable[[str], None]
) -> None:
    """Videos that were built from another folder: it may have been this one under an older name."""
    query = "SELECT name FROM sources WHERE video = ? AND stamp NOT NULL"
    for parent in sorted({Path(name).parent for video in moved for name in ledger.column(query, video)}):
        others = set(ledger.column("SELECT video FROM sources WHERE instr(name, ?) = 1", f"{parent}/")) - forgotten
        if others and not parent.exists():
            note(
                f"Videos in {folder} were built from {parent}, which gave {counted(len(others), 'other video')}. "
                "Name that folder to forget them too."
            )
