"""The GPU runtime: crops are cut on the device, and the models run on batches in half precision.

A batch takes three uploads, which nothing waits for, and one download. The number of kernels does not depend on its
size. The same code runs on CPU tensors, in single precision, which is how the tests compare it with `network`.
"""

import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.detector_export import load_checkpoint
from gaitlu.pipeline.models.layers import LayerGraph
from gaitlu.pipeline.models.torch_graph import TorchGraph
from gaitlu.pipeline.stages.detect import Detector
from gaitlu.pipeline.video.picture import PAD_GREY, Crop


class TorchNetwork:
    def __init__(self, forward: Callable[[Tensor], Sequence[Tensor]], device: str) -> None:
        """`forward` takes RGB [N, 3, height, width] from 0 to 255."""
        self._forward, self._device = forward, device
        self._queueing = threading.Lock()  # Ultralytics' models keep state between calls

    def __call__(self, crops: Sequence[Crop]) -> Sequence[np.ndarray]:
        joined, shapes = self.launch(crops)
        parts = joined.cpu().float().split([shape[1:].numel() for shape in shapes], dim=1)
        return [part.reshape(shape).numpy() for part, shape in zip(parts, shapes)]

    @torch.inference_mode()
    def launch(self, crops: Sequence[Crop]) -> tuple[Tensor, list[torch.Size]]:
        """Queue a batch's work without waiting for it. Gives the outputs joined as [N, values], and their shapes."""
        images = draw_crops(crops, self._device).to(_precision(self._device), memory_format=torch.channels_last)
        with self._queueing:
            outputs = self._forward(images)
        joined = torch.cat([output.reshape(len(crops), -1) for output in outputs], dim=1)
        return joined, [output.shape for output in outputs]


def on_device(network: nn.Module, device: str) -> nn.Module:
    return network.eval().requires_grad_(False).to(device, _precision(device))


def load_detector(checkpoint: bytes, device: str) -> Detector:
    with tempfile.TemporaryDirectory() as folder:
        try:
            spec, model = load_checkpoint(checkpoint, Path(folder))
        except Exception as error:  # a damaged checkpoint can raise anything
            raise GaitluError(f"Cannot use the detector: {error}") from None
    network: Any = on_device(model.model.float().fuse(verbose=False).to(memory_format=torch.channels_last), device)
    if spec.layout != "relative":
        head = network.model[-1]
        head.stride = head.stride.tolist()  # it reads them one by one, which on the device would be a wait each

    def forward(images: Tensor) -> list[Tensor]:
        output = network(images / 255)
        while not isinstance(output, Tensor):  # boxes come first, before masks and raw features
            output = output[0]
        # `spec.select` indexes by a list, which would be sent to the device and waited for. So it runs on the host.
        return [output[:, : 5 + spec.person_class] if spec.layout == "anchors" else output]

    runner = TorchNetwork(forward, device)
    return Detector(spec, lambda crops: [spec.select(runner(crops)[0])])


def load_layers(layers: LayerGraph, device: str) -> TorchNetwork:
    graph = TorchGraph(layers, device, _precision(device))
    return TorchNetwork(lambda images: graph(images.permute(0, 2, 3, 1)), device)


def draw_crops(crops: Sequence[Crop], device: str) -> Tensor:
    """What `Crop.draw` gives, as float RGB [N, 3, height, width]."""
    width, height = crops[0].canvas
    (luma, luma_axes), (chroma, chroma_axes) = _windows(crops, [0]), _windows(crops, [1, 2])
    tables = [luma_axes, chroma_axes, np.array([crop.picture.to_rgb for crop in crops]), _rectangles(crops)]
    joined = _upload(np.hstack([table.reshape(len(crops), -1) for table in tables], dtype=np.float32), device)
    parts = joined.split([table[0].size for table in tables], dim=1)
    *axes, to_rgb, rectangles = (part.unflatten(1, table.shape[1:]) for part, table in zip(parts, tables))

    columns = torch.arange(width, dtype=torch.float32, device=device)
    rows = torch.arange(height, dtype=torch.float32, device=device)[:, None]
    samples = []
    for windows, window_axes in zip((luma, chroma), axes):
        per_column, per_row, origin, last = window_axes[:, :, None, None].unbind(1)  # each [N, 1, 1, (x, y)]
        grid = torch.addcmul(torch.addcmul(origin, columns[:, None], per_column), rows[:, None], per_row)
        planes = _upload(windows, device).float()
        samples.append(functional.grid_sample(planes, torch.minimum(grid, last), "bilinear", "border", False))
    yuv = torch.cat(samples, dim=1)
    rgb = torch.baddbmm(to_rgb[..., 3:], to_rgb[..., :3], yuv.flatten(2)).clamp_(0, 255).view_as(yuv)
    left, top, right, bottom = rectangles[..., None, None].unbind(2)
    within = ((columns >= left) & (columns < right)) & ((rows >= top) & (rows < bottom))
    return rgb.masked_fill_(~within[:, :1] | within[:, 1:].any(dim=1, keepdim=True), PAD_GREY)


def _windows(crops: Sequence[Crop], planes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The part of these planes that each crop shows, and how to sample it. A person is a small part of a picture.

    The parts lie in the top left corners of uint8 [N, planes, height, width]. With them come [N, 4, (x, y)], in
    `grid_sample`'s coordinates: the steps for a column and a row of the canvas, the place of its first pixel, and
    the last place that the part fills.
    """
    parts, axes = [], []
    for crop in crops:
        sources = [crop.picture.planes[plane] for plane in planes]
        size = np.array(sources[0].shape[::-1])
        points = np.vstack([crop.region.reshape(2, 2), crop.to_display(np.array([(1.5, 0.5), (0.5, 1.5), (0.5, 0.5)]))])
        stored = (points @ crop.picture.to_stored[:, :2].T + crop.picture.to_stored[:, 2]) * size
        first = (stored[:2].min(axis=0) - 1).clip(0, size - 1).astype(int)
        end = (stored[:2].max(axis=0) + 2).clip(first + 1, size).astype(int)
        parts.append([source[first[1] : end[1], first[0] : end[0]] for source in sources])
        axes.append([*(stored[2:4] - stored[4]), stored[4] - first, end - first - 0.5])
    height, width = np.max([part[0].shape for part in parts], axis=0)
    windows = np.zeros((len(crops), len(planes), height, width), np.uint8)
    for window, part in zip(windows, parts):
        for target, source in zip(window, part):
            target[: source.shape[0], : source.shape[1]] = source
    return windows, 2 * np.array(axes) / (width, height) - [[0], [0], [1], [1]]


def _rectangles(crops: Sequence[Crop]) -> np.ndarray:
    """[N, K, (left, top, right, bottom)]: each crop's place, then the parts to paint grey, then empty ones."""
    lists = [[crop.place, *crop.greyed] for crop in crops]
    count = max(map(len, lists)) + 1
    return np.array([rectangles + [(0, 0, 0, 0)] * (count - len(rectangles)) for rectangles in lists])


def _upload(array: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)  # CUDA has read the array when this returns


def _precision(device: str) -> torch.dtype:
    return torch.float16 if torch.device(device).type == "cuda" else torch.float32
