"""Reading the results that `gaitlu eval` has saved."""

from pathlib import Path

from pydantic import BaseModel

from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.evaluation.labels import natural_order
from gaitlu.training.evaluation.origin import Scored
from gaitlu.training.evaluation.result import RESULT_VERSION, WARNING

RESULTS_FOLDER = "eval"  # in a run


class SavedResult(BaseModel):
    """`Result.as_json`, read back."""

    format_version: int
    protocol: str
    title: str
    distance: str
    scores: dict[str, float]
    same_view: dict[str, float]
    official: bool
    status: str
    counts: dict[str, dict[str, int | None]]
    notes: list[str]
    provenance: Scored = Scored()  # 0.1.0 recorded none
    views: list[str]
    view_pairs: dict[str, list[list[float | None]]]

    @property
    def warnings(self) -> list[str]:
        return [note for note in self.notes if note.startswith(WARNING)]


def read_results(folder: Path) -> dict[str, SavedResult]:
    """By name, and for one protocol in the order of saving. An empty file is a result that is being saved."""
    paths = sorted(folder.glob("*.json"), key=lambda path: natural_order(path.stem))
    return {path.stem: read_result(path) for path in paths if path.stat().st_size}


def read_result(path: Path) -> SavedResult:
    try:
        result = SavedResult.model_validate_json(path.read_bytes())
    except ValueError:
        raise GaitluError(f"{path} is not a result of `gaitlu eval`. Move it out of that folder.") from None
    if result.format_version > RESULT_VERSION:
        raise GaitluError(f"{path} has format version {result.format_version}. Upgrade gaitlu.")
    return result
