"""Torch models are exported for the CPU runtime once, and cached.

An export runs in a process of its own, so that torch stays out of a CPU build's processes.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import atomic_file
from gaitlu.pipeline.models.network import Graph
from gaitlu.pipeline.models.weights import cache_folder

Export = tuple[dict[str, Any], Graph]  # what the exporter has to say about the model, as JSON, and the model


def cached_export(key: str, module: str, source: Path, role: str, *numbers: int) -> Export:
    """`module` is run as a program that calls `run_export`. `key` must name everything that decides its result."""
    cached = cache_folder() / "exports" / f"{key}.npz"
    if not cached.exists():
        print(f"Exporting the {role} for the CPU, once.", file=sys.stderr)
        command = [sys.executable, "-P", "-m", module, str(cached), str(source), *map(str, numbers)]
        export = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if export.returncode:
            cause = export.stderr.strip().rpartition("\n")[2]
            raise GaitluError(f"Cannot use {source} as a {role}: {cause}")
    with np.load(cached) as arrays:
        return json.loads(str(arrays["spec"])), Graph(arrays["xml"].tobytes(), arrays["weights"].tobytes())


def run_export(export: Callable[..., Export]) -> None:
    """The other side of `cached_export`: calls `export(source, *numbers)`, and saves the result."""
    target, source, *numbers = sys.argv[1:]
    try:
        spec, graph = export(Path(source), *map(int, numbers))
        with atomic_file(Path(target)) as file:
            xml, weights = np.frombuffer(graph.xml, np.uint8), np.frombuffer(graph.weights, np.uint8)
            np.savez(file, spec=json.dumps(spec), xml=xml, weights=weights)
    except Exception as error:  # a damaged checkpoint can raise anything
        sys.exit(" ".join(str(error).split())[:300] or type(error).__name__)
