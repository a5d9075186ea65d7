"""Where videos come from: reading lists, expanding folders and playlists, and fetching."""

from gaitlu.sources.expansion import expand
from gaitlu.sources.fetching import fetch, fingerprint, stamp_of
from gaitlu.sources.hosts import HostLimit
from gaitlu.sources.links import redact
from gaitlu.sources.lists import read_sources
from gaitlu.sources.source import Listing, Source, parse_source
from gaitlu.sources.transfer import FetchSettings

__all__ = [
    "FetchSettings",
    "HostLimit",
    "Listing",
    "Source",
    "expand",
    "fetch",
    "fingerprint",
    "parse_source",
    "read_sources",
    "redact",
    "stamp_of",
]
