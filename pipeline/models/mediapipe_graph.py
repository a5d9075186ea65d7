"""MediaPipe's pose landmark model, rewired to skip work that a 64 px silhouette does not need.

No weight is trained or fitted here. Both changes follow from the graph itself.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops

from gaitlu.pipeline.models.export_cache import Export, run_export
from gaitlu.pipeline.models.int8 import with_int8_pointwise
from gaitlu.pipeline.models.network import Graph, last_line, openvino_core
from gaitlu.pipeline.models.weights import SEGMENTERS, digest
from gaitlu.pipeline.stages.segment import SegmenterSpec
from gaitlu.pipeline.video.picture import PAD_GREY

SIZE_PX = 256
STRIP = (112, 224)  # width, height: the middle of the square, which an upright person fills
# Nose, eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, left before right.
COCO_JOINTS = (0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28)
_MASK, _LANDMARKS, _PRESENCE = "Identity_2", "Identity", "Identity_1"
# Deep features reach beyond the person. So the last block on a feature map of these sides widens the strip to a window,
# given in the square's pixels. A narrower one costs nothing on street footage, but loses frames of KTH's side views.
Windows = dict[int, tuple[int, int]]
_WINDOWS: Windows = {32: (192, 256), 8: (256, 256)}
_SAFE_WINDOWS: Windows = {32: (256, 256)}
# Turns a kernel of three taps into its equal at half the resolution. There an outer tap falls halfway between two
# pixels, so each of them gets half of its weight.
_FINE_TO_COARSE = np.array([[0.5, 0, 0], [0.5, 1, 0.5], [0, 0, 0.5]], np.float32)


def rewire(original: Any, windows: Windows) -> Any:
    """Takes the strip as RGB [1, height, width, 3] from 0 to 1. Gives half-size mask logits, landmarks and presence."""
    names = {output.any_name for output in original.outputs}
    if not {_MASK, _LANDMARKS, _PRESENCE} <= names or list(original.input().shape) != [1, SIZE_PX, SIZE_PX, 3]:
        raise ValueError("it is not a MediaPipe Pose landmark model")
    mask, landmarks, presence = (original.output(name).node.input_value(0) for name in (_MASK, _LANDMARKS, _PRESENCE))
    image = original.get_parameters()[0]
    _halve_mask_head(_nodes_of(mask, image))
    _narrow_to_strip(mask, landmarks, image, windows)
    corner = np.array([*(SIZE_PX - np.array(STRIP)) / 2, 0, 0, 0], np.float32)
    outputs = [ops.transpose(mask, [0, 3, 1, 2]), ops.subtract(ops.reshape(landmarks, [1, -1, 5], False), corner)]
    model = openvino.Model([*(node.output(0) for node in outputs), presence], [image])
    model.validate_nodes_and_infer_types()
    return model


def _halve_mask_head(nodes: list[Any]) -> None:
    """The last layers only smooth the mask after doubling it to 256 px, and take 40% of the time. Run them at 128."""
    start = max(place for place, node in enumerate(nodes) if node.get_type_name() == "Interpolate")
    nodes[start].output(0).replace(nodes[start].input_value(0))
    for node in nodes[start:]:
        if "Convolution" in node.get_type_name() and node.input_value(1).shape[-1] == 3:
            kernel = ops.matmul(
                ops.matmul(_FINE_TO_COARSE, node.input_value(1), False, False), _FINE_TO_COARSE, False, True
            )
            node.input(1).replace_source_output(kernel.output(0))
    # Vector code fills eight output channels at once, and the logits have one. Channel by channel is twice as fast.
    last = [node for node in nodes if node.get_type_name() == "Convolution"][-1]
    channels, ones = last.input_value(0).shape[1], [1, 1]
    kernels = ops.reshape(last.input_value(1), [channels, 1, 1, 3, 3], False)
    filtered = ops.group_convolution(last.input_value(0), kernels, ones, ones, ones, ones)
    total = ops.convolution(filtered, np.ones((1, channels, 1, 1), np.float32), ones, [0, 0], [0, 0], ones)
    last.output(0).replace(total.output(0))


def _narrow_to_strip(mask: Any, landmarks: Any, image: Any, windows: Windows) -> None:
    """Most of the square around an upright person is grey padding, whose features are always the same.

    So the layers run on the middle alone. Where it widens, precomputed features of grey fill the sides.
    """
    nodes, for_landmarks = _nodes_of(mask, image), {node.name for node in _nodes_of(landmarks, image)}
    # A block begins with a 1x1 convolution that adds channels. Its input is the smallest tensor to widen.
    last_blocks = {
        node.output(0).shape[2]: node
        for node in nodes
        if node.name in for_landmarks
        and node.get_type_name() == "Convolution"
        and node.output(0).shape[1] > node.input_value(0).shape[1]
    }
    inputs = [last_blocks[side].input_value(0) for side in windows]
    on_grey = openvino_core().compile_model(
        openvino.Model(inputs, [image]), "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    )
    greys = on_grey([np.full(image.shape, PAD_GREY / 255, np.float32)]).to_tuple()
    to_widen = {last_blocks[side].name: (grey, window) for (side, window), grey in zip(windows.items(), greys)}
    image.set_partial_shape(openvino.PartialShape([1, STRIP[1], STRIP[0], 3]))
    for node in nodes:
        if node.name in to_widen:
            node.input(0).replace_source_output(_widened(node.input_value(0), *to_widen[node.name]))
        elif node.get_type_name() == "Interpolate":
            node.input(1).replace_source_output(ops.constant(2 * _size(node.input_value(0))).output(0))
        elif node.get_type_name() == "Add" and min(port.shape[-1] for port in node.input_values()) > 1:
            # The decoder meets the encoder's finer features, which cover less.
            size = np.minimum(*map(_size, node.input_values()))
            for port in node.inputs():
                port.replace_source_output(_middle(port.get_source_output(), size))
        node.validate_and_infer_types()


def _widened(features: Any, grey: np.ndarray, window: tuple[int, int]) -> Any:
    """`grey` holds the same features of the whole square, when it is all padding."""
    size = np.array(window[::-1]) * grey.shape[2] // SIZE_PX
    (top, left), (rows, columns) = (grey.shape[2:] - size) // 2, (size - _size(features)) // 2
    sides = grey[:, :, top : top + size[0], left : left + size[1]].copy()
    sides[:, :, rows : size[0] - rows, columns : size[1] - columns] = 0
    padding = np.array([0, 0, rows, columns])
    return ops.add(ops.pad(features, padding, padding, "constant"), sides).output(0)


def _middle(features: Any, size: np.ndarray) -> Any:
    start = (_size(features) - size) // 2
    return ops.slice(features, start, start + size, [1, 1], [2, 3]).output(0) if start.any() else features


def _size(features: Any) -> np.ndarray:
    """Rows and columns."""
    return np.array(list(features.shape)[2:])


def _nodes_of(output: Any, image: Any) -> list[Any]:
    return list(openvino.Model([output], [image]).get_ordered_ops())


def _export(path: Path, int8: int) -> Export:
    # Only the published models have been scored with narrow windows and int8.
    scored = digest(path) in {published.sha256 for published in SEGMENTERS.values()}
    try:
        model = rewire(openvino_core().read_model(path), _WINDOWS if scored else _SAFE_WINDOWS)
    except RuntimeError as error:
        raise ValueError(last_line(error)) from None
    graph = Graph.of(model, channels_first=False, mean=[0, 0, 0], std=[1, 1, 1])
    if int8 and scored:
        graph = Graph.saved(with_int8_pointwise(graph.model(STRIP)))
    return asdict(SegmenterSpec(STRIP, joints=COCO_JOINTS)), graph


if __name__ == "__main__":
    run_export(_export)
