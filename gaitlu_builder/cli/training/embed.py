"""`gaitlu embed`"""

from pathlib import Path

import click

from gaitlu.cli.options import DEFAULT_DATASET, device_option

model_option = click.option(
    "--model",
    "model_code",
    metavar="FILE.py:NAME",
    help="The class of your own model, which is run only if named here.",
)


@click.command("embed")
@click.argument("model", metavar="RUN|CHECKPOINT", type=click.Path())
@click.option("--data", default=DEFAULT_DATASET, show_default=True, metavar="DATASET")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.npz")
@model_option
@device_option
def command(model: str, data: str, output: Path, model_code: str | None, device: str) -> None:
    """Embed every sequence of a dataset.

    The file holds `embeddings` [sequence, channel, part], `id`, and the labels that the dataset has.
    OpenGait's GaitBase, DeepGaitV2 and GaitSSB checkpoints work too.
    """
    from gaitlu.integrity import require_sound_shards
    from gaitlu.pipeline.format.dataset import Dataset
    from gaitlu.training.trainer.tuning import tune_process

    tune_process()
    dataset = Dataset(data)
    output.parent.mkdir(parents=True, exist_ok=True)  # fail before the work, not after it
    require_sound_shards(dataset)

    from gaitlu.training.embedding import embed
    from gaitlu.training.trainer.checkpoint import load_encoder

    embeddings = embed(load_encoder(model, model_code), dataset, device).made_by(model)
    embeddings.save(output)
    sequences, channels, parts = embeddings.embeddings.shape
    click.echo(f"{output}: {sequences:,} sequences, {channels} channels, {parts} parts")
