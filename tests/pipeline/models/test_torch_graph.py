"""A layer run in torch gives what OpenVINO gives, or is refused."""

import pickle
from itertools import product

import numpy as np
import onnx.parser
import pytest
import torch

from devices import DEVICE
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.layers import to_layers
from gaitlu.pipeline.models.network import Graph, openvino_core
from gaitlu.pipeline.models.torch_graph import TorchGraph

IMAGES = np.random.default_rng(0).normal(size=(2, 4, 10, 14)).astype(np.float32)


def difference(body, constants=""):
    """Between the two runtimes, for an ONNX graph from x to y. None if torch refuses it."""
    weights = ", ".join(map(str, np.linspace(-1, 1, 144).round(2)))
    text = f"""<ir_version: 9, opset_import: ["": 20]>
        g (float[1, 4, 10, 14] x) => (float[] y) <float[4, 4, 3, 3] w = {{{weights}}} {constants}> {{ {body} }}"""
    model = openvino_core().read_model(onnx.parser.parse_model(text).SerializeToString(), b"")
    compiled = openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    theirs = np.concatenate([compiled([image[None]])[0] for image in IMAGES])
    try:
        (ours,) = TorchGraph(to_layers(model), DEVICE, torch.float32)(torch.from_numpy(IMAGES).to(DEVICE))
    except GaitluError:
        return None
    return np.abs(ours.cpu().numpy() - theirs).max()


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize(
    "body",
    [
        "y = ConvTranspose<dilations = [2, 3], strides = [2, 2], pads = [1, 0, 2, 1]>(x, w)",
        "y = ConvTranspose<strides = [3, 2], output_padding = [2, 1]>(x, w)",
        "y = Conv<dilations = [2, 1], strides = [1, 2], pads = [0, 1, 2, 1]>(x, w)",
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)',
        "y = MaxPool<kernel_shape = [3, 3], dilations = [2, 2]>(x)",
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)",
        'y = Gelu<approximate = "tanh">(x)',
        "y = LeakyRelu<alpha = 0.2>(x)",
    ],
)
def test_variants_of_layers_are_right(body):
    assert difference(body) < 1e-4


@pytest.mark.parametrize(
    "body",
    [
        "y = AveragePool<kernel_shape = [3, 3], pads = [0, 0, 2, 2]>(x)",
        "b = Cast<to = 9>(x)  y = Cast<to = 1>(b)",
        'p = Constant<value = int64[8] {0, 0, 1, 1, 0, 0, 1, 1}>()  y = Pad<mode = "reflect">(x, p)',
        "y = Erf(x)",
    ],
)
def test_what_torch_would_do_differently_is_refused(body):
    assert difference(body) is None


def test_every_way_of_resizing_is_right_or_refused():
    modes = ['"linear"', '"cubic"', '"cubic", cubic_coeff_a = -0.5', '"nearest"', '"nearest", nearest_mode = "floor"']
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    targets = ["x, , twice", "x, , odd", "x, , , size"]
    constants = ", float[4] twice = {1, 1, 2, 2}, float[4] odd = {1, 1, 1.37, 1.6}, int64[4] size = {1, 4, 17, 9}"
    differences = {
        (mode, way, target): difference(
            f'y = Resize<mode = {mode}, coordinate_transformation_mode = "{way}">({target})', constants
        )
        for mode, way, target in product(modes, coordinates, targets)
    }
    assert not {case: error for case, error in differences.items() if error is not None and error > 1e-4}
    for mode, way in [(modes[0], "half_pixel"), (modes[1], "align_corners"), (modes[4], "asymmetric")]:
        assert None not in (differences[mode, way, "x, , twice"], differences[mode, way, "x, , , size"])


class CommonLayers(torch.nn.Module):
    """The layers of PaddleSeg's mobile networks."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.Hardswish(), nn.Conv2d(8, 8, 5, 1, 2, groups=8), nn.PReLU(8)
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.coarse = nn.Sequential(
            nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.Upsample(scale_factor=4, mode="bilinear")
        )
        self.head = nn.ConvTranspose2d(10, 2, 4, 2, 1)

    def forward(self, x):
        x = self.stem(x)
        x = x * self.gate(x) + self.coarse(x).relu()
        return self.head(torch.cat([x, x.mean(1, keepdim=True), x.amax(1, keepdim=True).sigmoid()], 1)).softmax(1)


@pytest.mark.filterwarnings("ignore")
def test_a_graph_run_in_torch_equals_the_network_it_came_from(tmp_path):
    torch.manual_seed(0)
    network, images = CommonLayers().eval(), torch.randint(0, 256, (3, 32, 48, 3), dtype=torch.uint8)
    scaled = images.permute(0, 3, 1, 2) / 127.5 - 1
    torch.onnx.export(network, (scaled[:1],), tmp_path / "a.onnx", dynamo=False)
    graph = Graph.of(openvino_core().read_model(tmp_path / "a.onnx"), True, [0.5] * 3, [0.5] * 3)
    layers = pickle.loads(pickle.dumps(to_layers(graph.model((48, 32)))))
    for precision, tolerance in ((torch.float32, 1e-5), (torch.float16, 5e-3)):
        (ours,) = TorchGraph(layers, DEVICE, precision)(images.to(DEVICE))
        assert ours.dtype == precision and torch.allclose(ours.cpu().float(), network(scaled), atol=tolerance)
