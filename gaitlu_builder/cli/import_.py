"""`gaitlu import`"""

import sys
from pathlib import Path

import click

from gaitlu.cli.options import DEFAULT_DATASET, EXIT_SOME_INPUTS_FAILED
from gaitlu.importing.layouts import LAYOUTS

_LAYOUT_LINES = "\n".join(f"  {name:13} {layout.example.split(', ')[0]}" for name, layout in LAYOUTS.items())


@click.command("import", epilog=f"\b\nLayouts:\n{_LAYOUT_LINES}")
@click.argument("layout", type=click.Choice(list(LAYOUTS), case_sensitive=False), metavar="LAYOUT")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", default=DEFAULT_DATASET, show_default=True, metavar="DATASET", help="A new dataset.")
@click.option(
    "--flow/--no-flow",
    default=None,
    help="--flow stores optical flow, which speeds up long GOFN runs. --no-flow leaves the dataset without any. "
    "[default: it is computed when it is read]",
)
@click.option(
    "--files", metavar="GLOB", help="Which files of a sequence's folder to read, such as '*LiDAR-PCDs_sils*'."
)
@click.option(
    "--view-model",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A view classifier from `gaitlu tag`, in place of the default.",
)
@click.option("--workers", type=click.IntRange(min=1), help="Processes. [default: one for each core]")
def command(
    layout: str,
    source: Path,
    output: str,
    flow: bool | None,
    files: str | None,
    view_model: Path | None,
    workers: int | None,
) -> None:
    """Make a dataset from a public benchmark.

    SOURCE is the download: a folder, a zip or tar archive, or a folder of archives.
    """
    from gaitlu.importing.importer import import_dataset
    from gaitlu.pipeline.funnel import format_funnel

    result = import_dataset(
        layout, source, output, flow=flow, files=files, view_model=view_model, workers=workers, progress=True
    )
    for path, cause in result.skipped:
        click.echo(f"Skipped {click.format_filename(path)}: {cause}", err=True)
    if result.ignored:
        example = click.format_filename(result.ignored[0])
        click.echo(f"Ignored {len(result.ignored):,} folders that are not {layout}'s, such as {example}", err=True)
    for path in result.unopened:
        click.echo(f"Cannot open {click.format_filename(path)}; it is taken to be unpacked already.", err=True)
    for note in result.notes:
        click.echo(note, err=True)
    click.echo(format_funnel(result.funnel))
    click.echo(f"Imported {result.sequences:,} sequences ({result.frames:,} frames) into {result.location}")
    if result.skipped:
        sys.exit(EXIT_SOME_INPUTS_FAILED)
