"""The command line. Command modules import heavy libraries inside their functions, so `--help` is instant."""

import atexit
import gc
import importlib
from typing import Any

import click

from gaitlu.pipeline.errors import GaitluError, SettingsError

# Each command is the `command` of the module named here.
COMMANDS = {
    "demo": "demo",
    "build": "build",
    "import": "import_",
    "render": "render",
    "export": "export",
    "info": "info",
    "report": "report",
    "verify": "safeguards.verify",
    "forget": "safeguards.forget",
    "optouts": "safeguards.optouts",
    "seal": "safeguards.seal",
    "tag": "tag",
    "train": "training.train",
    "embed": "training.embed",
    "eval": "training.eval",
    "compare": "training.compare",
}


class _WrongSettings(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gaitlu.cli.{COMMANDS[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on `gaitlu ... | head`
        except ImportError as error:
            if not str(error).startswith(("libGL.", "libglib", "libgthread", "libxcb")):
                raise
            advice = "On Debian or Ubuntu: apt-get install libgl1 libglib2.0-0"
            raise click.ClickException(f"OpenCV lacks a system library: {error}. {advice}") from error
        except SettingsError as error:
            raise _WrongSettings(str(error)) from error
        except (GaitluError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="gaitlu")
def main() -> None:
    """Build gait datasets from walking videos, then train and score GaitSSB and GOFN on them."""
    atexit.register(gc.freeze)  # Python's last collections walk every module, which takes a quarter of a second
