"""Reading the inputs of a build: arguments, a list with a video a line, or a table with labels."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.index import LABELS
from gaitlu.sources.links import VIDEO_SUFFIXES, is_link
from gaitlu.sources.source import Listing, Source, find_path, parse_source

MAX_LIST_BYTES = 256 * 2**20
_HEADER_LINES = 50  # how far down the header may be
_DELIMITERS = ",;\t|"
# A heading, in lower case without spaces or punctuation. Of several video columns, the first kind here wins.
_VIDEO_HEADINGS = (
    re.compile(r"(video|file)?(link|url|uri|path)s?|linkorpath"),
    re.compile(r"(video)?(file|filename)s?"),
    re.compile(r"videos?|sources?"),
)
_LABEL_HEADINGS = {
    "subject": re.compile(r"(subject|person|participant)(id)?"),
    "condition": re.compile(r"condition"),
    "view": re.compile(r"view(angle)?|angle"),
}
_HASH_CELL = re.compile(r"#(\d+|N/A|[A-Z/0]+[!?])")  # a row's number, or a spreadsheet's error
_QUOTED = re.compile(r"""(?:"(.*?)"|'(.*?)'|\u201c(.*?)\u201d|<(.*?)>)[\s,;]*(?:\s#.*)?""")


def read_sources(arguments: Iterable[str | os.PathLike[str]], videos_list: Path | None = None) -> Listing:
    """Arguments first, then the list. Nothing is fetched or expanded yet."""
    listing = Listing()
    for number, argument in enumerate((os.fspath(given) for given in arguments), 1):
        if not argument.strip():  # an unset shell variable must not mean the current folder
            raise SettingsError(f"Input {number} is empty")
        listing.sources.append(replace(parse_source(argument), origin=f"argument {number}"))
    if videos_list is not None:
        try:
            listed = list(_read_list(videos_list, listing.notes))
        except csv.Error as error:
            raise SettingsError(f"Cannot read {videos_list} as CSV: {error}") from None
        if not listed:
            raise SettingsError(f"{videos_list} lists no videos")
        listing.sources += listed
    return listing


def _read_list(path: Path, notes: list[str]) -> Iterator[Source]:
    lines = _read_lines(path)
    # A list that comes through a pipe has no folder of its own.
    folder = path.parent if path.is_file() and not path.is_relative_to("/dev") else Path()
    for number, line in enumerate(lines[:_HEADER_LINES]):
        if _looks_like_video(line) and not _is_comment(line):
            break
        for delimiter in _DELIMITERS:
            headings = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
            if not (columns := _find_columns(headings, f"{path}, line {number + 1}")):
                continue
            if len(headings) > 1 and (len(columns) > 1 or not _is_comment(line)):
                unused = [
                    text.strip() for at, text in enumerate(headings) if text.strip() and at not in columns.values()
                ]
                if unused:
                    notes.append(f"{path}: columns not used: {', '.join(unused)}")
                return _table_sources(path, folder, lines, number, delimiter, columns, notes)
            if not _is_comment(line) and not os.path.lexists(folder / line.strip()):  # not a folder named `videos`
                return _line_sources(path, folder, lines, number + 1, notes)
    return _line_sources(path, folder, lines, 0, notes)


def _read_lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).")
    if len(text) > MAX_LIST_BYTES:
        raise SettingsError(f"{path} is over the limit of {MAX_LIST_BYTES >> 20} MB for a list")
    return text.rstrip("\x1a").split("\n")


def _find_columns(headings: list[str], where: str) -> dict[str, int] | None:
    """The position of "video" and of each label. None if this row is not a header."""
    plain = [re.sub(r"\(.*\)|[\W_]", "", heading).lower() for heading in headings]
    video = next((pattern for pattern in _VIDEO_HEADINGS if any(map(pattern.fullmatch, plain))), None)
    if video is None:
        return None
    columns = {}
    for role, pattern in ({"video": video} | _LABEL_HEADINGS).items():
        found = [at for at, heading in enumerate(plain) if pattern.fullmatch(heading)]
        if len(found) > 1:
            names = " and ".join(headings[at].strip() for at in found)
            raise SettingsError(f"{where}: the columns {names} could each be the {role}. Rename all but one.")
        if found:
            columns[role] = found[0]
    return columns


def _table_sources(
    path: Path, folder: Path, lines: list[str], header: int, delimiter: str, columns: dict[str, int], notes: list[str]
) -> Iterator[Source]:
    comments = _table_comments(folder, lines, header, delimiter, columns)
    _note_comments(path, [at for at in comments if _may_be_row(lines[at], delimiter)], notes)
    # Comments are blanked first, since a lone quote in one would swallow the rows after it.
    body = (f"{'' if at in comments else lines[at]}\n" for at in range(header + 1, len(lines)))
    headings = next(csv.reader([lines[header].lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
    rows = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    line = header + 2
    for row in rows:
        origin, line = f"{path}, line {line}", header + 2 + rows.line_num
        cells = [_trim(cell) for cell in row]
        if not any(cells) or cells == [_trim(heading) for heading in headings]:  # two lists joined repeat the header
            continue
        if any(cells[len(headings) :]):
            raise SettingsError(
                f"{origin} has more cells than the header. Put quotes around a cell that holds {delimiter!r}."
            )
        if any("\n" in cell and any(map(_looks_like_video, cell.split("\n")[1:])) for cell in cells):
            raise SettingsError(f"{origin} opens a quote that runs on over the next rows")
        values = {role: cells[at] if at < len(cells) else "" for role, at in columns.items()}
        if not values["video"]:
            raise SettingsError(f"{origin} has no link or path")
        subject, condition, view = (values.get(label) or None for label in LABELS)
        source = parse_source(_unquote(values["video"]), folder)
        source = replace(source, origin=origin, has_label_columns=len(columns) > 1)
        yield replace(source, subject=subject, condition=condition, view=view)


def _table_comments(folder: Path, lines: list[str], header: int, delimiter: str, columns: dict[str, int]) -> set[int]:
    """The lines that start with # and are not rows. A row is one only where it cannot have been commented out."""
    firsts = {
        at: _trim(line.partition(delimiter)[0])
        for at, line in enumerate(lines[header + 1 :], header + 1)
        if line.strip(f"{delimiter} ")
    }
    marked = {at: first for at, first in firsts.items() if _is_comment(lines[at])}
    if columns["video"] == 0:
        return {at for at, first in marked.items() if not os.path.lexists(find_path(first, folder))}
    has_plain_numbers = any(first.isdecimal() for first in firsts.values())  # among 1, 2 and 4, #3 is commented out

    def is_row(first: str) -> bool:
        if first[1:].isdecimal():
            return not has_plain_numbers
        return _HASH_CELL.fullmatch(first) is not None and 0 not in columns.values()  # #N/A is no label

    return {at for at, first in marked.items() if not (is_row(first) and delimiter in lines[at])}


def _may_be_row(comment: str, delimiter: str) -> bool:
    return delimiter in comment and (not comment.lstrip().startswith("# ") or _looks_like_video(comment))


def _note_comments(path: Path, indices: list[int], notes: list[str]) -> None:
    if indices:
        numbers = ", ".join(str(at + 1) for at in sorted(indices)[:10]) + (" and more" if len(indices) > 10 else "")
        notes.append(
            f"{path}: left out as comments, since they start with #: line{'s' * (len(indices) > 1)} {numbers}. "
            "To have such a row read, put quotes around its first cell"
        )


def _line_sources(path: Path, folder: Path, lines: list[str], first: int, notes: list[str]) -> Iterator[Source]:
    is_headless_table = path.suffix.lower() in (".csv", ".tsv") and not first

    def exists(text: str) -> bool:
        return not is_link(text) and os.path.lexists(find_path(text, folder))

    cells = {at: re.split(f"[{_DELIMITERS}]", _trim(line))[0] for at, line in enumerate(lines) if _is_comment(line)}
    _note_comments(path, [at for at, cell in cells.items() if _HASH_CELL.fullmatch(cell) and not exists(cell)], notes)
    for number, line in enumerate(lines[first:], first + 1):
        text, origin = _trim(line), f"{path}, line {number}"
        if (_is_comment(text) and not exists(text)) or not text.strip(f'{_DELIMITERS} "'):
            continue
        if not exists(text):  # a file's own name may hold quotes, commas or ` #`
            quoted = _QUOTED.fullmatch(text)
            text = _unquote(text) if quoted else re.sub(r"\s+#\s.*|\s+#[^.]*$", "", text).rstrip(f"{_DELIMITERS} ")
            if not exists(text) and _has_several_cells(text, is_headless_table and not quoted):
                raise SettingsError(
                    f"{origin} has several columns, but no header names them. "
                    "Give one video a line, or start the list with a row such as: path,subject,condition,view"
                )
        if text:
            yield replace(parse_source(text, folder), origin=origin)


def _has_several_cells(text: str, is_table: bool) -> bool:
    """Outside a table a comma may belong to a link, so it counts only where a video's name has plainly ended."""
    if "\t" in text or re.search(r"""["'][,; ]+["']|[,; ]https?://""", text):
        return True
    first, *others = re.split(f"[{_DELIMITERS}]", text)
    return bool(others) and (is_table or first.strip('" ').lower().endswith(VIDEO_SUFFIXES))


def _looks_like_video(line: str) -> bool:
    return "://" in line or any(
        cell.strip('" ').lower().endswith(VIDEO_SUFFIXES) for cell in re.split(f"[{_DELIMITERS}]", line)
    )


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "```"))  # a Markdown code fence, pasted with the list


def _trim(text: str) -> str:
    """Also without the invisible marks that come with pasted text and with joined files."""
    return text.strip().strip("\ufeff\u200b\u200e\u202a\u202c").strip()


def _unquote(text: str) -> str:
    quoted = _QUOTED.fullmatch(text)
    return quoted[quoted.lastindex or 0].strip() if quoted else text
