"""Finding those who have opted out in a dataset without a ledger, such as a copy or a sealed one."""

from contextlib import suppress

from gaitlu.ledger.optouts.user_list import read_list
from gaitlu.ledger.walkers import hash_silhouettes
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import Store


def opted_out_sequences(store: Store) -> set[str]:
    """The ids of whole walkers. Another build or a seal gives a walk another id, so its silhouettes count too."""
    opt_outs, dataset = read_list().opt_outs, Dataset(store.location)
    found = {name for opt_out in opt_outs for name in opt_out.sequences}
    hashes = {value for opt_out in opt_outs for value in opt_out.silhouettes}
    for row, name in enumerate(dataset.column("id") if hashes else ()):
        with suppress(GaitluError):  # the check of the shards reports damage
            if hash_silhouettes(dataset.pixels(row)) in hashes:
                found.add(name)
    return set(dataset.where(walker=dataset.where(id=found).column("walker")).column("id"))
