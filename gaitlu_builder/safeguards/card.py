"""The dataset card: what a sealed dataset is, and the terms on which it is shared."""

import datetime

from gaitlu.pipeline.format.manifest import Manifest, Seal

CARD_NAME = "DATASET_CARD.md"
DEFAULT_PURPOSE = "Non-commercial research on gait recognition."
DEFAULT_TERMS = """\
- Use this dataset only for the purpose above, and keep it secure.
- Do not try to learn who anyone in it is, label it with identities, or reconstruct the footage.
- Do not use it for surveillance, or for analyses that disadvantage a person or a group.
- Do not pass it on. Refer others to its distributor.
- Remove any sequence that its distributor asks you to remove.
- Delete every copy after the expiry date."""
DEFAULT_LIFE_YEARS = 20  # as GaitLU-1M
_ORIGINS = {
    "built": "built from videos",
    "imported": "imported from a dataset whose own terms also apply",
    "rendered": "rendered, so that they show no real person",
}


def default_seal() -> Seal:
    today = datetime.date.today()
    expires = today.replace(year=today.year + DEFAULT_LIFE_YEARS)  # a multiple of four, so 29 February exists
    return Seal(purpose=DEFAULT_PURPOSE, terms=DEFAULT_TERMS, expires=expires, labels="rename")


def render_card(manifest: Manifest, seal: Seal, labels: list[str]) -> str:
    """It gives no counts, which an opt-out would make untrue."""
    origin = _ORIGINS[manifest.kind]
    flow = "" if manifest.flow_source is None else f" It also holds optical flow ({manifest.flow_source})."
    labelled = f"The index has labels ({', '.join(labels)}), which group sequences." if labels else "It has no labels."
    if "subject" in labels and seal.labels == "rename":
        labelled += " Its subjects are random numbers."
    models = "".join(f"- {role}: SHA-256 `{digest}`\n" for role, digest in sorted(manifest.models.items()))
    return f"""\
# Dataset card

**This dataset is biometric data.** The way a person walks can identify them, even from a silhouette.

## Purpose

{seal.purpose}

## Terms

{seal.terms}

## Expiry

It may be used up to and including {seal.expires}. After that, `gaitlu train` refuses it.

## Contents

Sequences of 64x64 silhouettes, with skeletons where the segmenter gave them, {origin}.{flow}
It holds no colour pixels, links, file names or times. The ids and the order are random.
Sequences with one `walker` id are pieces of one walk. {labelled}

`gaitlu info DATASET` gives its size, `gaitlu verify DATASET` checks a copy, and `manifest.json` has its settings.

{models}{chr(10) * bool(models)}## Opting out

Tell the distributor the sequence's id. `gaitlu forget DATASET --sequence ID` removes it from a copy,
with the rest of its walker.
"""
