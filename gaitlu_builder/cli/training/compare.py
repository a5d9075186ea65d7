"""`gaitlu compare`"""

from pathlib import Path

import click


@click.command("compare")
@click.argument("runs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path), metavar="RUN...")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "csv", "latex"], case_sensitive=False),
    default="text",
    show_default=True,
)
@click.option("--protocol", metavar="NAME", help="Only the results under this protocol.")
@click.option("--scores", default="", metavar="LIST", help="Only these scores, in this order, such as nm,bg,cl.")
def command(runs: tuple[Path, ...], format_name: str, protocol: str | None, scores: str) -> None:
    """Print the table of several runs' scores, with the spread over seeds.

    It reads what `gaitlu eval` has saved. A folder from `eval -o`, or one JSON file in it, can stand for a run.
    """
    from gaitlu.report.comparison import compare
    from gaitlu.report.tables import FORMATS

    names = [name.strip() for name in scores.split(",") if name.strip()]
    comparison = compare(runs, protocol and protocol.lower(), names)
    click.echo(FORMATS[format_name](comparison.tables))
    for note in comparison.notes:
        click.echo(note, err=True)
