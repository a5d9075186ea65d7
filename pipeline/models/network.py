"""Running a model on crops. This is the CPU runtime; `torch_network` is the GPU's."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from gaitlu.pipeline.format.store import atomic_file
from gaitlu.pipeline.models.weights import cache_folder
from gaitlu.pipeline.video.picture import Crop

# Takes N crops that share a canvas size, and returns each of the model's outputs as an array [N, ...].
Network = Callable[[Sequence[Crop]], Sequence[np.ndarray]]
_ONE_THREAD = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
_CANVASES_KEPT, _FILES_KEPT = 2, 32  # compiled models in memory, and on disk
_PROCESSOR_PROPERTIES = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES", "INFERENCE_PRECISION_HINT")


def run_by_canvas(network: Network, crops: Sequence[Crop]) -> list[tuple[np.ndarray, ...]]:
    """Each crop's outputs, from one batch for each size of canvas."""
    outputs: dict[int, tuple[np.ndarray, ...]] = {}
    for canvas in {crop.canvas for crop in crops}:
        rows = [row for row, crop in enumerate(crops) if crop.canvas == canvas]
        outputs.update(zip(rows, zip(*network([crops[row] for row in rows]))))
    return [outputs[row] for row in range(len(crops))]


@cache
def openvino_core() -> Any:
    import openvino

    core = openvino.Core()
    if os.environ.get("GAITLU_NO_BF16"):
        core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return core


def last_line(error: Exception) -> str:
    """The cause of an error of OpenVINO's, which starts with its own source lines."""
    return str(error).strip().rpartition("\n")[2]


@dataclass(frozen=True)
class Graph:
    """An OpenVINO model as bytes, so that it can travel to any node. Its input is uint8 RGB [1, height, width, 3]."""

    xml: bytes
    weights: bytes

    @classmethod
    def of(cls, model: Any, channels_first: bool, mean: Sequence[float], std: Sequence[float]) -> Self:
        """From a model whose input is (RGB / 255 - mean) / std."""
        import openvino
        from openvino.preprocess import PrePostProcessor

        steps = PrePostProcessor(model)
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW" if channels_first else "NHWC"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32)
        if any(mean):
            steps.input().preprocess().mean([255 * value for value in mean])
        steps.input().preprocess().scale([255 * value for value in std])
        return cls.saved(steps.build())

    @classmethod
    def saved(cls, model: Any) -> Self:
        """From a model that already has this input."""
        import openvino

        with tempfile.TemporaryDirectory() as folder:
            xml = Path(folder) / "model.xml"
            openvino.save_model(model, xml, compress_to_fp16=False)
            return cls(xml.read_bytes(), xml.with_suffix(".bin").read_bytes())

    def model(self, canvas: tuple[int, int]) -> Any:
        model = openvino_core().read_model(self.xml, self.weights)
        model.reshape([1, canvas[1], canvas[0], 3])
        return model


class CpuNetwork:
    """Each call runs on a single-threaded copy of the model that no other call is using.

    For models this small that is faster than one copy on many threads, and results do not depend on the thread count.
    """

    def __init__(self, graph: Graph, select: Callable[[np.ndarray], np.ndarray] = np.asarray) -> None:
        import openvino

        # OpenVINO deadlocks when two threads make a process's first call of this together, as `infer` would:
        # one holds the GIL, and the other the guard of a C++ static.
        openvino.Type.u8.to_dtype()
        self._select, self._compiling = select, threading.Lock()
        self._copies = lru_cache(maxsize=_CANVASES_KEPT)(partial(_Copies, graph))

    def __call__(self, crops: Sequence[Crop]) -> Sequence[np.ndarray]:
        with self._compiling:
            copies = self._copies(crops[0].canvas)
            request = copies.take()
        image, results = request.get_input_tensor().data[0], []
        for crop in crops:
            image[:] = crop.draw()
            results.append([self._select(output).copy() for output in request.infer(share_outputs=True).to_tuple()])
        copies.idle.append(request)
        return [np.concatenate(output) for output in zip(*results)]


class _Copies:
    """The copies of a model that are compiled for one canvas.

    Loading a compiled model takes a quarter of the time of compiling it, so it is kept on disk.
    """

    def __init__(self, graph: Graph, canvas: tuple[int, int]) -> None:
        import openvino

        processor = [openvino_core().get_property("CPU", name) for name in _PROCESSOR_PROPERTIES]
        key = hashlib.sha256(repr((canvas, processor, openvino.get_version())).encode() + graph.xml)
        key.update(graph.weights)
        self._graph, self._canvas = graph, canvas
        self._file = cache_folder() / "compiled" / f"{key.hexdigest()[:32]}.blob"
        self.idle: list[Any] = []

    def take(self) -> Any:
        if self.idle:
            return self.idle.pop()
        with suppress(OSError, RuntimeError):  # not there yet, or damaged
            return openvino_core().import_model(self._file.read_bytes(), "CPU", _ONE_THREAD).create_infer_request()
        compiled = openvino_core().compile_model(self._graph.model(self._canvas), "CPU", _ONE_THREAD)
        with suppress(OSError):  # a cluster's node may have no folder to write to
            with atomic_file(self._file) as file:
                file.write(compiled.export_model().getbuffer())
            for old in sorted(self._file.parent.glob("*.blob"), key=os.path.getmtime)[:-_FILES_KEPT]:
                old.unlink()
        return compiled.create_infer_request()
