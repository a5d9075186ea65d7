from pathlib import Path

import click

from gaitlu.cli.options import DEFAULT_DATASET


@click.command("report")
@click.argument("location", metavar="[DATASET|RUN]", default=DEFAULT_DATASET)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.html",
    help="The page to write.  [default: NAME-report.html]",
)
@click.option(
    "--samples",
    type=click.IntRange(0, 200),
    default=8,
    show_default=True,
    help="How many random sequences to show, and how many of the worst. With 0 the page shows nobody.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks other random samples.")
def command(location: str, output: Path | None, samples: int, seed: int) -> None:
    """Write one self-contained HTML page about a dataset or a training run."""
    from gaitlu.report import write_report

    click.echo(write_report(location, output, samples, seed))
