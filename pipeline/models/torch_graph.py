"""Running an OpenVINO graph in torch. OpenVINO reads TFLite, ONNX and Paddle files, so all of them reach the GPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from openvino.passes import ConstantFolding, Manager
from torch import Tensor
from torch.nn import functional

from gaitlu.pipeline.errors import GaitluError


class TorchGraph:
    """Takes a model of fixed shapes for one image, and runs it on a batch of them."""

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        folding = Manager()
        folding.register_pass(ConstantFolding())  # this leaves no arithmetic on shapes
        folding.run_passes(model)
        self._constants: dict[tuple[str, int], Any] = {}
        self._steps: list[tuple[Callable[..., Any], _Node, list[tuple[str, int]], str]] = []
        for node in model.get_ordered_ops():
            kind = node.get_type_name()
            if kind == "Constant":
                self._constants[node.name, 0] = _constant(node, device, dtype)
            elif kind in _OPERATIONS:
                self._steps.append((_OPERATIONS[kind], _Node(node, dtype), _sources(node), node.name))
            elif kind not in ("Parameter", "Result"):
                raise GaitluError(f"The segmenter has a {kind} layer, which cannot run on the GPU. Use --device cpu.")
        self._input = (model.get_parameters()[0].name, 0)
        self._outputs = [_sources(result)[0] for result in model.get_results()]
        self._last_use = {source: name for *_, sources, name in self._steps for source in sources}

    def __call__(self, images: Tensor) -> list[Tensor]:
        # The graph's shapes are fixed for one image. vmap shows it one image, yet runs each layer once for the batch.
        return [output[:, 0] for output in torch.vmap(self._run_one)(images[:, None])]

    def _run_one(self, image: Tensor) -> list[Tensor]:
        values = self._constants | {self._input: image}
        for operation, node, sources, name in self._steps:
            result = operation(node, *(values[source] for source in sources))
            for port, tensor in enumerate(result if isinstance(result, tuple) else (result,)):
                values[name, port] = tensor
            for source in sources:
                if self._last_use[source] == name and source not in self._outputs:
                    values.pop(source, None)
        return [values[output] for output in self._outputs]


class _Node:
    """What an operation needs besides its tensors. Small constants are kept on the host, so the GPU never waits."""

    def __init__(self, node: Any, float_type: torch.dtype) -> None:
        self.attributes = node.get_attributes()
        self.shapes = [list(output.shape) for output in node.outputs()]
        self.float_type = float_type
        self.constants = {
            port: np.ravel(source.node.data).tolist()
            for port, source in enumerate(node.input_values())
            if source.node.get_type_name() == "Constant" and math.prod(source.shape) <= 64
        }

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]


def _constant(node: Any, device: torch.device, dtype: torch.dtype) -> Tensor:
    values = torch.tensor(np.array(node.data), device=device)
    readers = {reader.get_node().get_type_name() for reader in node.output(0).get_target_inputs()}
    # A batch norm's variances can lie outside half precision's range.
    return values.to(dtype) if values.is_floating_point() and readers != {"BatchNormInference"} else values


def _sources(node: Any) -> list[tuple[str, int]]:
    return [(source.node.name, source.get_index()) for source in node.input_values()]


def _pad(x: Tensor, before: list[int], after: list[int], value: float = 0.0) -> Tensor:
    """`before` and `after` give the padding of the last axes of x, in order."""
    amounts = [amount for pair in zip(reversed(before), reversed(after)) for amount in pair]
    return functional.pad(x, amounts, value=value) if any(amounts) else x


def _explicit_pad(node: _Node, x: Tensor, before: Tensor, after: Tensor, value: Tensor | None = None) -> Tensor:
    if node["pad_mode"] != "constant":
        raise GaitluError(f"The segmenter pads by {node['pad_mode']}, which cannot run on the GPU. Use --device cpu.")
    return _pad(x, node.constants[1], node.constants[2], node.constants.get(3, [0.0])[0])


def _convolve(node: _Node, x: Tensor, kernel: Tensor) -> Tensor:
    groups = len(kernel) if kernel.ndim == 5 else 1
    padding = node["pads_begin"]
    if padding != node["pads_end"]:
        x, padding = _pad(x, padding, node["pads_end"]), 0
    return functional.conv2d(x, kernel.flatten(0, -4), None, node["strides"], padding, node["dilations"], groups)


def _deconvolve(node: _Node, x: Tensor, kernel: Tensor) -> Tensor:
    full = functional.conv_transpose2d(x, kernel, None, node["strides"], 0, node["output_padding"] or 0)
    (top, left), (height, width) = node["pads_begin"], node.shapes[0][2:]
    return full[..., top : top + height, left : left + width]


def _max_pool(node: _Node, x: Tensor) -> Tensor:
    padded = _pad(x, node["pads_begin"], node["pads_end"], -math.inf)
    return functional.max_pool2d(padded, node["kernel"], node["strides"], ceil_mode=node["rounding_type"] != "floor")


def _average_pool(node: _Node, x: Tensor) -> Tensor:
    rounds_up, counts_padding = node["rounding_type"] != "floor", not node["exclude-pad"]
    return functional.avg_pool2d(x, node["kernel"], node["strides"], node["pads_begin"], rounds_up, counts_padding)


def _interpolate(node: _Node, x: Tensor, *_: Tensor) -> Tensor:
    size = node.shapes[0][2:]
    if node["mode"] == "nearest":
        return functional.interpolate(x, size)
    corners = node["coordinate_transformation_mode"] == "align_corners"
    return functional.interpolate(x, size, mode="bilinear", align_corners=corners)


def _batch_norm(node: _Node, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    gain = scale.float() * torch.rsqrt(variance.float() + node["epsilon"])
    return x * gain.to(x.dtype)[:, None, None] + (shift - mean * gain).to(x.dtype)[:, None, None]


def _slice(node: _Node, x: Tensor, *_: Tensor) -> Tensor:
    index = [slice(None)] * x.ndim
    starts, stops, steps = (node.constants[port] for port in (1, 2, 3))
    for axis, start, stop, step in zip(node.constants.get(4, range(x.ndim)), starts, stops, steps):
        index[axis] = slice(start, stop, step)
    return x[tuple(index)]


def _split(node: _Node, x: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    axis = node.constants[1][0]
    return tuple(x.split([shape[axis] for shape in node.shapes], axis))


def _convert(node: _Node, x: Tensor) -> Tensor:
    return x.to(node.float_type if node["destination_type"].startswith(("f", "bf")) else torch.int32)


def _reshape(node: _Node, x: Tensor, *_: Tensor) -> Tensor:
    return x.reshape(node.shapes[0])


def _matmul(node: _Node, a: Tensor, b: Tensor) -> Tensor:
    return (a.mT if node["transpose_a"] else a) @ (b.mT if node["transpose_b"] else b)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "AdaptiveAvgPool": lambda node, x, _: functional.adaptive_avg_pool2d(x, node.shapes[0][2:]),
    "Add": lambda node, a, b: a + b,
    "AvgPool": _average_pool,
    "BatchNormInference": _batch_norm,
    "Broadcast": lambda node, x, *_: x.expand(node.shapes[0]),
    "Clamp": lambda node, x: x.clamp(node["min"], node["max"]),
    "Concat": lambda node, *parts: torch.cat(parts, node["axis"]),
    "Convert": _convert,
    "Convolution": _convolve,
    "ConvolutionBackpropData": _deconvolve,
    "Divide": lambda node, a, b: a / b,
    "Gelu": lambda node, x: functional.gelu(x),
    "GroupConvolution": _convolve,
    "HardSigmoid": lambda node, x, slope, offset: (x * slope + offset).clamp(0, 1),
    "HSigmoid": lambda node, x: functional.hardsigmoid(x),
    "HSwish": lambda node, x: functional.hardswish(x),
    "Identity": lambda node, x: x,
    "Interpolate": _interpolate,
    "MatMul": _matmul,
    "Maximum": lambda node, a, b: torch.maximum(a, b),
    "MaxPool": _max_pool,
    "Minimum": lambda node, a, b: torch.minimum(a, b),
    "Multiply": lambda node, a, b: a * b,
    "Pad": _explicit_pad,
    "Power": lambda node, a, b: a**b,
    "PRelu": lambda node, x, slope: torch.where(x < 0, x * (slope[:, None, None] if slope.ndim == 1 else slope), x),
    "ReduceMax": lambda node, x, _: x.amax(node.constants[1], node["keep_dims"]),
    "ReduceMean": lambda node, x, _: x.mean(node.constants[1], node["keep_dims"]),
    "ReduceSum": lambda node, x, _: x.sum(node.constants[1], node["keep_dims"]),
    "Relu": lambda node, x: x.relu(),
    "Reshape": _reshape,
    "Sigmoid": lambda node, x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda node, x: x.softmax(node["axis"]),
    "Split": _split,
    "Sqrt": lambda node, x: x.sqrt(),
    "Squeeze": _reshape,
    "Subtract": lambda node, a, b: a - b,
    "Swish": lambda node, x, beta=1: x * (x * beta).sigmoid(),
    "Tanh": lambda node, x: x.tanh(),
    "TopK": lambda node, x, _: tuple(x.topk(node.constants[1][0], node["axis"], node["mode"] == "max")),
    "Transpose": lambda node, x, _: x.permute(node.constants[1]),
    "Unsqueeze": _reshape,
    "VariadicSplit": _split,
}
