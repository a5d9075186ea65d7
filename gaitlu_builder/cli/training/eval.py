"""`gaitlu eval`"""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gaitlu.cli.options import DEFAULT_DATASET, device_option, json_option
from gaitlu.cli.training.embed import model_option

if TYPE_CHECKING:
    from gaitlu.training.evaluation import Embeddings, Protocol

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_WORTH_A_GPU = 10**12  # sequences x values: below this, a CPU is done before torch has started
_PROTOCOLS = """\b
Protocols:
  casia-b, casia-b-star   74 training and 50 test subjects, across views
  casia-b-62              62 and 62
  casia-c-24, -62, -100   that many for training; tests 101-153
  casia-c                 trains on 001-024 and tests everyone else
  casia-a                 10 and 10, across views
  ou-mvlp                 all probes, and matchable probes
  gait3d                  needs --partition, the benchmark's own file
  ccpg                    cl, up, dn and bg, across views and as re-identification
  sustech1k               needs --partition, the benchmark's own file
  grew                    a local score, and --submission
  custom, custom-views    your own --subjects, --gallery and --probe
"""


@click.command("eval", epilog=_PROTOCOLS)
@click.argument("model", required=False, metavar="[RUN|CHECKPOINT]")
@click.option("--data", metavar="DATASET", help=f"The labelled dataset to embed. [default: {DEFAULT_DATASET}]")
@click.option("--embeddings", "embeddings_file", type=_FILE, help="Score this file from `gaitlu embed`.")
@click.option("--protocol", "protocol_name", required=True, metavar="NAME", help="One of those below.")
@click.option("--partition", type=_FILE, help="JSON with TRAIN_SET and TEST_SET, as OpenGait writes it.")
@click.option("--subjects", multiple=True, metavar="LIST", help="Test these subjects, such as 025-050 or ann,bo.")
@click.option("--gallery", multiple=True, metavar="LIST", help="The gallery's conditions, such as d1 or 'fn*'.")
@click.option("--probe", multiple=True, metavar="LIST", help="The probes' conditions. Each gets a score.")
@click.option(
    "--distance",
    type=click.Choice(["euclidean", "cosine"], case_sensitive=False),
    default="euclidean",
    show_default=True,
)
@click.option(
    "--within-recordings", is_flag=True, help="Let sequences with equal labels match each other. It flatters a model."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the JSON and the heat map here. [default: RUN/eval for a run]",
)
@click.option("--submission", type=_NEW_FILE, help="For grew: write the .zip that its server takes, or a .csv.")
@click.option("--template", type=_FILE, help="For --submission: the organisers' sample, to fill in.")
@model_option
@device_option
@json_option
def command(
    model: str | None,
    data: str | None,
    embeddings_file: Path | None,
    protocol_name: str,
    partition: Path | None,
    subjects: tuple[str, ...],
    gallery: tuple[str, ...],
    probe: tuple[str, ...],
    distance: str,
    within_recordings: bool,
    output: Path | None,
    submission: Path | None,
    template: Path | None,
    model_code: str | None,
    device: str,
    as_json: bool,
) -> None:
    """Score a model, or its embeddings, under a benchmark's protocol.

    The name mean-silhouette in place of a model scores the baseline that needs no training.
    """
    if (model is None) == (embeddings_file is None):
        raise click.UsageError("Give either a model (RUN or CHECKPOINT) or --embeddings.")
    if embeddings_file and (data or model_code):
        raise click.UsageError("--embeddings are made and labelled already, so --data and --model would not be used.")
    if (submission and protocol_name.lower() != "grew") or (template and not submission):
        raise click.UsageError("--submission needs --protocol grew, and --template needs --submission.")

    from gaitlu.training.evaluation import Embeddings, evaluate, grew

    protocol = _protocol(protocol_name, partition, subjects, gallery, probe)
    sample = grew.read_template(template) if template else None
    if embeddings_file:
        embeddings = Embeddings.load(embeddings_file)
    else:
        embeddings = _embed_test_subjects(
            str(model), model_code, data or DEFAULT_DATASET, protocol, device, within_recordings
        )
    device = _scoring_device(device, embeddings)
    result = evaluate(embeddings, protocol, None, distance, device, progress=True, within_recordings=within_recordings)
    if embeddings_file and not (embeddings.origin.weights or embeddings.origin.checkpoint):
        result.notes.append("The file does not record its model, so check yourself that it left out the test subjects.")
    click.echo(json.dumps(result.as_json(), indent=2) if as_json else result.as_table())
    if submission:
        probes = grew.write_submission(embeddings, submission, sample, distance, device)
        mark = "" if probes == grew.PROBES else "PARTIAL: "
        click.echo(f"{mark}{probes:,} of GREW's {grew.PROBES:,} probes are in {submission}", err=True)
    if folder := output or (Path(model, "eval") if model and Path(model).is_dir() else None):
        click.echo(f"Saved {' and '.join(map(str, result.save(folder)))}", err=True)


def _protocol(name: str, partition_file: Path | None, *lists: tuple[str, ...]) -> "Protocol":
    from gaitlu.training.evaluation import Partition, get_protocol

    partition = Partition.read(partition_file) if partition_file else Partition()
    subjects, gallery, probes = (
        tuple(item.strip() for text in given for item in text.split(",") if item.strip()) or None for given in lists
    )
    return get_protocol(
        name,
        replace(
            partition,
            test=subjects or partition.test,
            gallery=gallery or partition.gallery,
            probes=probes or partition.probes,
        ),
    )


def _embed_test_subjects(
    model: str, model_code: str | None, data: str, protocol: "Protocol", device: str, within_recordings: bool
) -> "Embeddings":
    from gaitlu.integrity import require_sound_shards
    from gaitlu.pipeline.format.dataset import Dataset
    from gaitlu.training.evaluation import mean_silhouettes, tested_sequences
    from gaitlu.training.evaluation.baseline import BASELINE

    tested = tested_sequences(Dataset(data), protocol, within_recordings)
    require_sound_shards(tested)
    if model == BASELINE and not Path(model).exists():
        return mean_silhouettes(tested)

    from gaitlu.training.trainer.tuning import tune_process

    tune_process()

    from gaitlu.training.embedding import embed
    from gaitlu.training.trainer.checkpoint import load_encoder

    return embed(load_encoder(model, model_code), tested, device).made_by(model)


def _scoring_device(device: str, embeddings: "Embeddings") -> str:
    if device == "cpu" or (device == "auto" and len(embeddings) * embeddings.embeddings.size < _WORTH_A_GPU):
        return "cpu"
    from gaitlu.training.trainer.processes import pick_device

    return str(pick_device(device))
