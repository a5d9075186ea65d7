"""The GPU runtime: crops are cut on the device, and both models run on batches in half precision.

The same code runs on CPU tensors, in single precision, which is how the tests compare it with `network`.
"""

import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.detector_export import load_checkpoint
from gaitlu.pipeline.models.network import Graph
from gaitlu.pipeline.models.torch_graph import TorchGraph
from gaitlu.pipeline.stages.detect import Detector
from gaitlu.pipeline.stages.segment import Segmenter, SegmenterSpec
from gaitlu.pipeline.video.picture import PAD_GREY, Crop, Picture


class TorchNetwork:
    def __init__(self, forward: Callable[[Tensor], Sequence[Tensor]], device: torch.device) -> None:
        """`forward` takes RGB [N, 3, height, width] from 0 to 255."""
        self._forward, self._device = forward, device

    @torch.inference_mode()
    def __call__(self, crops: Sequence[Crop]) -> Sequence[np.ndarray]:
        images = draw_crops(crops, self._device).to(_precision(self._device), memory_format=torch.channels_last)
        return [output.float().cpu().numpy() for output in self._forward(images)]


def load_detector(checkpoint: bytes, device_name: str) -> Detector:
    device = torch.device(device_name)
    with tempfile.TemporaryDirectory() as folder:
        try:
            spec, model = load_checkpoint(checkpoint, Path(folder))
        except Exception as error:  # a damaged checkpoint can raise anything
            raise GaitluError(f"Cannot use the detector: {error}") from None
    network = model.model.float().fuse(verbose=False).eval().to(device, _precision(device))
    network = network.to(memory_format=torch.channels_last)

    def forward(images: Tensor) -> list[Tensor]:
        output = network(images / 255)
        while not isinstance(output, Tensor):  # boxes come first, before masks and raw features
            output = output[0]
        return [spec.select(output)]

    return Detector(spec, TorchNetwork(forward, device))


def load_segmenter(spec: SegmenterSpec, graph: Graph, device_name: str) -> Segmenter:
    device = torch.device(device_name)

    @cache
    def for_canvas(width: int, height: int) -> TorchGraph:
        return TorchGraph(graph.model((width, height)), device, _precision(device))

    def forward(images: Tensor) -> list[Tensor]:
        return for_canvas(images.shape[3], images.shape[2])(images.permute(0, 2, 3, 1))

    for_canvas(*spec.canvas)  # a layer that cannot run fails now, and not in the first video
    return Segmenter(spec, TorchNetwork(forward, device))


def draw_crops(crops: Sequence[Crop], device: torch.device) -> Tensor:
    """What `Crop.draw` gives, as float RGB [N, 3, height, width]. A picture is sent once for all its crops."""
    width, height = crops[0].canvas
    transforms = torch.tensor(np.stack([_sampling_matrix(crop) for crop in crops]), dtype=torch.float32).to(device)
    to_rgb = torch.tensor(np.stack([crop.picture.to_rgb for crop in crops]), dtype=torch.float32).to(device)
    places = torch.tensor([crop.place for crop in crops]).to(device)[:, :, None, None]
    grids = functional.affine_grid(transforms, [len(crops), 3, height, width], align_corners=False)
    counts = [(picture, len(list(group))) for picture, group in groupby(crop.picture for crop in crops)]
    parts = grids.split([count for _, count in counts])
    yuv = torch.cat([_sample(picture, grid) for (picture, _), grid in zip(counts, parts)])
    rgb = torch.baddbmm(to_rgb[..., 3:], to_rgb[..., :3], yuv.flatten(2)).clamp(0, 255).view_as(yuv)
    columns, rows = torch.arange(width, device=device), torch.arange(height, device=device)[:, None]
    inside = (columns >= places[:, 0]) & (rows >= places[:, 1]) & (columns < places[:, 2]) & (rows < places[:, 3])
    return rgb.masked_fill(~inside[:, None], PAD_GREY)


def _sampling_matrix(crop: Crop) -> np.ndarray:
    """From the canvas to the stored picture, on both of which torch's axes run from -1 to 1."""
    first, last = crop.to_display(np.array([(0, 0), crop.canvas]))
    to_display = np.vstack([np.column_stack([np.diag(last - first) / 2, (first + last) / 2]), [0, 0, 1]])
    return 2 * crop.picture.to_stored @ to_display - [0, 0, 1]


def _sample(picture: Picture, grids: Tensor) -> Tensor:
    """YUV [N, 3, height, width] at grids [N, height, width, 2]."""
    luma, *chroma = picture.planes
    stacked = grids.flatten(0, 1)[None]  # as one tall image, so that the picture is not repeated for each
    samples = [
        functional.grid_sample(
            torch.from_numpy(np.stack(planes)).to(grids.device)[None].float(), stacked, "bilinear", "border", False
        )
        for planes in ([luma], chroma)
    ]
    return torch.cat(samples, dim=1)[0].unflatten(1, (len(grids), -1)).transpose(0, 1)


def _precision(device: torch.device) -> torch.dtype:
    return torch.float16 if device.type == "cuda" else torch.float32
