import click

from gaitlu.cli.options import DEFAULT_DATASET


@click.command()
@click.argument("dataset", default=DEFAULT_DATASET)
@click.option("--repair", is_flag=True, help="Drop what is damaged now, so that the rest can be used.")
def command(dataset: str, repair: bool) -> None:
    """Check every checksum, the index, and that nothing else is stored.

    Without --repair the dataset is not changed. After a failed check, the same `gaitlu build` again rebuilds
    what is damaged.
    """
    from gaitlu.pipeline.errors import GaitluError
    from gaitlu.pipeline.format.store import Store
    from gaitlu.safeguards.verify import repair_dataset, verify_dataset
    from gaitlu.wording import counted

    store = Store(dataset)
    verdict = verify_dataset(store)
    if repair and (verdict.problems or verdict.notes):
        for line in [*map(str, verdict.damage), *repair_dataset(store, verdict)]:
            click.echo(line)
        verdict = verify_dataset(store)
    for line in verdict.problems + verdict.notes:
        click.echo(line)
    if verdict.problems:
        raise GaitluError(f"{store} has {counted(len(verdict.problems), 'problem')}.")
    click.echo(
        f"{store} is sound: {counted(verdict.sequences, 'sequence')} in {counted(verdict.shards, 'shard')}, "
        "with only the expected files and fields."
    )
