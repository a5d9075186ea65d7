"""Recognising a file that has grown since it was hashed, as one does that was built while still being copied."""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

from gaitlu.pipeline.video.images import frame_files
from gaitlu.sources import fingerprint as fingerprint_of

_HEAD_BYTES = 4096
_CHUNK_BYTES = 2**20


class Prefix(NamedTuple):
    """A file, as the beginning of a longer one."""

    fingerprint: str
    head: str  # the hash of its first bytes, by which to look it up
    size: int  # without the zeros that a copier may have put in place of the rest
    body: str  # the hash of those `size` bytes


def prefix_of(path: Path, fingerprint: str) -> Prefix:
    """A folder of frames counts as the text of its frames' hashes, which is what its fingerprint is made from."""
    if path.is_dir():
        frames = frame_files(path)
        head = fingerprint_of(frames[0])
        return Prefix(fingerprint, head, len(head) * len(frames), fingerprint)
    with path.open("rb") as file:
        head, whole = hashlib.sha256(file.read(_HEAD_BYTES)).hexdigest(), path.stat().st_size
        size = _size_without_zeros(file, whole)
        if size < _HEAD_BYTES or whole - size < _HEAD_BYTES:  # a few zeros are the format's own
            return Prefix(fingerprint, head, whole, fingerprint)
        return Prefix(fingerprint, head, size, _hashes(file, [size])[size])


def begins_with(path: Path, own: Prefix, candidates: Iterable[Prefix]) -> list[str]:
    """The fingerprints of those shorter files that this one begins with, the longest first. It is read at most once."""
    shorter = sorted((other for other in candidates if other.size < own.size), key=lambda other: -other.size)
    if not shorter:
        return []
    frames = "".join(map(fingerprint_of, frame_files(path))) if path.is_dir() else ""
    with io.BytesIO(frames.encode()) if frames else path.open("rb") as file:
        hashes = _hashes(file, [other.size for other in shorter])
    return [other.fingerprint for other in shorter if hashes[other.size] == other.body]


def _hashes(file: IO[bytes], sizes: Iterable[int]) -> dict[int, str]:
    file.seek(0)
    running, hashes = hashlib.sha256(), {}
    for size in sorted(sizes):
        while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
            running.update(chunk)
        hashes[size] = running.hexdigest()
    return hashes


def _size_without_zeros(file: IO[bytes], size: int) -> int:
    while size:
        start = file.seek(max(0, size - _CHUNK_BYTES))
        if kept := len(file.read(size - start).rstrip(b"\0")):
            return start + kept
        size = start
    return 0
