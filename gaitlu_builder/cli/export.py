"""`gaitlu export`"""

import sys
from pathlib import Path

import click

from gaitlu.cli.options import DEFAULT_DATASET


@click.command("export")
@click.argument("dataset", default=DEFAULT_DATASET)
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new folder.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["opengait", "png"], case_sensitive=False),
    default="opengait",
    show_default=True,
    help="A pickle for each sequence, or an image for each frame.",
)
@click.option("--width", type=click.Choice([64, 44]), default=64, show_default=True, help="44 cuts off the sides.")
@click.option("--skeletons", is_flag=True, help="Write the joints in place of the silhouettes, for pose models.")
@click.option("--protocol", metavar="NAME", help="Split partition.json as this protocol of `gaitlu eval` does.")
@click.option(
    "--partition", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Or split it as this file does."
)
def command(
    dataset: str,
    output: Path,
    format_name: str,
    width: int,
    skeletons: bool,
    protocol: str | None,
    partition: Path | None,
) -> None:
    """Write a dataset as OpenGait's tree, or as PNG folders."""
    from gaitlu.export import export_dataset

    count = export_dataset(
        dataset,
        output,
        format_name,
        width=width,
        skeletons=skeletons,
        protocol=protocol,
        partition=partition,
        progress=sys.stderr.isatty(),
    )
    click.echo(f"Exported {count:,} sequences to {output}")
