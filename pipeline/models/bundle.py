"""The models of a build: found once by its driver, and loaded once by each worker."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import cv2

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models.detector_export import exported_detector
from gaitlu.pipeline.models.network import CpuNetwork, Graph
from gaitlu.pipeline.models.segmenter_files import read_segmenter
from gaitlu.pipeline.models.weights import digest, find_detector, find_segmenter
from gaitlu.pipeline.stages.detect import Detector, DetectorSpec
from gaitlu.pipeline.stages.segment import Segmenter, SegmenterSpec
from gaitlu.pipeline.video.decode import has_nvdec
from gaitlu.pipeline.view import ViewTagger


@dataclass(frozen=True)
class ModelBundle:
    """The models as bytes, which reach every node with no shared disk."""

    view: bytes = field(repr=False)
    hashes: dict[str, str]
    # An export for the CPU, or the checkpoint itself for torch. None with a fixed camera.
    detector: tuple[DetectorSpec, Graph] | bytes | None = field(default=None, repr=False)
    segmenter: tuple[SegmenterSpec, Graph] | None = field(default=None, repr=False)


def prepare_models(settings: BuildSettings, models_dir: Path | None = None, device: str = "cpu") -> ModelBundle:
    tagger = ViewTagger.load(Path(settings.view.model) if settings.view.model else None)
    hashes = {"view": tagger.sha256}
    if settings.preset == "static-camera":
        return ModelBundle(tagger.content, hashes)
    checkpoint = find_detector(settings.detect.model, models_dir)
    segmenter_path = find_segmenter(settings.segment.model, models_dir)
    hashes |= {"detector": digest(checkpoint), "segmenter": digest(segmenter_path)}
    segmenter = read_segmenter(segmenter_path, settings.segment)
    if device == "cuda":
        return ModelBundle(tagger.content, hashes, checkpoint.read_bytes(), segmenter)
    detector = exported_detector(checkpoint, hashes["detector"], settings.detect.size_px)
    return ModelBundle(tagger.content, hashes, detector, segmenter)


class Models:
    """A bundle prepared for "cuda" runs in torch on `device`, which may be the CPU, as in the tests."""

    def __init__(self, bundle: ModelBundle, device: str = "cpu", threads: int = 1) -> None:
        cv2.setNumThreads(0)  # the work is spread by `pool`
        self.threads = threads
        self.pool = ThreadPoolExecutor(threads, thread_name_prefix="gaitlu")
        self.tagger = ViewTagger(bundle.view)
        self.detector: Detector | None = None
        self.segmenter: Segmenter | None = None
        self.nvdec = False
        self.frames_per_batch = self.people_per_batch = 1
        if isinstance(bundle.detector, bytes) and bundle.segmenter:
            from gaitlu.pipeline.models.torch_network import load_detector, load_segmenter

            self.detector = load_detector(bundle.detector, device)
            self.segmenter = load_segmenter(*bundle.segmenter, device)
            self.nvdec = device == "cuda" and has_nvdec()
            self.frames_per_batch, self.people_per_batch = 8, 64
        elif isinstance(bundle.detector, tuple) and bundle.segmenter:
            spec, graph = bundle.detector
            self.detector = Detector(spec, CpuNetwork(graph, spec.select))
            self.segmenter = Segmenter(bundle.segmenter[0], CpuNetwork(bundle.segmenter[1]))
