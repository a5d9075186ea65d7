"""`gaitlu build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaitlu.cli.options import DEFAULT_DATASET, EXIT_SOME_INPUTS_FAILED, config_option, device_option, set_option
from gaitlu.pipeline.errors import GaitluError

if TYPE_CHECKING:
    from gaitlu.building.build import BuildResult

_FAILURES_REPEATED = 20  # each was named as it happened, perhaps days before


@click.command("build")
@click.argument("videos", nargs=-1, metavar="[VIDEO|FOLDER|URL]...")
@click.option(
    "--videos-list",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="A link or path on each line, or a CSV that may also give subject, condition and view.",
)
@click.option(
    "-o",
    "--output",
    default=DEFAULT_DATASET,
    show_default=True,
    metavar="DATASET",
    help="A folder, or s3://BUCKET/FOLDER.",
)
@click.option(
    "--preset",
    type=click.Choice(["street", "static-camera"], case_sensitive=False),
    help="street (the default) detects and segments people. static-camera subtracts the background, with no weights.",
)
@click.option("--detector", metavar="NAME|FILE", help="Any Ultralytics model.  [default: yolov8n]")
@click.option(
    "--segmenter",
    metavar="NAME|FILE",
    help="mediapipe-lite (the default), mediapipe-full, sam2.1-tiny (the best masks, but slow on a CPU), "
    "pp-humanseg, or an exported PaddleSeg model.",
)
@click.option(
    "--models",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Take weights from here, and download none. Also GAITLU_MODELS.",
)
@device_option
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="By default, as many as fit.")
@click.option("--ray-address", metavar="ADDRESS", help="Join a Ray cluster: auto, or HOST:PORT.")
@click.option(
    "--audit",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write where each silhouette came from, and colour samples of what was dropped. Keep it private.",
)
@click.option(
    "--estimate",
    "estimate_only",
    is_flag=True,
    help="Sample a few videos, project time, disk and sequences, and build nothing.",
)
@config_option
@set_option
def command(
    videos: tuple[str, ...],
    output: str,
    preset: str | None,
    detector: str | None,
    segmenter: str | None,
    audit: Path | None,
    estimate_only: bool,
    config: Path | None,
    assignments: tuple[str, ...],
    **options: Any,
) -> None:
    """Turn walking videos into a dataset of silhouettes, skeletons and optical flow.

    The same command again does only what is missing, and retries what failed.
    Exit status 3 means that the dataset was built, but some inputs failed.
    """
    from gaitlu.building.build import build
    from gaitlu.building.estimate import estimate
    from gaitlu.building.settings import choose_settings

    named = {key: name for key, name in (("detect.model", detector), ("segment.model", segmenter)) if name}
    settings = choose_settings(preset, config, assignments, named)
    if named and settings.preset == "static-camera":
        raise click.UsageError("--preset static-camera uses no detector and no segmenter.")
    if estimate_only:
        projection = estimate(videos, settings=settings, **options)
        click.echo(projection)
        failures = projection.failures
    else:
        result = build(videos, output, settings=settings, audit=audit, **options)
        _report(result)
        failures = result.failures
    if failures:
        raise SystemExit(EXIT_SOME_INPUTS_FAILED)


def _report(result: "BuildResult") -> None:
    from gaitlu.pipeline.funnel import format_funnel
    from gaitlu.wording import counted, format_duration, printable

    for line in result.yields:
        click.echo(printable(str(line)))
    click.echo(format_funnel(result.funnel))
    click.echo(
        f"\n{result.dataset} holds {counted(result.sequences, 'sequence')} of {result.silhouettes:,} silhouettes."
    )
    if result.frames_read:
        click.echo(
            f"This run added {result.added_sequences:,} from {result.frames_read:,} frames "
            f"in {format_duration(result.seconds)} ({result.frames_read / result.seconds:,.0f} frames/s)."
        )
    if result.already_built:
        click.echo(f"{result.already_built:,} of {result.inputs:,} inputs were already built.")
    if result.failures:
        lines = [printable(f"  {name}: {cause}") for name, cause in result.failures[:_FAILURES_REPEATED]]
        more = ["  and the others named above"] if len(result.failures) > len(lines) else []
        title = f"{len(result.failures):,} of {result.inputs:,} inputs failed. The same command retries them."
        click.echo("\n".join([title, *lines, *more]), err=True)
    if len(result.failures) == result.inputs:
        raise GaitluError("No input could be built.")
    if not result.sequences:
        raise GaitluError("No sequence was found. The funnel above says why.")
