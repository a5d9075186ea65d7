import json
import shlex
from pathlib import Path

import click

from gaitlu.cli.options import DEFAULT_DATASET, json_option


@click.command("tag")
@click.argument("location", metavar="[DATASET]", default=DEFAULT_DATASET)
@click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    metavar="RUN|FILE.npz",
    help="A classifier from `gaitlu train view-labelled`.  [default: the one trained on rendered walkers]",
)
@click.option("--dry-run", is_flag=True, help="Print the result, and leave the dataset as it is.")
@json_option
def command(location: str, model: Path | None, dry_run: bool, as_json: bool) -> None:
    """Tag a dataset's views again, and compare the tags with its view labels."""
    from gaitlu.pipeline.format.dataset import Dataset
    from gaitlu.pipeline.view import ViewTagger
    from gaitlu.tagging import format_summary, summarise_tags, tag_dataset, tagged_index

    dataset = Dataset(location) if dry_run else tag_dataset(location, model)
    index = tagged_index(dataset, ViewTagger.load(model)) if dry_run else dataset.index
    summary = summarise_tags(index, dataset.manifest.layout)
    click.echo(json.dumps(summary, indent=2) if as_json else format_summary(summary))
    if model and not dry_run and dataset.manifest.kind == "built" and not dataset.manifest.seal:
        click.echo(f"To build more into this dataset, add: --set {shlex.quote(f'view.model={model}')}", err=True)
