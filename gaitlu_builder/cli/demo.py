from pathlib import Path

import click


@click.command("demo")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="gaitlu-demo",
    show_default=True,
    metavar="DIR",
    help="A new or empty folder, or that of an earlier demo, which then resumes.",
)
@click.option("--steps", type=click.IntRange(0), help="Train for this many steps.  [default: the recipe's]")
def command(output: Path, steps: int | None) -> None:
    """Render a few videos of walkers, then build, train, score and report. Needs no network."""
    from gaitlu.demo import run_demo

    pages = run_demo(output, steps)
    click.echo("\nOpen these in a browser:" + "".join(f"\n  {page.resolve().as_uri()}" for page in pages))
    click.echo("\nFor your own videos: gaitlu build --videos-list urls.txt")
