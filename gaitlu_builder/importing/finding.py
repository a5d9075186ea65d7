"""Matching a download's folders to a layout."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from gaitlu.importing.layouts import LAYOUTS, Key, Layout, Rule
from gaitlu.importing.sidecar import SIDECAR, SIDECAR_NAME, Details
from gaitlu.importing.tree import Folder, Tree
from gaitlu.pipeline.errors import GaitluError

_NO_DETAILS = Details()


@dataclass(slots=True)
class Found:
    """One sequence, whose files may be spread over several folders."""

    key: Key
    rule: Rule
    folders: list[Folder]
    details: Details = _NO_DETAILS


def find_sequences(layout: Layout, source: Path, tree: Tree) -> tuple[list[Found], list[str]]:
    """The sequences in the order of their labels, and the folders of wanted files that are no part of the layout."""
    found: dict[Key, Found] = {}
    details: dict[str, Details] = {}
    ignored = []
    for folder, names in tree.folders(source):
        if SIDECAR_NAME in names and tree.wanted(SIDECAR_NAME):
            names.remove(SIDECAR_NAME)
            details |= _read_sidecar(tree, folder)
        paths = folder.unpacked or (folder.path,)
        if layout.generic and not source.is_dir():  # the source's own name is not a label
            paths = (folder.path.partition("/")[2],)
        matches = (_match(layout, source, path, names) for path in paths)
        if match := next(filter(None, matches), None):
            key, rule = match
            sequence = found.setdefault(key, Found(key, rule, []))
            if sequence.folders and not _same_place(sequence.folders[0], folder):
                raise GaitluError(
                    f"Two folders of {source} claim to be the same sequence: {sequence.folders[0].path} and "
                    f"{folder.path}. Name the one tree that you mean as the source."
                )
            if sequence.rule is rule:
                sequence.folders.append(folder)
        elif any(map(tree.wanted, names)):
            ignored.append(folder.path or ".")
    if not found:
        raise GaitluError(_wrong_layout(layout, source, tree))
    for sequence in found.values():
        sequence.details = details.get("/".join(sequence.key), _NO_DETAILS)
    return _numbered([found[key] for key in sorted(found)]), ignored


def _read_sidecar(tree: Tree, folder: Folder) -> dict[str, Details]:
    _, read = next(tree.loaded(folder).files(SIDECAR_NAME.__eq__))
    try:
        return SIDECAR.validate_json(read())
    except (OSError, ValueError):
        path = f"{folder.path}/{SIDECAR_NAME}".lstrip("/")
        tree.problems.append((path, "it is not as `gaitlu export` wrote it, so each sequence is its own walker"))
        return {}


def _match(layout: Layout, source: Path, path: str, names: list[str]) -> tuple[Key, Rule] | None:
    above = "" if layout.generic else (source if source.is_dir() else source.parent).as_posix()
    whole = f"{above}/{path}".rstrip("/")
    for rule in layout.rules:
        if (key := rule.key(whole)) and (rule.required or any(map(rule.takes, names))):
            return key, rule
    return None


def _same_place(one: Folder, other: Folder) -> bool:
    """Whether they are one folder, or a folder in an archive and its unpacked copy."""
    return _collapsed(one.path) == _collapsed(other.path) or one.path in other.unpacked or other.path in one.unpacked


def _collapsed(path: str) -> list[str]:
    """The path without repeated steps. Unpacking often nests a folder in itself: 040/040/fs00 is 040/fs00."""
    return [step for step, _ in groupby(path.split("/"))]


def _numbered(sequences: list[Found]) -> list[Found]:
    """Where the layout has no condition, a subject's sequences are numbered in the order of their names."""
    seen: Counter[str] = Counter()
    for sequence in sequences:
        subject, condition, view = sequence.key
        if not condition:
            seen[subject] += 1
            sequence.key = (subject, f"{seen[subject]:02}", view)
    return sequences


def _wrong_layout(layout: Layout, source: Path, tree: Tree) -> str:
    examples = sorted(tree.examples, key=lambda path: -path.count("/"))
    lines = [
        f"{source} holds no {layout.name} sequences.",
        f"  Expected: {layout.example}",
        f"  Found:    {', '.join(examples[:3]) or 'no files'}",
        *(f"  {path}: {cause}" for path, cause in tree.problems[:5]),
        *(f"  {path}: unpack it first, for example with `7z x`" for path in tree.unopened[:5]),
    ]
    places = [example.rpartition("/") for example in examples]
    for other in LAYOUTS.values():
        if other is not layout and any(_match(other, source, path, [name]) for path, _, name in places):
            lines.append(f"That looks like the layout {other.name}.")
            break
    return "\n".join(lines)
