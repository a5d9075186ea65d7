"""From `--segmenter` to a loaded segmenter: prepared once by the driver, as plain data, and loaded by each worker."""

from dataclasses import dataclass
from pathlib import Path

from gaitlu.pipeline.models.int8 import int8_is_faster
from gaitlu.pipeline.models.layers import LayerGraph, to_layers
from gaitlu.pipeline.models.network import CpuNetwork, Graph
from gaitlu.pipeline.models.sam import SamCheckpoint, SamSegmenter, load_sam, read_sam, sam_canvas
from gaitlu.pipeline.models.segmenter_files import read_segmenter
from gaitlu.pipeline.models.weights import SAM_FILES, SAM_WEIGHTS, digest, find_segmenter
from gaitlu.pipeline.stages.segment import Segmenter, SegmenterSpec, SegmentSettings


@dataclass(frozen=True)
class PreparedGraph:
    """Any model that OpenVINO reads and a `SegmenterSpec` describes."""

    spec: SegmenterSpec
    graph: Graph | LayerGraph  # for OpenVINO, or for torch

    def load(self, device: str) -> Segmenter:
        if isinstance(self.graph, Graph):
            return Segmenter(self.spec, CpuNetwork(self.graph))
        from gaitlu.pipeline.models.torch_network import load_layers

        return Segmenter(self.spec, load_layers(self.graph, device))


@dataclass(frozen=True)
class PreparedSam:
    pose: PreparedGraph
    model: Graph | SamCheckpoint
    canvas: tuple[int, int]

    def load(self, device: str) -> SamSegmenter:
        return SamSegmenter(self.pose.load(device), load_sam(self.model, self.canvas, device), self.canvas)


PreparedSegmenter = PreparedGraph | PreparedSam
LoadedSegmenter = Segmenter | SamSegmenter


def prepare_segmenter(
    settings: SegmentSettings, models_dir: Path | None, for_torch: bool
) -> tuple[PreparedSegmenter, dict[str, str]]:
    """The segmenter, and the hashes of its weights by their role."""
    path = find_segmenter(settings.model, models_dir)
    if not all((path / name).is_file() for name in SAM_FILES):
        hashes = {"segmenter": digest(path)}
        return _prepare_graph(path, settings, for_torch), hashes
    canvas, pose_path = sam_canvas(settings), find_segmenter("mediapipe-lite", models_dir)
    hashes = {"segmenter": digest(path / SAM_WEIGHTS), "skeleton": digest(pose_path)}
    sam = read_sam(path, hashes["segmenter"], canvas, for_torch)
    return PreparedSam(_prepare_graph(pose_path, settings, for_torch), sam, canvas), hashes


def _prepare_graph(path: Path, settings: SegmentSettings, for_torch: bool) -> PreparedGraph:
    spec, graph = read_segmenter(path, settings, settings.int8 and not for_torch and int8_is_faster())
    if not for_torch:
        return PreparedGraph(spec, graph)
    return PreparedGraph(spec, to_layers(graph.model(spec.canvas)))
