"""Loading an Ultralytics checkpoint, and exporting it once for the CPU runtime."""

import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.export_cache import Export, cached_export, run_export
from gaitlu.pipeline.models.int8 import calibration_pictures, int8_is_faster, quantised_if_faithful
from gaitlu.pipeline.models.network import Graph, openvino_core
from gaitlu.pipeline.models.weights import cache_folder
from gaitlu.pipeline.stages.detect import DetectorSpec

_EXPORT_VERSION = 2


def exported_detector(checkpoint: Path, sha256: str, size_px: int, allow_int8: bool) -> tuple[DetectorSpec, Graph]:
    int8 = allow_int8 and int8_is_faster()
    key = f"{sha256[:32]}-{size_px}{'-int8' * int8}-v{_EXPORT_VERSION}"
    spec, graph = cached_export(key, __name__, checkpoint, "detector", size_px, int(int8))
    return DetectorSpec(**spec), graph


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
    person_class = people[0] if people else 0
    if layout == "anchors" and type(network.model[-1]).__name__ in ("Detect", "Segment", "Pose"):
        _score_one_class(network, person_class)
        person_class = 0
    return DetectorSpec(layout, person_class, max(32, int(network.stride.max()))), model


def _score_one_class(network: Any, number: int) -> None:
    """Each class has its own row of the head's last weights, so the others can go."""
    head = network.model[-1]
    for *_, scores in head.cv3:
        scores.weight.data, scores.bias.data = scores.weight.data[[number]], scores.bias.data[[number]]
        scores.out_channels = 1
    network.names, head.no, head.nc = {0: network.names[number]}, head.no - head.nc + 1, 1


def _export(checkpoint: Path, size_px: int, int8: int) -> Export:
    import openvino

    with tempfile.TemporaryDirectory() as folder:
        spec, model = load_checkpoint(checkpoint.read_bytes(), Path(folder))
        onnx = model.export(format="onnx", imgsz=size_px, dynamic=spec.layout != "relative", simplify=False)
        network = openvino_core().read_model(onnx)
        boxes_only = openvino.Model([network.output(0)], network.get_parameters())
        graph = Graph.of(boxes_only, channels_first=True, mean=[0, 0, 0], std=[1, 1, 1])
    return asdict(spec), _in_int8(graph, spec, size_px) if int8 and spec.layout == "anchors" else graph


def _in_int8(graph: Graph, spec: DetectorSpec, size_px: int) -> Graph:
    from ultralytics.utils import ASSETS  # its two sample photographs, both of people

    photographs: Any = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in sorted(ASSETS.glob("*.jpg"))]
    model, pictures = openvino_core().read_model(graph.xml, graph.weights), calibration_pictures(photographs, size_px)
    return Graph.saved(quantised_if_faithful(model, pictures, lambda output: spec.select(output)[0, 4]))


if __name__ == "__main__":
    run_export(_export)
