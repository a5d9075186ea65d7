import datetime
from pathlib import Path
from typing import Any

import click

from gaitlu.pipeline.errors import GaitluError, SettingsError

_LABEL_EFFECTS = {
    "keep": "stay as they are, names included",
    "rename": "stay, with random numbers for the subjects",
    "drop": "are removed",
}


@click.command()
@click.argument("dataset")
@click.option("--purpose", metavar="TEXT", help="What it may be used for.  [default: non-commercial research]")
@click.option(
    "--terms",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A text file with the terms of use.  [default: terms modelled on GaitLU-1M's]",
)
@click.option(
    "--expires",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="The last day on which it may be used.  [default: in 20 years]",
)
@click.option(
    "--labels",
    type=click.Choice(list(_LABEL_EFFECTS), case_sensitive=False),
    help="rename gives the subjects random numbers; drop removes subject, condition and view.  [default: rename]",
)
@click.option("--yes", is_flag=True, help="Do not ask.")
def command(
    dataset: str,
    purpose: str | None,
    terms: Path | None,
    expires: datetime.datetime | None,
    labels: str | None,
    yes: bool,
) -> None:
    """Prepare a dataset for sharing: shuffle it, remove names, add its terms, destroy its ledger.

    Afterwards only walker ids, and the labels that stay, group its sequences. This cannot be undone.
    """
    from gaitlu.pipeline.format.index import read_index
    from gaitlu.pipeline.format.manifest import read_manifest
    from gaitlu.pipeline.format.store import Store
    from gaitlu.safeguards.card import CARD_NAME, default_seal
    from gaitlu.safeguards.seal import has_work, is_stricter, label_columns, seal_dataset, unbuilt_videos
    from gaitlu.wording import counted

    store = Store(dataset)
    manifest = read_manifest(store)
    given = _given(purpose, terms, expires) | ({"labels": labels} if labels else {})
    seal = (manifest.sealing or manifest.seal or default_seal()).model_copy(update=given)
    if sealed := manifest.seal:
        if is_stricter(sealed.labels, seal.labels):
            raise GaitluError(f"{store} is already sealed with --labels {sealed.labels}, which cannot be undone.")
        if store.exists(CARD_NAME) and seal.model_copy(update={"labels": sealed.labels}) != sealed:
            raise GaitluError(f"{store} is already sealed, and its purpose, terms and expiry cannot be changed.")
    if has_work(store, manifest, seal):
        if unbuilt := unbuilt_videos(manifest):
            click.echo(
                f"{store} is unfinished: its last build stopped or failed with {counted(unbuilt, 'video')} still to "
                "do. Run that build again first, or they stay out for good.",
                err=True,
            )
        click.echo(f"Sealing {store} until {seal.expires}, for: {seal.purpose}", err=True)
        if columns := label_columns(read_index(store)):
            click.echo(f"Its labels ({', '.join(columns)}) {_LABEL_EFFECTS[seal.labels]}.", err=True)
        if not sealed:
            click.echo(
                "Every id changes. No build can add to it or repair it, and forget will take only ids.", err=True
            )
        if not yes:
            click.confirm("Go on?" if sealed else "Destroy the ledger and seal the dataset?", abort=True, err=True)
    state = "now" if seal_dataset(store, seal) else "already"
    click.echo(f"{store} is {state} sealed until {seal.expires}. Its terms are in {CARD_NAME}.")


def _given(purpose: str | None, terms: Path | None, expires: datetime.datetime | None) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if purpose is not None:
        given["purpose"] = purpose.strip()
    if terms is not None:
        try:
            given["terms"] = terms.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError:
            raise SettingsError(f"{terms} is not UTF-8 text") from None
    if empty := [name for name, text in given.items() if not text]:
        raise SettingsError(f"--{empty[0]} is empty")
    if expires is not None:
        if expires.date() < datetime.date.today():
            raise SettingsError(f"--expires {expires.date()} is in the past")
        given["expires"] = expires.date()
    return given
