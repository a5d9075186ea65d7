"""The folders of a download, whether they lie on disk or in archives, which may lie in other archives.

Archives are never unpacked by name. Their files are appended to one spool file. It has no name, so nothing of it
outlives the process, however that ends.
"""

import gzip
import lzma
import os
import re
import shutil
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

from gaitlu.pipeline.errors import GaitluError

MAX_FILE_BYTES = 2**30
MAX_ARCHIVE_DEPTH = 3
_ARCHIVE = re.compile(r"(.+?)\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)", re.IGNORECASE)
_OTHER_ARCHIVE = re.compile(r".+\.(rar|7z|z\d\d|(zip|7z)\.\d+)", re.IGNORECASE)
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError)
_RECORD = struct.Struct("<II")  # the lengths of the name and of the content that follow it

Problem = tuple[str, str]  # a path below the source, and what is wrong with it
Reader = Callable[[], bytes]  # gives a file's content, or raises OSError


@dataclass(slots=True)
class Folder:
    path: str  # below the source, with `/`; an archive counts as a folder of its name
    location: str | None = None  # on disk. None in an archive, which has the other fields.
    # Where unpacking would put it, the likeliest first: only some tools make a folder of the archive's name.
    unpacked: tuple[str, ...] = ()
    runs: list[list[int]] = field(default_factory=list)  # [start, end] of its records in the spool
    records: bytes = b""  # those records, once `Tree.loaded` has read them

    def files(self, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Reader]]:
        """The name of each wanted file, and a way to read it."""
        if self.location is not None:
            with os.scandir(self.location) as entries:
                files = [entry for entry in entries if _visible(entry.name) and wanted(entry.name)]
            yield from ((entry.name, partial(_content, entry)) for entry in files)
        position, records = 0, memoryview(self.records)
        while position < len(records):
            name_bytes, size = _RECORD.unpack_from(records, position)
            start = position + _RECORD.size + name_bytes
            name, position = os.fsdecode(records[start - name_bytes : start].tobytes()), start + size
            if wanted(name):
                yield name, records[start:position].tobytes


@dataclass
class Tree:
    """Lists a source. Of the files in archives, only those that are `wanted`, and not unpacked already, are spooled."""

    spool: IO[bytes]
    wanted: Callable[[str], bool]
    excluded: Callable[[str], bool]  # paths of folders and archives that are not entered
    advance: Callable[[int], object]  # called with the number of files seen
    problems: list[Problem] = field(default_factory=list)
    unopened: list[str] = field(default_factory=list)  # archives that need another tool, and lie beside folders
    examples: list[str] = field(default_factory=list)  # a file from each of the first folders, wanted or not
    _root: Path | None = None  # the source, if it is a folder

    def folders(self, source: Path) -> Iterator[tuple[Folder, list[str]]]:
        """Each folder that has files, with their names. A folder may come again if an archive scatters its files."""
        if source.is_dir():
            self._root = source
            yield from self._on_disk(str(source), "", set())
        elif _ARCHIVE.fullmatch(source.name) or _OTHER_ARCHIVE.fullmatch(source.name):
            yield from self._archive_on_disk(str(source), source.name)
        else:
            raise GaitluError(f"{source} is neither a folder nor a zip or tar archive")

    def loaded(self, folder: Folder) -> Folder:
        """A copy that holds its spooled files, and so can be read in any process."""
        records = []
        for start, end in folder.runs:
            self.spool.seek(start)
            records.append(self.spool.read(end - start))
        self.spool.seek(0, os.SEEK_END)
        return replace(folder, records=b"".join(records))

    def _on_disk(self, location: str, path: str, above: set[tuple[int, int]]) -> Iterator[tuple[Folder, list[str]]]:
        try:
            status = os.stat(location)  # noqa: PTH116 (a million folders: pathlib would double the time)
            with os.scandir(location) as listing:
                entries = [(entry.name, entry.is_dir()) for entry in listing if _visible(entry.name)]
        except OSError as error:
            self.problems.append((path, f"cannot be listed: {error.strerror}"))
            return
        if (here := (status.st_dev, status.st_ino)) in above:
            return  # a symbolic link that loops back to a parent folder
        if names := [name for name, is_folder in entries if not is_folder]:
            self._saw(path, names[0], len(names))
            yield Folder(path, location), names
        folders = sorted(name for name, is_folder in entries if is_folder)
        for name in (name for name in folders if not self.excluded(_joined(path, name))):
            yield from self._on_disk(f"{location}/{name}", _joined(path, name), above | {here})
        for name in sorted(name for name in names if _ARCHIVE.fullmatch(name) or _OTHER_ARCHIVE.fullmatch(name)):
            # An archive that we cannot open is no failure if folders lie beside it: they probably came from it.
            if not self.excluded(_joined(path, name.partition(".")[0])):
                yield from self._archive_on_disk(f"{location}/{name}", _joined(path, name), bool(folders))

    def _archive_on_disk(self, location: str, path: str, optional: bool = False) -> Iterator[tuple[Folder, list[str]]]:
        try:
            file = Path(location).open("rb")  # noqa: SIM115 (errors after opening are not caught here)
        except OSError as error:
            self.problems.append((path, f"cannot be read: {error.strerror}"))
            return
        with file:
            yield from self._archive(file, path, (path.rpartition("/")[0],), 1, optional)

    def _archive(
        self, file: IO[bytes], path: str, places: tuple[str, ...], depth: int, optional: bool = False
    ) -> Iterator[tuple[Folder, list[str]]]:
        """`places` are the paths that the archive's own folder may have once those around it are unpacked."""
        folder: Folder | None = None
        names: list[str] = []
        copies: list[Path] = []
        try:
            if not (match := _ARCHIVE.fullmatch(path)):
                raise NotImplementedError("it is a rar, 7z or multi-part archive")
            if depth > MAX_ARCHIVE_DEPTH:
                raise NotImplementedError(f"it lies more than {MAX_ARCHIVE_DEPTH} archives deep")
            for member, size, opened in (_zip_files if match[2].lower() == "zip" else _tar_files)(file):
                *steps, name = (step for step in member.replace("\\", "/").split("/") if step not in ("", "."))
                parent = "/".join([match[1], *steps])
                if not all(map(_visible, (*steps, name))) or self.excluded(parent):
                    continue
                if folder is None or parent != folder.path:
                    if folder:
                        yield folder, names
                    folder, names = Folder(parent, None, _unpacked(places, match[1].rpartition("/")[2], steps)), []
                    on_disk = (self._root / place for place in folder.unpacked if self._root)
                    copies = [copy for copy in on_disk if os.path.isdir(copy)]  # noqa: PTH112 (never raises)
                    self._saw(parent, name, 0)
                self.advance(1)
                if any(_size(copy / name) == size for copy in copies):
                    continue  # it is read where it lies on disk
                if _ARCHIVE.fullmatch(name):
                    if not self.excluded(f"{parent}/{name.partition('.')[0]}"):
                        with tempfile.TemporaryFile() as inner:
                            shutil.copyfileobj(opened(), inner)
                            inner.seek(0)
                            yield from self._archive(inner, f"{parent}/{name}", folder.unpacked, depth + 1)
                elif self.wanted(name) and self._spooled(folder, name, size, opened):
                    names.append(name)
        except NotImplementedError as error:
            if optional:
                self.unopened.append(path)
            else:
                self.problems.append((path, f"{error}; unpack it first, for example with `7z x`"))
        except _DAMAGED as error:
            self.problems.append((path, f"the archive is damaged or cut short: {error}"))
        if folder:
            yield folder, names

    def _spooled(self, folder: Folder, name: str, size: int, opened: Callable[[], IO[bytes]]) -> bool:
        try:
            if size > MAX_FILE_BYTES:
                raise zipfile.BadZipFile(f"it is over {MAX_FILE_BYTES >> 30} GB")
            content = opened().read()
        except zipfile.BadZipFile as error:  # unlike a tar, a zip can be read past a bad file
            self.problems.append((f"{folder.path}/{name}", f"cannot be read: {error}"))
            return False
        start, encoded = self.spool.tell(), os.fsencode(name)
        if not folder.runs or folder.runs[-1][1] != start:
            folder.runs.append([start, start])
        folder.runs[-1][1] += self.spool.write(_RECORD.pack(len(encoded), len(content)) + encoded + content)
        return True

    def _saw(self, path: str, name: str, files: int) -> None:
        if len(self.examples) < 50:
            self.examples.append(_joined(path, name))
        self.advance(files)


_Files = Iterator[tuple[str, int, Callable[[], IO[bytes]]]]  # path, size, and a way to open it


def _zip_files(file: IO[bytes]) -> _Files:
    if any(Path(str(file.name)).with_suffix(suffix).exists() for suffix in (".z01", ".Z01")):
        raise NotImplementedError("it is a multi-part archive")
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            if entry.flag_bits & 1:
                raise NotImplementedError("it has a password")
            if not entry.is_dir():
                yield entry.filename, entry.file_size, lambda entry=entry: archive.open(entry)  # type: ignore[misc]


def _tar_files(file: IO[bytes]) -> _Files:
    with tarfile.open(fileobj=file) as archive:
        while entry := archive.next():
            if entry.isfile() or entry.islnk():  # tar stores a repeated file as a link to its first copy
                yield entry.name, entry.size, lambda entry=entry: _tar_content(archive, entry)  # type: ignore[misc]


def _tar_content(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    try:
        if content := archive.extractfile(entry):
            return content
    except KeyError:
        pass
    raise tarfile.TarError(f"{entry.name} links to no file")


def _unpacked(places: tuple[str, ...], stem: str, steps: list[str]) -> tuple[str, ...]:
    """An archive `001.zip` may hold `001/nm-01` or `nm-01`, and `part1.zip` may hold `001/nm-01`."""
    within, beside = [stem, *steps], steps
    order = (beside, within) if steps[:1] == [stem] else (within, beside)
    return tuple("/".join(filter(None, [place, *below])) for below in order for place in places)


def _size(file: Path) -> int | None:
    try:
        return file.stat().st_size
    except OSError:
        return None


def _content(entry: os.DirEntry[str]) -> bytes:
    if not entry.is_file():
        raise OSError("it is not a file")
    with open(entry.path, "rb", buffering=0) as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise OSError(f"it is over {MAX_FILE_BYTES >> 30} GB")
        return file.readall()


def _visible(name: str) -> bool:
    """macOS adds `._*` files and `__MACOSX` folders that mimic the real ones."""
    return not name.startswith(".") and name != "__MACOSX"


def _joined(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
