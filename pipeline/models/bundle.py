"""The models of a build: found once by its driver, and loaded once by each worker."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import av
import cv2
import numpy as np

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models.detector_export import exported_detector
from gaitlu.pipeline.models.network import CpuNetwork, Graph
from gaitlu.pipeline.models.segmenters import LoadedSegmenter, PreparedSegmenter, prepare_segmenter
from gaitlu.pipeline.models.weights import digest, find_detector
from gaitlu.pipeline.parallel import Threads
from gaitlu.pipeline.stages.detect import Detector, DetectorSpec
from gaitlu.pipeline.video.picture import PAD_GREY, Picture
from gaitlu.pipeline.view import ViewTagger


@dataclass(frozen=True)
class ModelBundle:
    """The models as plain data, which reaches every node with no shared disk."""

    settings: BuildSettings = field(repr=False)
    view: bytes = field(repr=False)
    hashes: dict[str, str]
    # For OpenVINO, the exported detector; for torch, its checkpoint. The static-camera preset uses neither model.
    detector: tuple[DetectorSpec, Graph] | bytes | None = field(default=None, repr=False)
    segmenter: PreparedSegmenter | None = field(default=None, repr=False)


def prepare_models(settings: BuildSettings, models_dir: Path | None = None, device: str = "cpu") -> ModelBundle:
    tagger = ViewTagger.load(Path(settings.view.model) if settings.view.model else None)
    hashes = {"view": tagger.sha256}
    if settings.preset == "static-camera":
        return ModelBundle(settings, tagger.content, hashes)
    checkpoint = find_detector(settings.detect.model, models_dir)
    segmenter, segmenter_hashes = prepare_segmenter(settings.segment, models_dir, for_torch=device == "cuda")
    hashes |= {"detector": digest(checkpoint)} | segmenter_hashes
    if device == "cuda":
        return ModelBundle(settings, tagger.content, hashes, checkpoint.read_bytes(), segmenter)
    detector = exported_detector(checkpoint, hashes["detector"], settings.detect.size_px, settings.detect.int8)
    return ModelBundle(settings, tagger.content, hashes, detector, segmenter)


class Models:
    """A worker's loaded models.

    The bundle decides the runtime: OpenVINO if it was prepared for "cpu", and torch if for "cuda". `device` is where
    torch puts its tensors, so "cpu" runs the GPU's code without a GPU.
    """

    def __init__(self, bundle: ModelBundle, device: str = "cpu", threads: int = 1, nvdec: bool = False) -> None:
        cv2.setNumThreads(0)  # `threads` already keep every core busy, so OpenCV's own threads would only compete
        self._settings = bundle.settings
        self.threads = Threads(threads)
        self.tagger = ViewTagger(bundle.view)
        self.detector: Detector | None = None
        self.segmenter: LoadedSegmenter | None = bundle.segmenter.load(device) if bundle.segmenter else None
        self.nvdec = nvdec and device == "cuda"
        self.frames_per_batch = self.people_per_batch = 1
        if isinstance(bundle.detector, bytes):
            from gaitlu.pipeline.models.torch_network import load_detector

            self.detector = load_detector(bundle.detector, device)
            self.frames_per_batch, self.people_per_batch = 16, 64
        elif bundle.detector:
            spec, graph = bundle.detector
            self.detector = Detector(spec, CpuNetwork(graph, spec.select))

    def warm_up(self) -> None:
        """Run each model once on a blank picture, so that one that cannot run raises now and not in every video.

        A model is compiled for each size of input. This uses the size that most videos need, 16:9.
        """
        yuv_1080p = np.full((1080 * 3 // 2, 1920), PAD_GREY, np.uint8)
        picture = Picture(av.VideoFrame.from_ndarray(yuv_1080p, format="yuv420p"))
        runs: list[Future[object]] = []
        if self.detector:
            detect, min_height_px = self._settings.detect, self._settings.filter.min_height_px
            runs.append(self.threads.submit(self.detector, [picture], detect, min_height_px))
        if self.segmenter:
            runs.append(self.threads.submit(self.segmenter, [(picture, np.array([900.0, 300, 1020, 700]))]))
        self.tagger.tag(np.zeros((32, 64, 64), np.uint8))
        for run in runs:
            run.result()
