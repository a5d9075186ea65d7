"""Quantising a detector."""

import numpy as np
import pytest

from footage import smooth_image
from gaitlu.pipeline.models.int8 import calibration_pictures, quantised_if_faithful
from gaitlu.pipeline.models.network import openvino_core

PHOTOGRAPHS = [smooth_image(seed) for seed in range(3)]


def small_network(gain=1.0):
    import openvino
    import openvino.opset13 as ops

    rng, image = np.random.default_rng(0), ops.parameter([1, -1, -1, 3], openvino.Type.u8)
    values = ops.transpose(ops.divide(ops.convert(image, "f32"), np.float32(255)), [0, 3, 1, 2])
    for inputs, outputs in ((3, 16), (16, 16), (16, 1)):
        weights = rng.normal(0, (2 / 9 / inputs) ** 0.5, (outputs, inputs, 3, 3)).astype(np.float32)
        sums = ops.convolution(values, weights, [1, 1], [1, 1], [1, 1], [1, 1])
        sums = ops.add(sums, rng.normal(0, 0.1, (1, outputs, 1, 1)).astype(np.float32))
        values = ops.multiply(sums, ops.sigmoid(sums)) if outputs > 1 else ops.multiply(sums, np.float32(gain))
    return openvino.Model([values], [image])


def output(model, picture):
    return openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})([picture])[0]


def test_hidden_convolutions_become_int8_and_give_nearly_the_same_on_a_new_picture_and_size():
    model, picture = small_network(), smooth_image(9, 80, 48)[None]
    small = quantised_if_faithful(model, calibration_pictures(PHOTOGRAPHS, 64), lambda scores: 1 + scores.ravel())
    assert sum(node.get_type_name() == "FakeQuantize" for node in small.get_ops()) == 2
    exact = output(model, picture)
    assert 0 < np.abs(output(small, picture) - exact).mean() < 0.05 * exact.std()


@pytest.mark.parametrize(("gain", "bears_it"), [(1, True), (1000, False)])
def test_a_network_whose_scores_would_move_is_left_as_it_is(gain, bears_it):
    model = small_network(gain)
    chosen = quantised_if_faithful(model, calibration_pictures(PHOTOGRAPHS, 64), lambda scores: 1 + scores.ravel())
    assert (chosen is not model) == bears_it
