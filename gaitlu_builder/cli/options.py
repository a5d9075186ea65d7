"""Options and exit statuses that several commands share."""

from pathlib import Path

import click

DEFAULT_DATASET = "dataset"
EXIT_SOME_INPUTS_FAILED = 3

config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.toml",
    help="Settings to change, as TOML.",
)
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="SECTION.KEY=VALUE", help="Change one setting. Repeatable."
)
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="auto takes a CUDA GPU if there is one.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
