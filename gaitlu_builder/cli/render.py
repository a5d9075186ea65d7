"""`gaitlu render`"""

import click


@click.command("render")
@click.option("-o", "--output", default="rendered", show_default=True, metavar="DATASET", help="A new dataset.")
@click.option("--walkers", type=click.IntRange(min=1), default=4000, show_default=True, help="One sequence each.")
@click.option("--frames", type=click.IntRange(2, 1000), default=64, show_default=True, help="In each sequence.")
@click.option("--turning", type=click.FloatRange(0, 1), default=0.35, show_default=True, help="The share who turn.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Another gives other walkers.")
@click.option("--workers", type=click.IntRange(min=1), help="Processes. [default: one for each core]")
def command(output: str, walkers: int, frames: int, turning: float, seed: int, workers: int | None) -> None:
    """Make a dataset of rendered walkers.

    Pre-training on a few hundred sequences teaches little. Add these to your own:

    \b
      gaitlu train --data dataset --data rendered
    """
    from gaitlu.pipeline.view import DUMB_VARIANCE
    from gaitlu.training.walkers.dataset import RenderSettings, render_dataset

    chosen = {"walkers": walkers, "frames": frames, "turning_share": turning, "seed": seed}
    dataset = render_dataset(output, RenderSettings().changed(chosen), workers)
    changing = (dataset.column("view_variance") > DUMB_VARIANCE).sum()
    click.echo(f"Rendered {len(dataset):,} walkers into {dataset.store}. By their tags, {changing:,} change view.")
