"""One input of a build: a file, a link, or something that stands for several videos."""

import hashlib
import os
import re
import sys
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.request import url2pathname

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.index import LABELS
from gaitlu.sources import extractors
from gaitlu.sources.links import HIDDEN, Link, is_link, redact_mistyped

Kind = Literal["file", "http", "storage", "site"]
YOUTUBE = "youtube.com"
_SEARCH = re.compile(r"(?P<site>[a-z]+search(date)?)(\d+|all)?:.+", re.DOTALL)
_BARE_ADDRESS = re.compile(r"(www\.[\w.-]+|(m\.)?youtube\.com|youtu\.be|vimeo\.com)/", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    kind: Kind
    location: str = field(repr=False)  # may hold credentials: never print or store it
    name: str  # safe to print and to store
    key: str  # the same for every spelling of this source
    subject: str | None = None
    condition: str | None = None
    view: str | None = None
    origin: str = field(default="", compare=False)  # where it was listed: "urls.txt, line 3"
    embedded: bool = False  # `location` is a page or playlist, and the video is its entry with this key
    former_key: str | None = field(default=None, compare=False)  # in a ledger of gaitlu 0.1.0, if that is another
    has_label_columns: bool = field(default=False, compare=False)  # so blank labels erase earlier ones
    listed_path: str | None = field(default=None, compare=False)  # in its folder, with links not resolved

    def __str__(self) -> str:
        return f"{self.name} ({self.origin})" if HIDDEN in self.name and self.origin else self.name

    @property
    def host(self) -> str | None:
        """The host whose request limits apply. None for local files and object storage, which have none."""
        if self.kind in ("file", "storage"):
            return None
        if not is_link(self.location):
            site = self.location.partition("search")[0]
            return YOUTUBE if site == "yt" else f"{site}search"
        link = Link(self.location)
        return YOUTUBE if link.is_youtube else link.host.removeprefix("www.")

    @property
    def labels(self) -> dict[str, str | None]:
        return {label: getattr(self, label) for label in LABELS}

    def adopt(self, member: "Source") -> "Source":
        """A video of this folder or playlist, with its labels."""
        return replace(
            member,
            subject=self.subject,
            condition=self.condition,
            view=self.view,
            origin=self.origin,
            has_label_columns=self.has_label_columns,
        )


@dataclass
class Listing:
    sources: list[Source] = field(default_factory=list)
    failures: list[tuple[Source, str]] = field(default_factory=list)  # inputs that could not be listed, and why
    notes: list[str] = field(default_factory=list)


def make_key(identity: str) -> str:
    return hashlib.sha256(identity.encode(errors="surrogateescape")).hexdigest()[:32]


def parse_source(text: str, folder: Path = Path()) -> Source:
    """Classify a path, link or search without using the network. A relative path starts at `folder`."""
    if "\0" in text:
        raise SettingsError("A path or link cannot hold a NUL character")
    if text.lower().startswith("file://"):
        return file_source(find_path(url2pathname(text[len("file://") :].removeprefix("localhost")), folder))
    if is_link(text):
        return _link_source(text)
    path = find_path(text, folder)
    if os.path.lexists(path):
        return file_source(path)
    if _SEARCH.fullmatch(text):
        return Source("site", text, text, make_key(text))
    if _BARE_ADDRESS.match(text) and not os.path.lexists(folder / text.partition("/")[0]):
        return _link_source(f"https://{text}")
    missing = file_source(path)
    return missing if (name := redact_mistyped(text)) == text else replace(missing, name=name)


def file_source(path: Path) -> Source:
    location = os.path.realpath(path)
    name = os.fsencode(location).decode(errors="replace")  # a file's name need not be valid UTF-8
    return Source("file", location, name, make_key(f"file:{location}"))


def find_path(text: str, folder: Path) -> Path:
    """The path as typed or, if only that exists, as Windows or macOS would have spelled it."""
    slashed = text.replace("\\", "/")
    spellings = [text, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    if sys.getfilesystemencoding() == "ascii":  # under the C locale, names on disk are still UTF-8
        spellings = [os.fsdecode(spelling.encode(errors="surrogateescape")) for spelling in spellings]
    paths = [folder / os.path.expanduser(spelling) for spelling in dict.fromkeys(spellings)]  # noqa: PTH111 (never raises)
    return next(filter(os.path.lexists, paths), paths[0])


def link_keys(link: Link) -> tuple[str, str | None]:
    """A link's key and its former key."""
    identity, former = link.identity, link.former_identity
    return make_key(identity), None if former == identity else make_key(former)


def _link_source(text: str) -> Source:
    link = Link(text)
    kind: Kind = "storage" if not link.is_web else "http" if link.names_a_video else "site"
    if kind == "site" and (video_id := extractors.video_id(text)):
        return Source(kind, text, link.name, make_key(video_id))
    key, former_key = link_keys(link)
    return Source(kind, text, link.name, key, former_key=former_key)
