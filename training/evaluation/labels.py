"""Choosing sequences by label, range or glob, ignoring letter case and leading zeros."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

_RANGE = re.compile(r"(\D*)(\d+) ?[-\u2013] ?\1(\d+)")


def canonical(label: str) -> str:
    """Letter case, outer spaces and a number's leading zeros make no difference."""
    label = label.strip().casefold()
    return (label.lstrip("0") or "0") if label.isdigit() else label


def natural_order(label: str) -> list[tuple[int, str]]:
    """A sort key that puts 9 before 10."""
    return [(int(piece), piece) if piece.isdecimal() else (-1, piece) for piece in re.split(r"(\d+)", label)]


def matching(labels: np.ndarray, choices: Iterable[str]) -> np.ndarray:
    """Which labels are chosen. A choice is a label or, failing that, a range (`025-050`) or a glob (`nm-*`)."""
    distinct, rows = np.unique(labels, return_inverse=True)
    keys = [canonical(label) for label in distinct.tolist()]
    wanted = {canonical(choice) for choice in choices}
    for choice in wanted.difference(keys):
        if bounds := _RANGE.fullmatch(choice):
            numbers = range(int(bounds[2]), int(bounds[3]) + 1)
            tails = ((key, key.removeprefix(bounds[1])) for key in keys if key.startswith(bounds[1]))
            wanted.update(key for key, tail in tails if tail.isdecimal() and int(tail) in numbers)
        elif set(choice) & set("*?["):
            spelled = zip(keys, distinct.tolist())
            wanted.update(key for key, label in spelled if fnmatchcase(label.casefold(), choice))
    return np.array([key in wanted and key != "" for key in keys], bool)[rows]


def unmatched(labels: np.ndarray, choices: Iterable[str]) -> list[str]:
    """The choices that choose none of the labels."""
    distinct = np.unique(labels)
    present = {canonical(label) for label in distinct.tolist()}
    others = (choice for choice in choices if canonical(choice) not in present)
    return [c for c in others if c.strip() and not (_is_pattern(c) and matching(distinct, [c]).any())]


def count_chosen(labels: np.ndarray, choices: Iterable[str]) -> int:
    """How many distinct labels the choices ask for, whether or not `labels` has them."""
    distinct = np.unique(labels)
    present = {canonical(label) for label in distinct.tolist()}
    keys = {canonical(choice) for choice in choices}
    absent = 0
    for choice in keys - present:
        if bounds := _RANGE.fullmatch(choice):
            absent += max(int(bounds[3]) - int(bounds[2]) + 1 - int(matching(distinct, [choice]).sum()), 0)
        elif not _is_pattern(choice):
            absent += 1
    return int(matching(distinct, keys).sum()) + absent


def summarise(labels: Iterable[str], most: int = 8) -> str:
    """A few of the labels, for a message."""
    distinct = sorted({str(label) for label in labels} - {""}, key=natural_order)
    shown = distinct if len(distinct) <= most else [*distinct[: most - 1], "...", distinct[-1]]
    return ", ".join(shown) or "none"


def _is_pattern(choice: str) -> bool:
    return bool(_RANGE.fullmatch(canonical(choice)) or set(choice) & set("*?["))
