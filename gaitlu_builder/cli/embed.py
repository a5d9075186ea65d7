"""`gaitlu embed`"""

from pathlib import Path

import click

from gaitlu.cli.options import DEFAULT_DATASET, device_option


@click.command("embed")
@click.argument("model", metavar="RUN|CHECKPOINT", type=click.Path())
@click.option("--data", default=DEFAULT_DATASET, show_default=True, metavar="DATASET")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.npz")
@device_option
def command(model: str, data: str, output: Path, device: str) -> None:
    """Embed every sequence of a dataset.

    The file holds `embeddings` [sequence, channel, part], `id`, and the labels that the dataset has.
    OpenGait's GaitSSB checkpoints work too.
    """
    from gaitlu.pipeline.format.dataset import Dataset

    dataset = Dataset(data)
    output.parent.mkdir(parents=True, exist_ok=True)  # fail before the work, not after it

    from gaitlu.training.embedding import embed
    from gaitlu.training.trainer.allocator import keep_freed_memory
    from gaitlu.training.trainer.checkpoint import load_encoder

    keep_freed_memory()
    embeddings = embed(load_encoder(model), dataset, device)
    embeddings.save(output)
    sequences, channels, parts = embeddings.embeddings.shape
    click.echo(f"{output}: {sequences:,} sequences, {channels} channels, {parts} parts")
