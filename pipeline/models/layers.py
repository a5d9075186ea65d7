"""An OpenVINO model as plain data. The driver converts it, so that a GPU worker needs no OpenVINO."""

from dataclasses import dataclass
from typing import Any

import numpy as np

Port = tuple[int, int]  # a layer's number, and which of its outputs
_MAX_SETTING_SIZE = 64


@dataclass(frozen=True)
class Layer:
    number: int
    kind: str  # the name of an OpenVINO operation
    attributes: dict[str, Any]
    sources: list[Port]
    input_shapes: list[list[int]]
    shapes: list[list[int]]  # of its outputs
    # Its small constant inputs by position, such as axes and paddings. Reading them off a GPU would wait for it.
    constants: dict[int, list[Any]]

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]


@dataclass(frozen=True)
class LayerGraph:
    layers: list[Layer]  # in an order in which they can run
    constants: dict[Port, np.ndarray]
    input: Port
    outputs: list[Port]


def to_layers(model: Any) -> LayerGraph:
    """From a model of fixed shapes."""
    from openvino.passes import ConstantFolding, Manager

    folding = Manager()
    folding.register_pass(ConstantFolding())  # this leaves no arithmetic on shapes
    folding.run_passes(model)
    nodes = model.get_ordered_ops()
    numbers = {node.name: number for number, node in enumerate(nodes)}

    def sources(node: Any) -> list[Port]:
        return [(numbers[source.node.name], source.get_index()) for source in node.input_values()]

    layers: list[Layer] = []
    constants: dict[Port, np.ndarray] = {}
    for number, node in enumerate(nodes):
        kind = node.get_type_name()
        if kind == "Constant":
            constants[number, 0] = np.array(node.data)
        elif kind not in ("Parameter", "Result"):
            small = {
                position: constants[source].ravel().tolist()
                for position, source in enumerate(sources(node))
                if source in constants and constants[source].size <= _MAX_SETTING_SIZE
            }
            shapes = _shapes(node.input_values()), _shapes(node.outputs())
            layers.append(Layer(number, kind, node.get_attributes(), sources(node), *shapes, small))
    outputs = [sources(result)[0] for result in model.get_results()]
    return LayerGraph(layers, constants, (numbers[model.get_parameters()[0].name], 0), outputs)


def _shapes(ports: list[Any]) -> list[list[int]]:
    """A shape that depends on the picture is left empty. The torch runtime has no layer that gives one."""
    return [list(port.shape) if port.partial_shape.is_static else [] for port in ports]
