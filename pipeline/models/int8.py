"""Post-training quantisation of convolutions."""

import platform
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from gaitlu.pipeline.models.network import openvino_core

_WEIGHT_STEPS = 63  # 7 bits: without VNNI, sums of two 8-bit products saturate
_PICTURES = 12  # the last third only checks the result
_CONFIDENT = 0.25
_MAX_SCORE_ERROR = 0.04  # the mean, over confident detections. yolov8n's is 0.02.
_BLOTCH_HEADROOM = 1.3  # for tensors that nothing bounds
_MIN_POINTWISE_WEIGHTS = 9000


def int8_is_faster() -> bool:
    """On x86 it is, with or without bf16. On other architectures it has not been measured."""
    return platform.machine().lower() in ("x86_64", "amd64")


def calibration_pictures(photographs: Sequence[np.ndarray], size_px: int) -> list[np.ndarray]:
    """uint8 RGB [1, height, width, 3]: the photographs, tiled at several scales so that their people vary in size."""
    height, pictures = max(32, size_px * 3 // 160 * 32), []
    for number, share in enumerate(np.random.default_rng(0).uniform(0.25, 1.2, _PICTURES)):
        photograph = photographs[number % len(photographs)]
        scale = share * size_px / max(photograph.shape)
        tile = cv2.resize(photograph, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        pictures.append(np.pad(tile, ((0, height), (0, size_px), (0, 0)), "wrap")[None, :height, :size_px].copy())
    return pictures


def quantised_if_faithful(model: Any, pictures: list[np.ndarray], scores: Callable[[np.ndarray], np.ndarray]) -> Any:
    """The model in int8, or the model itself if its `scores` would move. Not every network bears quantisation."""
    split = len(pictures) * 2 // 3
    candidate = quantised(model, pictures[:split], _is_hidden_convolution)
    before, after = (
        np.concatenate([scores(output) for output, *_ in _outputs(each, pictures[split:])])
        for each in (model, candidate)
    )
    errors = np.abs(before - after)[np.maximum(before, after) > _CONFIDENT]
    return candidate if len(errors) and errors.mean() <= _MAX_SCORE_ERROR else model


def with_int8_pointwise(model: Any) -> Any:
    """For MediaPipe. Its depthwise and finest layers gain nothing from int8, and would blur the mask.

    ReLU6 bounds its activations, so blotches of random colour calibrate it as well as photographs do.
    """
    height, width = list(model.input().shape)[1:3]
    random = np.random.default_rng(0)
    blotches = [random.integers(0, 256, (4 + 3 * step, 2 + 2 * step, 3), np.uint8) for step in range(16)]
    pictures = [
        cv2.resize(each, (width, height), interpolation=(cv2.INTER_NEAREST, cv2.INTER_LINEAR)[number % 2])[None]
        for number, each in enumerate(blotches)
    ]
    return quantised(model, pictures, _is_large_pointwise, _BLOTCH_HEADROOM)


def quantised(original: Any, pictures: list[np.ndarray], is_chosen: Callable[[Any], bool], headroom: float = 1) -> Any:
    """Weights get a scale for each output channel, and activations one for each tensor, measured on `pictures`."""
    import openvino
    import openvino.opset13 as ops
    from openvino.passes import ConstantFolding, Manager

    model = original.clone()
    for node in model.get_ordered_ops():
        for mark in list(node.get_rt_info()):  # these keep half-precision weights from being folded
            del node.get_rt_info()[mark]
    passes = Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(model)
    for node in model.get_ordered_ops():
        if node.get_type_name() in ("Split", "VariadicSplit"):
            _split_before_convolving(node)
    model.validate_nodes_and_infer_types()
    readers: dict[Any, list[Any]] = {}  # of each tensor
    for node in filter(is_chosen, model.get_ordered_ops()):
        readers.setdefault(node.input_value(0), []).append(node)
    if not readers:
        return original
    seen = [
        [(values.min(), values.max(), values.mean(axis=(0, 2, 3))) for values in outputs]
        for outputs in _outputs(openvino.Model(list(readers), model.get_parameters()), pictures)
    ]
    for (tensor, convolutions), statistics in zip(readers.items(), zip(*seen)):
        lows, highs, means = zip(*statistics)
        spare = 1 if tensor.node.get_type_name() == "Clamp" else headroom
        low = spare * min(*lows, 0)
        step = max(spare * max(highs) - low, 1e-6) / 255
        low = np.floor(low / step) * step  # so that zero, the padding, is exact
        limits = np.float32(low), np.float32(low + 255 * step)
        rounded = ops.fake_quantize(tensor, *limits, *limits, 256)
        for convolution in convolutions:
            weights = convolution.input_value(1).node.get_data()
            scale = np.maximum(np.abs(weights).max(axis=(1, 2, 3), keepdims=True), 1e-8) / _WEIGHT_STEPS
            steps = np.rint(weights / scale).astype(np.int8)
            stored = ops.multiply(ops.convert(ops.constant(steps), "f32"), ops.constant(scale))
            convolution.input(0).replace_source_output(rounded.output(0))
            convolution.input(1).replace_source_output(stored.output(0))
            # Rounded weights shift each output's mean, and the bias shifts it back (Nagel et al., 2019).
            shift = (weights - steps * scale).sum(axis=(2, 3)) @ np.mean(means, axis=0)
            bias = _readers(convolution)[0].input(1)
            corrected = bias.get_source_output().node.get_data() + shift[:, None, None].astype(np.float32)
            bias.replace_source_output(ops.constant(corrected).output(0))
    model.validate_nodes_and_infer_types()
    return model


def _split_before_convolving(split: Any) -> None:
    """YOLO splits channels after SiLU, which would run in floats. A convolution for each part stays in int8."""
    import openvino.opset13 as ops

    silu = split.input_value(0).node
    if silu.get_type_name() not in ("Multiply", "Swish") or split.input_value(1).node.get_data().item() != 1:
        return
    bias = silu.input_value(0).node
    if bias.get_type_name() != "Add" or not _is_hidden_convolution(convolution := bias.input_value(0).node):
        return
    geometry = {name: convolution.get_attributes()[name] for name in ("strides", "pads_begin", "pads_end", "dilations")}
    weights, biases = convolution.input_value(1).node.get_data(), bias.input_value(1).node.get_data()
    start = 0
    for part in split.outputs():
        channels = slice(start, start := start + part.partial_shape[1].get_length())
        sums = ops.convolution(convolution.input_value(0), weights[channels].copy(), **geometry)
        part.replace(ops.swish(ops.add(sums, biases[:, channels].copy())).output(0))


def _is_hidden_convolution(node: Any) -> bool:
    """SiLU or ReLU follows it. A detector's other convolutions give the boxes and scores themselves."""
    return _is_plain_convolution(node) and any(
        reader.get_type_name() in ("Sigmoid", "Swish", "Relu") for reader in _readers(_readers(node)[0])
    )


def _is_large_pointwise(node: Any) -> bool:
    if not _is_plain_convolution(node):
        return False
    outputs, inputs, *kernel = node.input_value(1).shape
    # The smallest feature maps lead to the landmarks, and take no time.
    return kernel == [1, 1] and outputs * inputs >= _MIN_POINTWISE_WEIGHTS and node.output(0).shape[2] > 4


def _is_plain_convolution(node: Any) -> bool:
    """A 2-D convolution with stored weights, then a stored bias."""
    if node.get_type_name() != "Convolution" or len(node.get_output_partial_shape(0)) != 4:
        return False
    bias, *others = _readers(node)
    return (
        not others
        and bias.get_type_name() == "Add"
        and all(each.input_value(1).node.get_type_name() == "Constant" for each in (node, bias))
    )


def _readers(node: Any) -> list[Any]:
    return [target.get_node() for target in node.output(0).get_target_inputs()]


def _outputs(model: Any, pictures: list[np.ndarray]) -> Any:
    fixed = model.clone()
    fixed.reshape(list(pictures[0].shape))
    compiled = openvino_core().compile_model(fixed, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return (compiled([picture]).to_tuple() for picture in pictures)
