"""`gaitlu optouts`"""

from pathlib import Path

import click

from gaitlu.cli.options import json_option


@click.group("optouts", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List, add, lift, export or import your opt-outs.

    `gaitlu forget` adds to the list, and all your builds honour it. It holds hashes, never names.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_)


_source_option = click.option(
    "--source", "sources", multiple=True, metavar="LINK", help="Those of this link, file or folder. Repeatable."
)


@command.command("list")
@_source_option
@json_option
def list_(sources: tuple[str, ...] = (), as_json: bool = False) -> None:
    """Show each opt-out's id, date and kind."""
    import json

    from gaitlu.ledger.optouts.user_list import list_path
    from gaitlu.safeguards.optouts import describe, find_opt_outs
    from gaitlu.wording import counted

    rows = [describe(opt_out) for opt_out in find_opt_outs(sources)]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    for row in rows:
        click.echo(f"{row['id']}  {row['date']}  {row['kind']:<6}  {counted(row['sequences'], 'sequence')}")
    click.echo(f"{counted(len(rows), 'opt-out')} in {list_path()}", err=True)


@command.command()
@click.argument("sources", nargs=-1, required=True, metavar="VIDEO|FOLDER|URL...")
def add(sources: tuple[str, ...]) -> None:
    """Keep videos out of later builds, when there is no dataset to forget them from, or it is sealed."""
    from gaitlu.safeguards.optouts import add_opt_outs
    from gaitlu.wording import counted

    click.echo(f"Added {counted(add_opt_outs(sources), 'new opt-out')}.")


@command.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@_source_option
def lift(ids: tuple[str, ...], sources: tuple[str, ...]) -> None:
    """Take opt-outs back, so that the next build may store those people again."""
    if not (ids or sources):
        raise click.UsageError("Name the opt-outs to lift, by id or with --source.")

    from gaitlu.safeguards.optouts import lift_opt_outs
    from gaitlu.wording import counted

    click.echo(f"Lifted {counted(lift_opt_outs(ids, sources), 'opt-out')}.")


@command.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def export(file: Path) -> None:
    """Write the list to a file, to carry it to another machine or user."""
    from gaitlu.safeguards.optouts import export_opt_outs
    from gaitlu.wording import counted

    click.echo(f"Wrote {counted(export_opt_outs(file), 'opt-out')} to {file}.")


@command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_(file: Path) -> None:
    """Add the opt-outs in an exported file to your list."""
    from gaitlu.safeguards.optouts import import_opt_outs
    from gaitlu.wording import counted

    click.echo(f"Added {counted(import_opt_outs(file), 'new opt-out')}.")
