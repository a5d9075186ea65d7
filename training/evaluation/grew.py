"""The file that GREW's organisers score."""

import csv
import io
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import atomic_file
from gaitlu.training.evaluation.distance import Gallery
from gaitlu.training.evaluation.embeddings import Embeddings
from gaitlu.training.evaluation.labels import summarise
from gaitlu.training.evaluation.protocols import GREW_PROBE_SUBJECT, PROTOCOLS

PROBES = 12_000
RANKS = 20
CSV_NAME = "submission.csv"  # the one file in the zip that the server takes
COLUMNS = ["videoId", *(f"rank{rank}" for rank in range(1, RANKS + 1))]


def write_submission(
    embeddings: Embeddings,
    path: str | os.PathLike[str],
    template: list[dict[str, str]] | None = None,
    distance: str = "euclidean",
    device: str = "cpu",
) -> int:
    """Write each probe's name and the subjects of its 20 nearest gallery sequences. Returns the number of probes.

    A `path` that ends in .zip gets the archive that the organisers' server takes, and any other the CSV file alone.
    With a `template` from `read_template`, its order of rows and its further columns are kept.
    """
    is_probe = embeddings.subject == GREW_PROBE_SUBJECT
    gallery = np.flatnonzero(PROTOCOLS["grew"].test_rows(embeddings.subject) & ~is_probe)
    probes = np.flatnonzero(is_probe)
    if len(probes) == 0 or len(gallery) < RANKS:
        raise GaitluError(
            f"A submission needs GREW's test/probe and at least {RANKS} sequences of test/gallery. "
            f"Found {len(probes)} and {len(gallery)}."
        )
    probes = probes[np.argsort(embeddings.view[probes])]
    subjects = np.array([label.lstrip("0") or "0" for label in embeddings.subject[gallery].tolist()])
    answers = {}
    for chunk, distances in Gallery(embeddings.embeddings, gallery, distance, device).distances(probes):
        for name, row in zip(embeddings.view[probes[chunk]].tolist(), distances):
            near = np.flatnonzero(row <= np.partition(row, RANKS - 1)[RANKS - 1])
            nearest = near[np.argsort(row[near], kind="stable")[:RANKS]]
            answers[name] = dict(zip(COLUMNS, [name, *subjects[nearest].tolist()]))
    rows = list(answers.values()) if template is None else _filled(template, answers)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in [rows[0], *map(dict.values, rows)])
    with atomic_file(Path(path)) as file:
        if Path(path).suffix.lower() == ".zip":
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(CSV_NAME, text.getvalue())
        else:
            file.write(text.getvalue().encode())
    return len(rows)


def read_template(path: str | os.PathLike[str]) -> list[dict[str, str]]:
    """The rows of the organisers' sample, zipped or not. Their server fixes its form, so no other is accepted."""
    try:
        source = zipfile.Path(path, CSV_NAME) if Path(path).suffix.lower() == ".zip" else Path(path)
        with source.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = [row for row in csv.reader(file) if any(row)] or [[]]
    except (ValueError, FileNotFoundError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise GaitluError(f"Cannot read {path} as a UTF-8 CSV file, or a zip of {CSV_NAME}: {error}") from None
    if header[: len(COLUMNS)] != COLUMNS:
        raise GaitluError(
            f"{path} starts with {','.join(header)[:40]!r}, not videoId,rank1,...,rank20. "
            "Give the organisers' submission.csv unchanged."
        )
    if not rows or any(len(row) != len(header) for row in rows):
        raise GaitluError(f"{path} needs a row for each probe, with all {len(header)} columns.")
    return [dict(zip(header, row)) for row in rows]


def _filled(template: list[dict[str, str]], answers: dict[str, dict[str, str]]) -> list[dict[str, str]]:
    if missing := [row["videoId"] for row in template if row["videoId"] not in answers]:
        raise GaitluError(f"{len(missing):,} probes of the template were not embedded: {summarise(missing)}")
    return [row | answers[row["videoId"]] for row in template]


def as_text(cell: str) -> str:
    """A spreadsheet would run a label such as `=1+1`."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not cell[1:].isdecimal()
    return f"'{cell}" if is_formula else cell
