"""`gaitlu info`"""

import json

import click

from gaitlu.cli.options import DEFAULT_DATASET, json_option


@click.command("info")
@click.argument("dataset", default=DEFAULT_DATASET)
@json_option
def command(dataset: str, as_json: bool) -> None:
    """Say what a dataset holds and how it was made."""
    from gaitlu.summary import format_summary, summarise

    summary = summarise(dataset)
    click.echo(json.dumps(summary, indent=2) if as_json else format_summary(summary))
