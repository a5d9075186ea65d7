"""Running an OpenVINO graph in torch. OpenVINO reads TFLite, ONNX and Paddle files, so all of them reach the GPU.

A layer either gives what OpenVINO gives, or is refused: `_OPERATIONS` has the kinds, and `_LIMITS` their variants.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.layers import Layer, LayerGraph, Port


class TorchGraph:
    """Takes a model of fixed shapes for one image, and runs it on a batch of them."""

    def __init__(self, graph: LayerGraph, device: str, dtype: torch.dtype) -> None:
        for layer in graph.layers:
            broadcasts_as_torch = layer.attributes.get("auto_broadcast", "numpy") in ("numpy", "none")
            if not (layer.kind in _OPERATIONS and broadcasts_as_torch and _LIMITS.get(layer.kind, bool)(layer)):
                raise _refusal(layer)
        # A batch norm's variances can lie outside half precision's range.
        rounded = {source for layer in graph.layers if layer.kind != "BatchNormInference" for source in layer.sources}
        self._constants: dict[Port, Tensor] = {}
        for port, array in graph.constants.items():
            rounds = array.dtype.kind == "f" and port in rounded
            self._constants[port] = torch.tensor(array).to(device, dtype if rounds else None)
        self._graph = graph
        self._operations = _OPERATIONS | {"Convert": partial(_convert, float_type=dtype)}
        self._last_reader = {source: layer.number for layer in graph.layers for source in layer.sources}

    def __call__(self, images: Tensor) -> list[Tensor]:
        # The graph's shapes are fixed for one image. vmap shows it one image, yet runs each layer once for the batch.
        return [output[:, 0] for output in torch.vmap(self._run_one)(images[:, None])]

    def _run_one(self, image: Tensor) -> list[Tensor]:
        values = self._constants | {self._graph.input: image}
        for layer in self._graph.layers:
            result = self._operations[layer.kind](layer, *(values[source] for source in layer.sources))
            for port, tensor in enumerate(result if isinstance(result, tuple) else (result,)):
                if list(tensor.shape) != layer.shapes[port]:
                    raise _refusal(layer)
                values[layer.number, port] = tensor
            for source in layer.sources:
                if self._last_reader[source] == layer.number and source not in self._graph.outputs:
                    values.pop(source, None)
        return [values[output] for output in self._graph.outputs]


def _refusal(layer: Layer) -> GaitluError:
    variant = f" with {layer.attributes}" if layer.kind in _OPERATIONS else ""
    return GaitluError(
        f"The segmenter has a {layer.kind} layer{variant}, which cannot run on the GPU. Use --device cpu."
    )


def _pad(x: Tensor, before: list[int], after: list[int], value: float = 0.0) -> Tensor:
    """`before` and `after` give the padding of the last axes of x, in order."""
    amounts = [amount for pair in zip(reversed(before), reversed(after)) for amount in pair]
    return functional.pad(x, amounts, value=value) if any(amounts) else x


def _explicit_pad(layer: Layer, x: Tensor, *_: Tensor) -> Tensor:
    return _pad(x, layer.constants[1], layer.constants[2], layer.constants.get(3, [0.0])[0])


def _convolve(layer: Layer, x: Tensor, kernel: Tensor) -> Tensor:
    groups = len(kernel) if kernel.ndim == 5 else 1
    padding = layer["pads_begin"]
    if padding != layer["pads_end"]:
        x, padding = _pad(x, padding, layer["pads_end"]), 0
    return functional.conv2d(x, kernel.flatten(0, -4), None, layer["strides"], padding, layer["dilations"], groups)


def _deconvolve(layer: Layer, x: Tensor, kernel: Tensor, *_: Tensor) -> Tensor:
    full = functional.conv_transpose2d(x, kernel, None, layer["strides"], dilation=layer["dilations"])
    (top, left), (height, width) = layer["pads_begin"], layer.shapes[0][2:]
    missing = [max(0, top + height - full.shape[2]), max(0, left + width - full.shape[3])]  # the output padding
    return _pad(full, [0, 0], missing)[..., top : top + height, left : left + width]


def _max_pool(layer: Layer, x: Tensor) -> Tensor:
    padded = _pad(x, layer["pads_begin"], layer["pads_end"], -math.inf)
    dilations, rounds_up = layer.attributes.get("dilations") or 1, layer["rounding_type"] != "floor"
    return functional.max_pool2d(padded, layer["kernel"], layer["strides"], 0, dilations, rounds_up)


def _average_pool(layer: Layer, x: Tensor) -> Tensor:
    rounds_up, counts_padding = layer["rounding_type"] != "floor", not layer["exclude-pad"]
    return functional.avg_pool2d(x, layer["kernel"], layer["strides"], layer["pads_begin"], rounds_up, counts_padding)


def _interpolate(layer: Layer, x: Tensor, *_: Tensor) -> Tensor:
    size = layer.shapes[0][2:]
    if layer["mode"] == "nearest":
        return functional.interpolate(x, size)
    mode = "bicubic" if layer["mode"] == "cubic" else "bilinear"
    corners = layer["coordinate_transformation_mode"] == "align_corners"
    return functional.interpolate(x, size, mode=mode, align_corners=corners)


def _interpolates_as_torch(layer: Layer) -> bool:
    before, after = layer.input_shapes[0], layer.shapes[0]
    coordinates = layer.attributes.get("coordinate_transformation_mode")  # the first version of the layer has none
    if not coordinates or layer["antialias"] or any(layer["pads_begin"] + layer["pads_end"]):
        return False
    if len(before) != 4 or before[:2] != after[:2]:
        return False
    if layer["shape_calculation_mode"] == "scales":  # torch takes the scale from the sizes, so they must be exact
        scales = layer.constants.get(2 if isinstance(layer.constants.get(1, [0])[0], int) else 1, [0])
        if any(all(abs(scale * old - new) > 1e-3 for scale in scales) for old, new in zip(before, after) if old != new):
            return False
    centred = coordinates == "half_pixel" or (coordinates == "pytorch_half_pixel" and min(after[2:]) > 1)
    if layer["mode"] == "nearest":
        repeats_pixels = after[2] % before[2] == after[3] % before[3] == 0
        rounds_down = coordinates == "asymmetric" and layer["nearest_mode"] == "floor"
        return rounds_down or (repeats_pixels and centred and layer["nearest_mode"].startswith("round"))
    known = layer["mode"] in ("linear", "linear_onnx") or (layer["mode"] == "cubic" and layer["cube_coeff"] == -0.75)
    return known and (centred or coordinates == "align_corners")


def _averages_as_torch(layer: Layer) -> bool:
    plain = layer["pads_begin"] == layer["pads_end"] and set(layer.attributes.get("dilations", [])) <= {1}
    fits = all(2 * pad <= side for pad, side in zip(layer["pads_begin"], layer["kernel"]))
    return plain and fits and (layer["rounding_type"] == "floor" or layer["exclude-pad"])


def _batch_norm(layer: Layer, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    gain = scale.float() * torch.rsqrt(variance.float() + layer["epsilon"])
    return x * gain.to(x.dtype)[:, None, None] + (shift - mean * gain).to(x.dtype)[:, None, None]


def _slice(layer: Layer, x: Tensor, *_: Tensor) -> Tensor:
    index = [slice(None)] * x.ndim
    starts, stops, steps = (layer.constants[port] for port in (1, 2, 3))
    for axis, start, stop, step in zip(layer.constants.get(4, range(x.ndim)), starts, stops, steps):
        index[axis] = slice(start, stop, step)
    return x[tuple(index)]


def _split(layer: Layer, x: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    axis = layer.constants[1][0]
    return tuple(x.split([shape[axis] for shape in layer.shapes], axis))


def _convert(layer: Layer, x: Tensor, float_type: torch.dtype = torch.float32) -> Tensor:
    return x.to(float_type if layer["destination_type"].startswith(("f", "bf")) else torch.int32)


def _leaky(layer: Layer, x: Tensor, slope: Tensor) -> Tensor:
    by_channel = slope.ndim == 1 and x.ndim > 1 and len(slope) == x.shape[1]
    return torch.where(x < 0, x * (slope.view(-1, *[1] * (x.ndim - 2)) if by_channel else slope), x)


def _gelu(layer: Layer, x: Tensor) -> Tensor:
    is_approximate = layer.attributes.get("approximation_mode", "").lower() == "tanh"
    return functional.gelu(x, approximate="tanh" if is_approximate else "none")


def _reshape(layer: Layer, x: Tensor, *_: Tensor) -> Tensor:
    return x.reshape(layer.shapes[0])


def _matmul(layer: Layer, a: Tensor, b: Tensor) -> Tensor:
    return (a.mT if layer["transpose_a"] else a) @ (b.mT if layer["transpose_b"] else b)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "AdaptiveAvgPool": lambda layer, x, _: functional.adaptive_avg_pool2d(x, layer.shapes[0][2:]),
    "Add": lambda layer, a, b: a + b,
    "AvgPool": _average_pool,
    "BatchNormInference": _batch_norm,
    "Broadcast": lambda layer, x, *_: x.expand(layer.shapes[0]),
    "Clamp": lambda layer, x: x.clamp(layer["min"], layer["max"]),
    "Concat": lambda layer, *parts: torch.cat(parts, layer["axis"]),
    "Convert": _convert,
    "Convolution": _convolve,
    "ConvolutionBackpropData": _deconvolve,
    "Divide": lambda layer, a, b: a / b if a.is_floating_point() else a // b,
    "Gelu": _gelu,
    "GroupConvolution": _convolve,
    "HardSigmoid": lambda layer, x, slope, offset: (x * slope + offset).clamp(0, 1),
    "HSigmoid": lambda layer, x: functional.hardsigmoid(x),
    "HSwish": lambda layer, x: functional.hardswish(x),
    "Identity": lambda layer, x: x,
    "Interpolate": _interpolate,
    "MatMul": _matmul,
    "Maximum": lambda layer, a, b: torch.maximum(a, b),
    "MaxPool": _max_pool,
    "Minimum": lambda layer, a, b: torch.minimum(a, b),
    "Multiply": lambda layer, a, b: a * b,
    "Pad": _explicit_pad,
    "Power": lambda layer, a, b: a**b,
    "PRelu": _leaky,
    "ReduceMax": lambda layer, x, _: x.amax(layer.constants[1], layer["keep_dims"]),
    "ReduceMean": lambda layer, x, _: x.mean(layer.constants[1], layer["keep_dims"]),
    "ReduceSum": lambda layer, x, _: x.sum(layer.constants[1], layer["keep_dims"]),
    "Relu": lambda layer, x: x.relu(),
    "Reshape": _reshape,
    "Sigmoid": lambda layer, x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda layer, x: x.softmax(layer["axis"]),
    "Split": _split,
    "Sqrt": lambda layer, x: x.sqrt(),
    "Squeeze": _reshape,
    "Subtract": lambda layer, a, b: a - b,
    "Swish": lambda layer, x, beta=1: x * (x * beta).sigmoid(),
    "Tanh": lambda layer, x: x.tanh(),
    "TopK": lambda layer, x, _: tuple(x.topk(layer.constants[1][0], layer["axis"], layer["mode"] == "max")),
    "Transpose": lambda layer, x, _: x.permute(layer.constants[1]),
    "Unsqueeze": _reshape,
    "VariadicSplit": _split,
}
_LIMITS: dict[str, Callable[[Layer], bool]] = {
    "AvgPool": _averages_as_torch,
    "Broadcast": lambda layer: layer["mode"] != "explicit",
    "Convert": lambda layer: layer["destination_type"] in ("f16", "bf16", "f32", "f64", "i32", "i64"),
    "Convolution": lambda layer: len(layer.shapes[0]) == 4,
    "ConvolutionBackpropData": lambda layer: len(layer.shapes[0]) == 4 and min(layer["pads_begin"]) >= 0,
    "GroupConvolution": lambda layer: len(layer.shapes[0]) == 4,
    "Interpolate": _interpolates_as_torch,
    "Pad": lambda layer: layer["pad_mode"] == "constant",
    "Slice": lambda layer: min(layer.constants.get(3, [0])) > 0,
    "TopK": lambda layer: layer["sort"] == "value" or layer.constants[1] == [1],
}
