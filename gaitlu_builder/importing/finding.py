"""Matching a download's folders to a layout."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from gaitlu.importing.layouts import LAYOUTS, Key, Layout, Rule
from gaitlu.importing.tree import Folder, Tree
from gaitlu.pipeline.errors import GaitluError


@dataclass(slots=True)
class Found:
    """One sequence, whose files may be spread over several folders."""

    key: Key
    rule: Rule
    folders: list[Folder]


def find_sequences(layout: Layout, source: Path, tree: Tree) -> tuple[list[Found], list[str]]:
    """The sequences in the order of their labels, and the folders of wanted files that are no part of the layout."""
    found: dict[Key, Found] = {}
    ignored = []
    for folder, names in tree.folders(source):
        if layout.excludes(folder.path):
            continue
        if match := _match(layout, source, folder.path, names):
            key, rule = match
            sequence = found.setdefault(key, Found(key, rule, []))
            if sequence.folders and _collapsed(sequence.folders[0].path) != _collapsed(folder.path):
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
    return _numbered([found[key] for key in sorted(found)]), ignored


def _match(layout: Layout, source: Path, path: str, names: list[str]) -> tuple[Key, Rule] | None:
    if layout.generic:
        # The source's own name, whether it is a folder or an archive, is not a label.
        whole = path if source.is_dir() else path.partition("/")[2]
    else:
        whole = f"{(source if source.is_dir() else source.parent).as_posix()}/{path}".rstrip("/")
    for rule in layout.rules:
        if (key := rule.key(whole)) and any(map(rule.takes, names)):
            return key, rule
    return None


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
