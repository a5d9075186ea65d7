"""`gaitlu export`"""

from pathlib import Path

import click
from click.core import ParameterSource

from gaitlu.cli.options import DEFAULT_DATASET


@click.command("export")
@click.argument("dataset", metavar="[DATASET|RUN|CHECKPOINT]", default=DEFAULT_DATASET)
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
@click.option("--skeletons", is_flag=True, help="Write the joints too, as a second pickle in each folder.")
@click.option("--protocol", metavar="NAME", help="Split partition.json as this protocol of `gaitlu eval` does.")
@click.option(
    "--partition", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Or split it as this file does."
)
@click.option("--min-frames", type=click.IntRange(0), default=0, metavar="N", help="Leave out shorter sequences.")
@click.option(
    "--min-quality", type=click.FloatRange(0, 1), default=0.0, metavar="Q", help="And those of lower quality."
)
@click.option(
    "--min-height-px",
    "min_height_px",
    type=click.IntRange(0),
    default=0,
    metavar="PX",
    help="And those of walkers who were smaller in the source.",
)
def command(
    dataset: str,
    output: Path,
    format_name: str,
    width: int,
    skeletons: bool,
    protocol: str | None,
    partition: Path | None,
    min_frames: int,
    min_quality: float,
    min_height_px: int,
) -> None:
    """Write a dataset as OpenGait's tree, or as PNG folders.

    Given a run or a checkpoint, write its weights and a configuration for OpenGait, for the benchmark of --protocol.
    """
    from gaitlu.training.trainer.logs import RECIPE_NAME

    if Path(dataset).is_file() or Path(dataset, RECIPE_NAME).is_file():
        _export_weights(Path(dataset), output, protocol)
        return

    from gaitlu.export import export_dataset

    count = export_dataset(
        dataset,
        output,
        format_name,
        width=width,
        skeletons=skeletons,
        protocol=protocol,
        partition=partition,
        min_frames=min_frames,
        min_quality=min_quality,
        min_height_px=min_height_px,
        progress=True,
    )
    click.echo(f"Exported {count:,} sequences to {output}")


def _export_weights(model: Path, output: Path, protocol: str | None) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        given = context.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE
        if given and parameter.name not in ("dataset", "output", "protocol"):
            raise click.UsageError(f"{parameter.opts[0]} is for a dataset, and {model} is a model.")

    from gaitlu.training.opengait.export import export_checkpoint

    click.echo(f"Exported the weights, and the configuration {export_checkpoint(model, output, protocol)}")
