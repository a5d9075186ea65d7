"""Reading a segmenter's files into a description and a graph."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.models.export_cache import cached_export
from gaitlu.pipeline.models.network import Graph, last_line, openvino_core
from gaitlu.pipeline.models.weights import MAX_WEIGHTS_BYTES, digest
from gaitlu.pipeline.stages.segment import SegmenterSpec, SegmentSettings

_PADDLESEG_SIZE_PX = (192, 192)
_MEDIAPIPE_EXPORT_VERSION = 1  # raise it with any change to `mediapipe_graph`
_HALF = (0.5, 0.5, 0.5)


def read_segmenter(path: Path, settings: SegmentSettings, int8: bool) -> tuple[SegmenterSpec, Graph]:
    try:
        if path.suffix.lower() == ".tflite":
            return _read_mediapipe(path, int8)
        if path.suffix.lower() != ".zip":
            return _read_paddleseg(path, settings)
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WEIGHTS_BYTES:
                raise ValueError(f"it unpacks to over {MAX_WEIGHTS_BYTES >> 20} MB")
            archive.extractall(folder)
            return _read_paddleseg(Path(folder), settings)
    except (RuntimeError, ValueError, zipfile.BadZipFile, yaml.YAMLError) as error:
        raise GaitluError(f"Cannot use {path} as a segmenter: {last_line(error)}") from None


def _read_mediapipe(path: Path, int8: bool) -> tuple[SegmenterSpec, Graph]:
    key = f"{digest(path)[:32]}{'-int8' * int8}-v{_MEDIAPIPE_EXPORT_VERSION}"
    spec, graph = cached_export(key, "gaitlu.pipeline.models.mediapipe_graph", path, "segmenter", int(int8))
    return SegmenterSpec(tuple(spec["canvas"]), joints=tuple(spec["joints"])), graph


def _read_paddleseg(path: Path, settings: SegmentSettings) -> tuple[SegmenterSpec, Graph]:
    import openvino

    file = _model_file(path) if path.is_dir() else path
    stated = _deploy_transforms(file.with_name("deploy.yaml")) if file.suffix == ".pdmodel" or path.is_dir() else {}
    model = _read_graph(file)
    shape = model.inputs[0].partial_shape
    if len(model.inputs) != 1 or len(shape) != 4 or not shape[1].compatible(openvino.Dimension(3)):
        raise ValueError("it does not take one RGB image as [batch, 3, height, width]")
    if file.suffix != ".pdmodel" and "x" not in model.input().names and None in (settings.mean, settings.std):
        raise SettingsError(
            f"{path.name} is not a PaddleSeg export, so say how its input is scaled. For RGB from 0 to 1: "
            "--set segment.mean=[0,0,0] --set segment.std=[1,1,1]"
        )
    fixed = (shape[3].get_length(), shape[2].get_length()) if shape[2].is_static and shape[3].is_static else None
    width, height = settings.size_px or fixed or stated.get("Resize", {}).get("target_size", _PADDLESEG_SIZE_PX)
    model.reshape([1, 3, height, width])
    scaling = stated.get("Normalize", {})
    graph = Graph.of(
        openvino.Model([model.output(0)], model.get_parameters()),
        channels_first=True,
        mean=settings.mean or np.broadcast_to(scaling.get("mean", _HALF), 3).tolist(),
        std=settings.std or np.broadcast_to(scaling.get("std", _HALF), 3).tolist(),
    )
    output = model.output(0).partial_shape
    if len(output) not in (3, 4):
        raise ValueError(f"its output has the shape {output}, which is no mask")
    if len(output) == 4 and 1 < output[1].get_length() <= settings.person_class:
        raise SettingsError(f"segment.person_class is {settings.person_class}, but {path.name} has {output[1]} classes")
    return SegmenterSpec((width, height), settings.stretch, settings.person_class), graph


def _read_graph(file: Path) -> Any:
    parameters = file.with_suffix(".pdiparams")
    return (
        openvino_core().read_model(file, parameters) if file.suffix == ".pdmodel" else openvino_core().read_model(file)
    )


def _model_file(folder: Path) -> Path:
    for suffix in ("pdmodel", "onnx"):
        files = sorted(file for file in folder.rglob(f"*.{suffix}") if not file.name.startswith("."))
        if len(files) > 1:
            raise ValueError(f"it holds several models: {', '.join(file.name for file in files[:5])}")
        if files:
            return files[0]
    if any(folder.rglob("*.pdiparams")):
        raise ValueError("it is in Paddle 3's JSON format. Convert it with paddle2onnx, and give the .onnx file")
    raise ValueError("it holds no .pdmodel or .onnx file")


def _deploy_transforms(file: Path) -> dict[str, dict[str, Any]]:
    """The preprocessing that PaddleSeg's exporter notes beside a model, by the name of the step."""
    if not file.is_file():
        return {}
    deploy = yaml.safe_load(file.read_bytes()) or {}
    return {step["type"]: step for step in deploy.get("Deploy", {}).get("transforms", [])}
