import click


@click.command()
@click.argument("dataset")
@click.option(
    "--source", "sources", multiple=True, metavar="LINK", help="A link, file, folder or playlist. Repeatable."
)
@click.option(
    "--sequence",
    "ids",
    multiple=True,
    metavar="ID",
    help="A sequence's id, which stands for its whole walker. Repeatable.",
)
@click.option("--unbuilt", is_flag=True, help="Accept a source that no build has read, and keep it out of later ones.")
@click.option("--without-ledger", is_flag=True, help="Remove sequences from a built dataset whose ledger is lost.")
def command(dataset: str, sources: tuple[str, ...], ids: tuple[str, ...], unbuilt: bool, without_ledger: bool) -> None:
    """Remove a source or a walker from the stored bytes, for good.

    No later build of yours brings it back, into any dataset: see `gaitlu optouts`.
    Your own video files are never touched.
    """
    if not (sources or ids):
        raise click.UsageError("Name what to forget, with --source or --sequence.")

    from gaitlu.pipeline.format.store import Store
    from gaitlu.safeguards.forget import forget
    from gaitlu.wording import counted

    store = Store(dataset)
    result = forget(store, sources, ids, unbuilt, without_ledger)
    for line in result.notes:
        click.echo(line, err=True)
    click.echo(f"Removed {counted(result.removed, 'sequence')} from {store}.")
    click.echo(
        "Other datasets lose them when they are next built or sealed. "
        "Exports, reports, embeddings and models made earlier are not changed.",
        err=True,
    )
