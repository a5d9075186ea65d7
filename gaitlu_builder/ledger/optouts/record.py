"""One opt-out. It holds hashes, random ids and numbers, and never a name."""

import datetime
import secrets
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from gaitlu.ledger.lock import digest
from gaitlu.ledger.prefixes import Prefix
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.sources import Source

ID_DIGITS = 12
Hash = Annotated[str, Field(pattern="^[0-9a-f]{1,64}$")]


class Track(BaseModel):
    """A trajectory, with the file that it was seen in and that file's duration by the same clock."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    points: str = Field(pattern="^([0-9a-f]{40})+$")  # `Trajectory.to_bytes`, in hexadecimal
    fingerprint: Hash | None = None
    duration_s: float | None = Field(default=None, gt=0)

    def shows(self, trajectory: Trajectory, fingerprint: str, duration_s: float | None) -> bool:
        """A video that is read at another frame rate (`video.fps`) has all its times stretched."""
        own = Trajectory.from_bytes(bytes.fromhex(self.points))
        if fingerprint == self.fingerprint and duration_s and self.duration_s and duration_s != self.duration_s:
            return trajectory.follows(own) or trajectory.follows(own.stretched(duration_s / self.duration_s))
        return trajectory.follows(own)


class OptOut(BaseModel):
    """A whole video, or one walker in it. The sets are the ways to recognise it, and any may be empty."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: Hash = Field(default_factory=lambda: secrets.token_hex(ID_DIGITS // 2))
    kind: Literal["video", "walker"]
    date: datetime.date = Field(default_factory=datetime.date.today)
    # The video, by its bytes and by hashes of its sources' keys.
    fingerprints: frozenset[Hash] = frozenset()
    prefixes: frozenset[Prefix] = frozenset()
    links: frozenset[Hash] = frozenset()
    paths: frozenset[Hash] = frozenset()
    former_keys: frozenset[Hash] = frozenset()  # as release 0.1.0 made them, which took more links for one
    folders: frozenset[Hash] = frozenset()  # what `forget` was given. It bars nothing, but `lift` takes it.
    # Its sequences.
    sequences: frozenset[str] = frozenset()
    tracks: frozenset[Track] = frozenset()
    silhouettes: frozenset[Hash] = frozenset()  # these outlast a remux of the video, and a seal's new ids

    def joined(self, other: "OptOut") -> Self:
        """This opt-out, also recognised in every way that the other is."""
        sets = {name: value | getattr(other, name) for name, value in self if isinstance(value, frozenset)}
        return self.model_copy(update=sets)

    def names(self, source: Source) -> bool:
        """Whether the source is the video's link, or a path that it had."""
        return bool(
            any(digest(source.key) in keys for keys in (self.links, self.paths, self.former_keys))
            or (source.former_key and digest(source.former_key) in self.former_keys)
        )


def of_source(source: Source) -> OptOut:
    keys = frozenset([digest(source.key)])
    return OptOut(kind="video", paths=keys) if source.kind == "file" else OptOut(kind="video", links=keys)
