"""MediaPipe's pose landmark model, rewired to skip work that a 64 px silhouette does not need.

No weight is trained or fitted here. Both changes follow from the graph itself.
"""

from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops

from gaitlu.pipeline.models.network import openvino_core
from gaitlu.pipeline.video.picture import PAD_GREY

SIZE_PX = 256
# Nose, eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, left before right.
COCO_JOINTS = (0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28)
_MASK, _LANDMARKS, _PRESENCE = "Identity_2", "Identity", "Identity_1"
_JOIN_SIDE = 32  # the side of the feature map at which a narrow input is widened to the square
# Turns a kernel of three taps into its equal at half the resolution. There an outer tap falls halfway between two
# pixels, so each of them gets half of its weight.
_FINE_TO_COARSE = np.array([[0.5, 0, 0], [0.5, 1, 0.5], [0, 0, 0.5]], np.float32)


def rewire(original: Any) -> Any:
    """Takes RGB [1, 256, width, 3] from 0 to 1. Gives mask logits [1, 1, 128, width / 2], landmarks and presence."""
    names = {output.any_name for output in original.outputs}
    if not {_MASK, _LANDMARKS, _PRESENCE} <= names or list(original.input().shape) != [1, SIZE_PX, SIZE_PX, 3]:
        raise ValueError("it is not a MediaPipe Pose landmark model")
    mask, landmarks, presence = (original.output(name).node.input_value(0) for name in (_MASK, _LANDMARKS, _PRESENCE))
    image = original.get_parameters()[0]
    _halve_mask_head(_nodes_of(mask, image))
    openvino.Model([mask], [image]).validate_nodes_and_infer_types()
    padding_px = _allow_narrow_input(mask, landmarks, image)
    shift = ops.multiply(ops.convert(padding_px, "f32"), np.array([1, 0, 0, 0, 0], np.float32))
    outputs = [ops.transpose(mask, [0, 3, 1, 2]), ops.subtract(ops.reshape(landmarks, [1, -1, 5], False), shift)]
    model = openvino.Model([*(node.output(0) for node in outputs), presence], [image])
    model.reshape([1, SIZE_PX, -1, 3])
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


def _allow_narrow_input(mask: Any, landmarks: Any, image: Any) -> Any:
    """Most of the square around an upright person is grey padding, whose fine features are always the same.

    So the early, high-resolution layers run on the middle strip alone. The later ones need the whole square, and get
    precomputed features of grey for its sides. Returns the node that holds the width left out on each side.
    """
    encoder = [node for node in _nodes_of(landmarks, image) if _side(node) == _JOIN_SIDE]
    features = encoder[-1].output(0)
    on_grey = openvino_core().compile_model(
        openvino.Model([features], [image]), "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    )
    grey = ops.constant(on_grey([np.full(image.shape, PAD_GREY / 255, np.float32)])[0].copy())
    upsamplings = [node for node in _nodes_of(mask, image) if node.get_type_name() == "Interpolate"]

    width_px = ops.gather(ops.shape_of(image), [2], 0)
    padding_px = ops.divide(ops.subtract(_whole(SIZE_PX), width_px), _whole(2))
    left = ops.divide(padding_px, _whole(SIZE_PX // _JOIN_SIDE))
    right = ops.subtract(_whole(_JOIN_SIDE), left)
    readers = features.get_target_inputs()
    square = ops.concat([_columns(grey, _whole(0), left), features, _columns(grey, right, _whole(_JOIN_SIDE))], 3)
    for reader in readers:
        reader.replace_source_output(square.output(0))
    for node in upsamplings:
        if _side(node) == _JOIN_SIDE:
            for reader in node.output(0).get_target_inputs():
                reader.replace_source_output(_columns(node, left, right).output(0))
        elif _side(node) > _JOIN_SIDE:
            size = ops.concat([_whole(_side(node)), ops.divide(width_px, _whole(SIZE_PX // _side(node)))], 0)
            node.input(1).replace_source_output(size.output(0))
    return padding_px


def _nodes_of(output: Any, image: Any) -> list[Any]:
    return list(openvino.Model([output], [image]).get_ordered_ops())


def _side(node: Any) -> int:
    shape = node.get_output_partial_shape(0)
    return int(shape[2].get_length()) if len(shape) == 4 and shape[0] == 1 else 0


def _whole(number: int) -> Any:
    return ops.constant(np.array([number], np.int64))


def _columns(features: Any, start: Any, stop: Any) -> Any:
    return ops.slice(features, start, stop, _whole(1), _whole(3))
