"""A comparison as text, as CSV and as LaTeX. Names are the user's text, and stay text in each."""

import csv
import io

from gaitlu.report.comparison import Row, Score, Table
from gaitlu.training.evaluation.grew import as_text
from gaitlu.training.evaluation.result import aligned

_SPREAD = "Percent. With several runs, the mean and the sample standard deviation over them."
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
)


def as_plain_text(tables: list[Table]) -> str:
    blocks = []
    for table in tables:
        rows = [
            [row.model + " (!)" * bool(row.warnings), str(len(row.runs)), *_cells(table, row, " ± ", "-")]
            for row in table.rows
        ]
        warnings = [f"(!) {row.model}: {warning}" for row in table.rows for warning in row.warnings]
        blocks += [
            f"{table.protocol}; {table.distance} distance\nDataset: {table.dataset}\nSplit: {table.split}",
            aligned([["", "runs", *table.columns], *rows]),
            "\n".join([table.status, *warnings]),
        ]
    return "\n\n".join([*blocks, _SPREAD])


def as_csv(tables: list[Table]) -> str:
    """One row for each model in each test. A score has two columns: its mean, and `_sd`."""
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    scores = [f"{column}{suffix}" for column in columns for suffix in ("", "_sd")]
    lines = [["model", "runs", *scores, "protocol", "distance", "dataset", "split", "status", "warnings"]]
    for table in tables:
        for row in table.rows:
            values = (row.scores.get(column) for column in columns)
            numbers = [
                number for score in values for number in ((score.mean, score.deviation) if score else (None, None))
            ]
            test = [table.protocol, table.distance, table.dataset, table.split, table.status, " ".join(row.warnings)]
            lines.append([row.model, str(len(row.runs)), *("" if n is None else f"{n:.4f}" for n in numbers), *test])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, line) for line in lines)
    return text.getvalue().rstrip("\n")


def as_latex(tables: list[Table]) -> str:
    """It needs the booktabs package."""
    blocks = []
    for table in tables:
        header = ["Model", "Runs", *(column.translate(_LATEX) for column in table.columns)]
        rows = [
            [
                row.model.translate(_LATEX) + r"$^\dagger$" * bool(row.warnings),
                str(len(row.runs)),
                *_cells(table, row, r" $\pm$ ", "--"),
            ]
            for row in table.rows
        ]
        caption = f"{table.protocol}, {table.distance} distance. {table.status} {_SPREAD}".translate(_LATEX)
        for warning in dict.fromkeys(warning for row in table.rows for warning in row.warnings):
            caption += rf" $^\dagger${warning.translate(_LATEX)}"
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            r"\toprule",
            " & ".join(header) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _cells(table: Table, row: Row, plus_minus: str, missing: str) -> list[str]:
    def cell(score: Score) -> str:
        return f"{score.mean:.1f}" + ("" if score.deviation is None else f"{plus_minus}{score.deviation:.1f}")

    return [cell(row.scores[column]) if column in row.scores else missing for column in table.columns]


FORMATS = {"text": as_plain_text, "csv": as_csv, "latex": as_latex}
