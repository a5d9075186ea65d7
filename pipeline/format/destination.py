"""Checking that a command may write to the place that the user named."""

import re
from collections.abc import Callable

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import INDEX_NAME
from gaitlu.pipeline.format.manifest import MANIFEST_NAME
from gaitlu.pipeline.format.shard import SHARD_NAME, shard_file
from gaitlu.pipeline.format.store import PARTIAL_SUFFIX, Store

_ADVICE = "Choose a new or empty folder with -o."


def require_empty(store: Store, is_ours: Callable[[str], object] = lambda name: False) -> set[str]:
    """Refuse a file, or a folder that holds anything but what an interrupted command left. Returns those files."""
    if store.path and store.path.exists() and not store.path.is_dir():
        raise GaitluError(f"{store} is a file. {_ADVICE}")
    names = set()
    for name in filter(None, store.names()):
        if not (name.endswith((PARTIAL_SUFFIX, ".DS_Store")) or is_ours(name)):
            raise GaitluError(f"{store} is not empty: it holds other files, such as {name}. {_ADVICE}")
        names.add(name)
    return names


def unfinished_dataset(store: Store) -> set[str]:
    """The files of an interrupted import or render, which may be replaced. A finished one has a manifest."""
    if store.exists(MANIFEST_NAME):
        raise GaitluError(f"{store} is already a dataset. Choose another with -o, or remove it first.")
    return require_empty(store, lambda name: name == INDEX_NAME or re.fullmatch(shard_file(SHARD_NAME.pattern), name))
