"""`--audit`: for each input, where in its frames every stored silhouette came from."""

from collections.abc import Callable, Iterable
from pathlib import Path

from gaitlu.ledger.database import Ledger
from gaitlu.pipeline.audit import write_kept
from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import Store
from gaitlu.sources import Source


def prepare_audit_folder(folder: Path, dataset: Store) -> None:
    if dataset.path and folder.is_relative_to(dataset.path):
        raise SettingsError("--audit ties silhouettes to their source, so its folder must be outside the dataset")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def write_audit(
    folder: Path, inputs: Iterable[Source], store: Store, ledger: Ledger, note: Callable[[str], None]
) -> None:
    dataset = Dataset(store.location)
    row_of = {sequence_id: row for row, sequence_id in enumerate(dataset.index["id"].to_pylist())}
    walkers = dataset.column("walker")
    for number, source in enumerate(inputs, 1):
        table_path, arrays_path = folder / f"{number:04d}.txt", folder / f"{number:04d}.npz"
        video = ledger.find(source.key)[0]
        ids = [walk.id for walk in ledger.walks(video.id) if walk.id in row_of] if video else []
        contents = [content for sequence_id in ids if (content := ledger.audit_rows(sequence_id))]
        if len(contents) < len(ids):
            note(f"{source}: no audit files, since it was built without --audit")
        if video is None or len(contents) < len(ids):
            table_path.unlink(missing_ok=True)
            arrays_path.unlink(missing_ok=True)
            continue
        rows = [row_of[sequence_id] for sequence_id in ids]
        write_kept(table_path, ids, [walkers[row] for row in rows], contents, list(map(dataset.silhouettes, rows)))
