"""Holding a ledger to the opt-outs: its own, and those in the user's list.

A ledger keeps a copy of each opt-out that has touched it, so that the dataset is safe under another user too.
A forgotten video leaves the ledger. A forgotten walker's rows stay, marked, since labels and joins depend on them.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from gaitlu.ledger.database import Ledger, VideoRecord
from gaitlu.ledger.lock import digest
from gaitlu.ledger.optouts.record import OptOut, Track, of_source
from gaitlu.ledger.optouts.user_list import add_to_list, read_list
from gaitlu.ledger.prefixes import Prefix
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.sources import Source
from gaitlu.sources.expansion import blank_entries

_AMONG = "IN (SELECT value FROM json_each(?))"
_VIDEO_HASHES = ("fingerprints", "links", "paths", "former_keys", "folders")


class Bars:
    """Making one brings the ledger and the user's list into step. The caller saves the ledger, and then removes its
    `forgotten_ids` from the dataset."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._all: dict[str, OptOut] = {}
        self._ids_by_hash: defaultdict[str, set[str]] = defaultdict(set)
        self._held: set[str] = set()
        self._unlisted: dict[str, OptOut] = {}
        self._names_to_blank = False
        self.refresh()

    def refresh(self) -> None:
        listed = read_list()
        known = {opt_out.id: opt_out for opt_out in listed.opt_outs}
        self._all, self._held = {}, set()
        self._ids_by_hash.clear()
        for opt_out in listed.opt_outs:
            self._know(opt_out)
        for text in self._ledger.column("SELECT record FROM opt_outs"):
            own = OptOut.model_validate_json(text)
            if own.id in listed.lifted:
                self._lift(own)
                continue
            self._held.add(own.id)
            self._know(whole := known.get(own.id, own).joined(own))
            if whole != known.get(own.id):
                self._unlisted[own.id] = whole
        self._enforce(list(self._all.values()))

    # Forgetting

    def forget_video(self, videos: Collection[int], signs: OptOut) -> OptOut:
        """`signs` are further ways to recognise it, such as a name that the ledger has not met."""
        for video in videos:
            signs = signs.joined(self._describe(video))
        same = [each for each in self._having(signs.fingerprints or signs.links | signs.paths) if each.kind == "video"]
        opt_out = self._keep(same[0].joined(signs) if same else signs)
        for video in videos:
            self._ledger.drop_video(video)
        return opt_out

    def forget_walkers(self, sequence_ids: Collection[str]) -> None:
        for video, walker in self._walkers_with("id", sequence_ids):
            self.bar_walker(video, walker, OptOut(kind="walker"))

    def bar_walker(self, video: int, walker: str, opt_out: OptOut) -> None:
        """A video's opt-out covers a walker who is also in another file, but not the others in that file."""
        signs = self._describe(video, walker)
        if opt_out.kind == "video":
            signs = OptOut(kind="video", sequences=signs.sequences, silhouettes=signs.silhouettes)
        self._keep(opt_out.joined(signs))
        self._ledger.mark_forgotten(video, walker, opt_out.id)

    def publish(self) -> None:
        """Before the ledger is saved: write what is new to the user's list, and take names out of playlists."""
        if self._names_to_blank:
            self._ledger.playlists.edit(lambda entries: blank_entries(entries, self._bars_key))
            self._names_to_blank = False
        if self._unlisted:
            add_to_list(list(self._unlisted.values()))
            self._unlisted.clear()

    # Recognising

    def get(self, opt_out_id: str) -> OptOut:
        return self._all[opt_out_id]

    def naming(self, source: Source) -> list[OptOut]:
        """The opt-outs, of either kind, that know this source's link or path."""
        keys = map(digest, filter(None, (source.key, source.former_key)))
        return [opt_out for opt_out in self._having(keys) if opt_out.names(source)]

    def given_as(self, folder: Source) -> list[OptOut]:
        return [opt_out for opt_out in self._having([digest(folder.key)]) if digest(folder.key) in opt_out.folders]

    def of_content(self, fingerprints: Iterable[str]) -> list[OptOut]:
        return self._having(fingerprints)

    def prefixes(self, head: str) -> set[Prefix]:
        return {prefix for opt_out in self._having([head]) for prefix in opt_out.prefixes if prefix.head == head}

    def holds(self, opt_out: OptOut) -> bool:
        return opt_out.id in self._held

    def hold(self, opt_out: OptOut, source: Source) -> None:
        """Note that a video's opt-out has barred an input. A link is remembered, so that it is not downloaded again."""
        is_new_link = source.kind != "file" and not opt_out.names(source)
        self._names_to_blank = True
        if is_new_link or not self.holds(opt_out):
            self._keep(opt_out.joined(of_source(source)) if is_new_link else opt_out)

    def of_walk(self, video: int, trajectory: Trajectory, silhouettes: str) -> OptOut | None:
        """The opt-out that a new walk in this video falls under."""
        record = self._ledger.video(video)
        for opt_out in self._having([silhouettes, *self._ledger.hashes_of(video)]):
            if silhouettes in opt_out.silhouettes or _shows(opt_out, trajectory, record):
                return opt_out
        return None

    def tie(self, video: int, opt_outs: Iterable[OptOut]) -> None:
        """These walkers' opt-outs are for this video, though it may have grown or have a new link."""
        no_walks = dict.fromkeys(("sequences", "silhouettes"), frozenset[str]())
        for opt_out in opt_outs:
            self._keep(opt_out.joined(self._describe(video).model_copy(update=no_walks)))

    # Inside

    def _enforce(self, opt_outs: list[OptOut]) -> None:
        """Forget whatever the ledger holds that falls under these."""
        for opt_out in opt_outs:
            for video in self._videos_of(opt_out):
                if opt_out.kind == "video":
                    self._keep(self._all[opt_out.id].joined(self._describe(video)))
                    self._ledger.drop_video(video)
                else:
                    self._bar_walkers(self._walkers_on_tracks(video, opt_out), opt_out)
        # One pass over the ledger for all of them: these columns are matched across every video.
        for column, field in (("id", "sequences"), ("silhouettes", "silhouettes")):
            owners = {value: opt_out for opt_out in opt_outs for value in getattr(opt_out, field)}
            query = f"SELECT {column} FROM sequences WHERE {column} {_AMONG} AND NOT forgotten"
            for value in self._ledger.column(query, json.dumps(list(owners))) if owners else ():
                self._bar_walkers(self._walkers_with(column, [value]), owners[value])
        self.publish()

    def _bar_walkers(self, walkers: Iterable[tuple[int, str]], opt_out: OptOut) -> None:
        for video, walker in walkers:
            self.bar_walker(video, walker, self._all[opt_out.id])

    def _videos_of(self, opt_out: OptOut) -> set[int]:
        """A path counts only if the bytes are unknown, since another recording may have had the same name."""
        column, keys = self._ledger.column, opt_out.links | opt_out.former_keys
        videos = column(f"SELECT video FROM fingerprints WHERE fingerprint {_AMONG}", _listed(opt_out.fingerprints))
        videos += column(f"SELECT video FROM sources WHERE key {_AMONG} AND stamp IS NULL", _listed(keys))
        if not opt_out.fingerprints:
            videos += column(f"SELECT video FROM sources WHERE key {_AMONG}", _listed(opt_out.paths | keys))
        return set(videos)

    def _walkers_on_tracks(self, video: int, opt_out: OptOut) -> set[tuple[int, str]]:
        record = self._ledger.video(video)
        query = "SELECT coalesce(walker, id), trail FROM sequences WHERE video = ? AND NOT forgotten"
        rows = self._ledger.run(query, (video,)).fetchall()
        return {(video, walker) for walker, trail in rows if _shows(opt_out, Trajectory.from_bytes(trail), record)}

    def _walkers_with(self, column: str, values: Collection[str]) -> list[tuple[int, str]]:
        query = f"SELECT DISTINCT video, coalesce(walker, id) FROM sequences WHERE {column} {_AMONG} AND NOT forgotten"
        return self._ledger.run(query, (_listed(values),)).fetchall()

    def _describe(self, video: int, walker: str | None = None) -> OptOut:
        """All that the ledger knows of a video, or of one walker in it, as the sets of an opt-out."""
        run, sets = self._ledger.run, defaultdict[str, set[object]](set)
        for key, stamp, is_former in run("SELECT key, stamp, is_former FROM sources WHERE video = ?", (video,)):
            sets["paths" if stamp else "former_keys" if is_former else "links"].add(key)
        for row in run("SELECT fingerprint, head, size, body FROM fingerprints WHERE video = ?", (video,)):
            sets["fingerprints"].add(row[0])
            if row[1]:
                sets["prefixes"].add(Prefix(*row))
        wanted = "video = ?1 AND (?2 IS NULL OR coalesce(walker, id) = ?2)"
        query = f"SELECT id, silhouettes, trail FROM sequences WHERE {wanted} ORDER BY start_s"
        rows = run(query, (video, walker)).fetchall()
        sets["sequences"].update(name for name, _, _ in rows)
        sets["silhouettes"].update(silhouettes for _, silhouettes, _ in rows if silhouettes)
        if walker:
            # The pieces end to end make one more track, which covers the gaps that other rules might keep.
            trails, record = [trail for _, _, trail in rows], self._ledger.video(video)
            sets["tracks"].update(
                Track(points=trail.hex(), fingerprint=record.fingerprint, duration_s=record.duration_s or None)
                for trail in [*trails, b"".join(trails)]
            )
        return OptOut(kind="video").model_copy(update={name: frozenset(values) for name, values in sets.items()})

    def _keep(self, opt_out: OptOut) -> OptOut:
        opt_out = self._all.get(opt_out.id, opt_out).joined(opt_out)
        if opt_out != self._all.get(opt_out.id):
            self._unlisted[opt_out.id] = opt_out
        self._know(opt_out)
        self._held.add(opt_out.id)
        self._names_to_blank |= opt_out.kind == "video"
        self._ledger.keep_opt_out(opt_out.id, opt_out.kind, opt_out.model_dump_json())
        return opt_out

    def _know(self, opt_out: OptOut) -> None:
        self._all[opt_out.id] = opt_out
        hashes = [value for field in (*_VIDEO_HASHES, "silhouettes") for value in getattr(opt_out, field)]
        for value in [*hashes, *(prefix.head for prefix in opt_out.prefixes)]:
            self._ids_by_hash[value].add(opt_out.id)

    def _bars_key(self, key: str) -> bool:
        return any(opt_out.kind == "video" for opt_out in self._having([digest(key)]))

    def _having(self, hashes: Iterable[str]) -> list[OptOut]:
        return [self._all[name] for name in sorted({n for value in hashes for n in self._ids_by_hash.get(value, ())})]

    def _lift(self, opt_out: OptOut) -> None:
        """The spans that lost a walker to it are done again."""
        run = self._ledger.run
        for name, video, span in run(
            "SELECT id, video, span FROM sequences WHERE opt_out = ?", (opt_out.id,)
        ).fetchall():
            run("DELETE FROM spans WHERE video = ? AND number = ?", (video, span))
            self._ledger.discard_sequences("id = ?", name)
        run("DELETE FROM opt_outs WHERE id = ?", (opt_out.id,))


def _shows(opt_out: OptOut, trajectory: Trajectory, video: VideoRecord) -> bool:
    return any(track.shows(trajectory, video.fingerprint, video.duration_s) for track in opt_out.tracks)


def _listed(values: Iterable[str]) -> str:
    return json.dumps(list(values))
