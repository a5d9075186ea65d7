import click


@click.command()
@click.argument("dataset")
@click.option(
    "--source", "sources", multiple=True, metavar="LINK", help="A link, file, folder or playlist. Repeatable."
)
@click.option("--sequence", "ids", multiple=True, metavar="ID", help="A sequence's id. Repeatable.")
@click.option("--unbuilt", is_flag=True, help="Accept a source that no build has read, and keep it out of later ones.")
def command(dataset: str, sources: tuple[str, ...], ids: tuple[str, ...], unbuilt: bool) -> None:
    """Remove a source or a sequence from the stored bytes, for good.

    A later build does not bring it back. Your own video files are never touched.
    """
    if not (sources or ids):
        raise click.UsageError("Name what to forget, with --source or --sequence.")

    from gaitlu.pipeline.format.store import Store
    from gaitlu.safeguards.forget import forget
    from gaitlu.wording import counted

    store = Store(dataset)
    removed = forget(store, sources, ids, unbuilt)
    click.echo(f"Removed {counted(removed, 'sequence')} from {store}.")
    click.echo("Copies, exports, reports, embeddings and trained models made earlier are not changed.", err=True)
