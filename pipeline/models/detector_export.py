"""Loading an Ultralytics checkpoint, and exporting it once for the CPU runtime.

The export runs in a process of its own, so that torch stays out of the build's processes.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import atomic_file
from gaitlu.pipeline.models.network import Graph, openvino_core
from gaitlu.pipeline.models.weights import cache_folder
from gaitlu.pipeline.stages.detect import DetectorSpec

_EXPORT_VERSION = 1


def exported_detector(checkpoint: Path, sha256: str, size_px: int) -> tuple[DetectorSpec, Graph]:
    cached = cache_folder() / "exports" / f"{sha256[:32]}-{size_px}-v{_EXPORT_VERSION}.npz"
    if not cached.exists():
        print(f"Exporting {checkpoint.name} for the CPU, once.", file=sys.stderr)
        command = [sys.executable, "-P", "-m", __name__, str(checkpoint), str(size_px), str(cached)]
        export = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if export.returncode:
            cause = export.stderr.strip().rpartition("\n")[2]
            raise GaitluError(f"Cannot use {checkpoint} as a detector: {cause}")
    with np.load(cached) as arrays:
        spec = DetectorSpec(**json.loads(str(arrays["spec"])))
        return spec, Graph(arrays["xml"].tobytes(), arrays["weights"].tobytes())


def load_checkpoint(content: bytes, folder: Path) -> tuple[DetectorSpec, Any]:
    """A checkpoint's description and its `ultralytics.YOLO`, whose exports will be written to `folder`."""
    # The user's own Ultralytics settings may hold an account key, which would switch uploads on.
    settings_folder = cache_folder() / "ultralytics"
    settings_folder.mkdir(parents=True, exist_ok=True)
    os.environ["YOLO_CONFIG_DIR"] = str(settings_folder)
    from ultralytics import YOLO

    (folder / "detector.pt").write_bytes(content)
    model = YOLO(folder / "detector.pt", verbose=False)
    if model.task not in ("detect", "segment", "pose"):
        raise GaitluError(f"its task is {model.task}, which gives no upright boxes")
    people = [number for number, name in model.names.items() if name.lower() in ("person", "pedestrian", "people")]
    if not people and len(model.names) > 1:
        raise GaitluError("it has no class named person")
    network: Any = model.model
    is_detr = "RTDETR" in type(network.model[-1]).__name__
    if getattr(network, "end2end", False):
        # Use the head that needs NMS, as Ultralytics' export does. A checkpoint without that head ignores this.
        network.end2end = False
    layout: Any = "relative" if is_detr else "ranked" if getattr(network, "end2end", False) else "anchors"
    return DetectorSpec(layout, people[0] if people else 0, max(32, int(network.stride.max()))), model


def _export(checkpoint: Path, size_px: int, target: Path) -> None:
    import openvino

    with tempfile.TemporaryDirectory() as folder:
        spec, model = load_checkpoint(checkpoint.read_bytes(), Path(folder))
        onnx = model.export(format="onnx", imgsz=size_px, dynamic=spec.layout != "relative", simplify=False)
        network = openvino_core().read_model(onnx)
        boxes_only = openvino.Model([network.output(0)], network.get_parameters())
        graph = Graph.of(boxes_only, channels_first=True, mean=[0, 0, 0], std=[1, 1, 1])
    with atomic_file(target) as file:
        xml, weights = np.frombuffer(graph.xml, np.uint8), np.frombuffer(graph.weights, np.uint8)
        np.savez(file, spec=json.dumps(asdict(spec)), xml=xml, weights=weights)


if __name__ == "__main__":
    try:
        _export(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
    except Exception as error:  # a damaged checkpoint can raise anything
        sys.exit(" ".join(str(error).split())[:300] or type(error).__name__)
