"""One self-contained HTML page about a dataset or a training run."""

import os
from pathlib import Path

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.manifest import MANIFEST_NAME
from gaitlu.pipeline.format.store import Store, atomic_file
from gaitlu.report.dataset import dataset_page
from gaitlu.report.page import is_report
from gaitlu.report.run import is_run, run_page

__all__ = ["write_report"]


def write_report(location: str | os.PathLike[str], output: Path | None = None, samples: int = 8, seed: int = 0) -> Path:
    """Write the page and return its path, which by default is `NAME-report.html` in the current folder.

    A dataset's page shows `samples` random sequences, picked by `seed`, and as many of the worst.
    """
    store = Store(location)
    name = Path(store.location).name
    if output is None:
        output = Path(f"{name}-report.html")
        if output.exists() and not is_report(output):
            raise GaitluError(f"{output} exists and is not a gaitlu report. Name another file with -o.")
    if store.path and is_run(store.path):
        page = run_page(store.path)
    elif store.exists(MANIFEST_NAME):
        if store.path and output.resolve().is_relative_to(store.path):
            # It would outlive `forget`, and be shared along with the dataset.
            raise SettingsError(f"{output} is inside the dataset. Name a file outside it with -o.")
        page = dataset_page(Dataset(location), name, samples, seed)
    else:
        raise GaitluError(f"{store} is neither a dataset nor a training run")
    with atomic_file(output) as file:
        file.write(page.encode(errors="replace"))
    return output
