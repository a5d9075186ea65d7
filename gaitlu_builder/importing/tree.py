"""The folders of a download, whether they lie on disk or in archives, which may lie in other archives.

Archives are never unpacked by name. Their files are appended to one spool file, which any process can read.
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
from dataclasses import dataclass, field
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


@dataclass(slots=True)
class Folder:
    path: str  # below the source, with `/`; an archive counts as a folder of its name
    file: str  # the folder itself on disk, or the spool
    runs: list[list[int]] | None = None  # [start, end] of its records in the spool

    def read(self, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes | OSError]]:
        """The name and the content of each wanted file, or why it cannot be read."""
        if self.runs is None:
            with os.scandir(self.file) as entries:
                files = [entry for entry in entries if _visible(entry.name) and wanted(entry.name)]
            yield from ((entry.name, _content(entry)) for entry in files)
            return
        with Path(self.file).open("rb") as spool:
            for start, end in self.runs:
                spool.seek(start)
                while spool.tell() < end:
                    name_bytes, size = _RECORD.unpack(spool.read(_RECORD.size))
                    name, content = os.fsdecode(spool.read(name_bytes)), spool.read(size)
                    if wanted(name):
                        yield name, content


@dataclass
class Tree:
    """Lists a source. Of the files in archives, only those that are `wanted` are spooled."""

    spool: IO[bytes]
    wanted: Callable[[str], bool]
    advance: Callable[[int], object]  # called with the number of files seen
    problems: list[Problem] = field(default_factory=list)
    unopened: list[str] = field(default_factory=list)  # archives that need another tool, and lie beside folders
    examples: list[str] = field(default_factory=list)  # a file from each of the first folders, wanted or not

    def folders(self, source: Path) -> Iterator[tuple[Folder, list[str]]]:
        """Each folder that has files, with their names. A folder may come again if an archive scatters its files."""
        if source.is_dir():
            yield from self._on_disk(str(source), "", set())
        elif _ARCHIVE.fullmatch(source.name) or _OTHER_ARCHIVE.fullmatch(source.name):
            yield from self._archive_on_disk(str(source), source.name)
        else:
            raise GaitluError(f"{source} is neither a folder nor a zip or tar archive")
        self.spool.flush()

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
        for name in folders:
            yield from self._on_disk(f"{location}/{name}", _joined(path, name), above | {here})
        for name in sorted(name for name in names if not self.wanted(name)):
            # An archive that we cannot open is no failure if folders lie beside it: they probably came from it.
            if _ARCHIVE.fullmatch(name) or _OTHER_ARCHIVE.fullmatch(name):
                yield from self._archive_on_disk(f"{location}/{name}", _joined(path, name), bool(folders))

    def _archive_on_disk(self, location: str, path: str, optional: bool = False) -> Iterator[tuple[Folder, list[str]]]:
        try:
            file = Path(location).open("rb")  # noqa: SIM115 (errors after opening are not caught here)
        except OSError as error:
            self.problems.append((path, f"cannot be read: {error.strerror}"))
            return
        with file:
            yield from self._archive(file, path, 1, optional)

    def _archive(
        self, file: IO[bytes], path: str, depth: int, optional: bool = False
    ) -> Iterator[tuple[Folder, list[str]]]:
        folder, names = Folder("", self.spool.name, []), list[str]()
        try:
            if not (match := _ARCHIVE.fullmatch(path)):
                raise NotImplementedError("it is a rar, 7z or multi-part archive")
            if depth > MAX_ARCHIVE_DEPTH:
                raise NotImplementedError(f"it lies more than {MAX_ARCHIVE_DEPTH} archives deep")
            for member, size, opened in (_zip_files if match[2].lower() == "zip" else _tar_files)(file):
                *steps, name = (step for step in member.replace("\\", "/").split("/") if step not in ("", "."))
                if not all(map(_visible, (*steps, name))):
                    continue
                parent = "/".join([match[1], *steps])
                if parent != folder.path:
                    if names:
                        yield folder, names
                    folder, names = Folder(parent, self.spool.name, []), []
                    self._saw(parent, name, 0)
                self.advance(1)
                if _ARCHIVE.fullmatch(name):
                    with tempfile.TemporaryFile(dir=Path(self.spool.name).parent) as inner:
                        shutil.copyfileobj(opened(), inner)
                        inner.seek(0)
                        yield from self._archive(inner, f"{parent}/{name}", depth + 1)
                elif self.wanted(name) and self._spooled(folder, name, size, opened):
                    names.append(name)
        except NotImplementedError as error:
            if optional:
                self.unopened.append(path)
            else:
                self.problems.append((path, f"{error}; unpack it first, for example with `7z x`"))
        except _DAMAGED as error:
            self.problems.append((path, f"the archive is damaged or cut short: {error}"))
        if names:
            yield folder, names

    def _spooled(self, folder: Folder, name: str, size: int, opened: Callable[[], IO[bytes]]) -> bool:
        try:
            if size > MAX_FILE_BYTES:
                raise zipfile.BadZipFile(f"it is over {MAX_FILE_BYTES >> 30} GB")
            content = opened().read()
        except zipfile.BadZipFile as error:  # unlike a tar, a zip can be read past a bad file
            self.problems.append((f"{folder.path}/{name}", f"cannot be read: {error}"))
            return False
        assert folder.runs is not None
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


def _content(entry: os.DirEntry[str]) -> bytes | OSError:
    try:
        if not entry.is_file():
            return OSError("it is not a file")
        with open(entry.path, "rb", buffering=0) as file:  # noqa: PTH123
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                return OSError(f"it is over {MAX_FILE_BYTES >> 30} GB")
            return file.readall()
    except OSError as error:
        return OSError(error.strerror)


def _visible(name: str) -> bool:
    """macOS adds `._*` files and `__MACOSX` folders that mimic the real ones."""
    return not name.startswith(".") and name != "__MACOSX"


def _joined(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
