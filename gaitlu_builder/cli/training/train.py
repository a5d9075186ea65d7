"""`gaitlu train`"""

import os
from pathlib import Path

import click

from gaitlu.cli.options import DEFAULT_DATASET, config_option, device_option, set_option
from gaitlu.cli.training.embed import model_option


@click.command("train")
@click.argument("recipe_name", metavar="[RECIPE]", required=False)
@click.option("--data", multiple=True, metavar="DATASET", help=f"Repeatable.  [default: {DEFAULT_DATASET}]")
@click.option("-o", "--output", metavar="RUN", help="The run's folder.  [default: runs/RECIPE]")
@click.option("--init", type=click.Path(), metavar="CHECKPOINT", help="Start from this run's or checkpoint's weights.")
@click.option(
    "--steps",
    type=click.IntRange(min=0),
    metavar="N",
    help="Stop after step N; 0 saves the untrained model. To fit the rate schedule to fewer steps, --set loop.steps=N.",
)
@click.option("--protocol", metavar="NAME", help="Train on this protocol's training subjects alone.")
@click.option(
    "--partition", type=click.Path(exists=True, dir_okay=False), metavar="FILE.json", help="On its TRAIN_SET."
)
@click.option("--subjects", metavar="LIST", help="On these subjects, such as 001-024,031.")
@click.option("--min-frames", type=click.IntRange(min=0), metavar="N", help="On sequences at least this long.")
@click.option("--min-quality", type=click.FloatRange(0, 1), metavar="Q", help="On those of at least this quality.")
@click.option("--min-height-px", type=click.IntRange(min=0), metavar="N", help="On walkers filmed at least this tall.")
@model_option
@click.option("--loss", "loss_code", metavar="FILE.py:NAME", help="A loss of your own: a function or a module.")
@config_option
@set_option
@device_option
@click.option("--processes", type=click.IntRange(min=1), default=1, metavar="N", help="One for each GPU to use here.")
@click.option("--list", "list_recipes", is_flag=True, help="List the recipes.")
@click.option("--show", is_flag=True, help="Print the recipe's settings as JSON, and train nothing.")
def command(
    recipe_name: str | None,
    data: tuple[str, ...],
    output: str | None,
    init: str | None,
    steps: int | None,
    protocol: str | None,
    partition: str | None,
    subjects: str | None,
    min_frames: int | None,
    min_quality: float | None,
    min_height_px: int | None,
    model_code: str | None,
    loss_code: str | None,
    config: Path | None,
    assignments: tuple[str, ...],
    device: str,
    processes: int,
    list_recipes: bool,
    show: bool,
) -> None:
    """Train GaitSSB, GOFN, GaitBase, DeepGaitV2 or a model of your own.

    With no RECIPE, this pre-trains GaitSSB: as in the paper on a GPU, and a small one on a CPU.
    Ctrl-C saves and stops. The same command again resumes.
    """
    from gaitlu.training.trainer.tuning import tune_process

    tune_process()

    from gaitlu.training.launch import train
    from gaitlu.training.recipes.catalogue import CPU_DEFAULT, GPU_DEFAULT, RECIPES, get_recipe
    from gaitlu.training.recipes.gait import with_own_code
    from gaitlu.training.trainer.processes import pick_device

    if list_recipes:
        width = max(map(len, RECIPES))
        for name, recipe in RECIPES.items():
            click.echo(f"{name:{width}}  {recipe.loop.steps:>7,} steps  {recipe.about}")
        return
    leads = os.environ.get("RANK", "0") == "0"
    if recipe_name is None:
        on_gpu = pick_device(device).type == "cuda"
        recipe_name = GPU_DEFAULT if on_gpu else CPU_DEFAULT
        if leads:
            which = (
                "the paper's recipe, since there is a GPU" if on_gpu else "the small recipe, since this runs on a CPU"
            )
            click.echo(f"Using {recipe_name}: {which}. `gaitlu train --list` shows the others.", err=True)
    chosen = {"data.protocol": protocol, "data.partition": partition, "data.subjects": subjects}
    chosen_sizes = {"data.min_frames": min_frames, "data.min_quality": min_quality, "data.min_height_px": min_height_px}
    recipe = with_own_code(get_recipe(recipe_name), model_code, loss_code).configured(config, assignments)
    recipe = recipe.changed({key: value for key, value in (chosen | chosen_sizes).items() if value is not None})
    if show:
        click.echo(recipe.model_dump_json(indent=2))
        return
    datasets = data or ((DEFAULT_DATASET,) if recipe.needs_data else ())
    folder = output or Path("runs", recipe.name)
    run = train(recipe, datasets, folder, init=init, steps=steps, device=device, processes=processes)
    if leads:
        click.echo(run)
