"""What runs in a Ray actor: the models, loaded once, and the pipeline's function."""

import traceback
from importlib.metadata import version
from pathlib import Path

from gaitlu.cluster.tasks import SpanRequest, SpanResult, carry_out
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.bundle import ModelBundle, Models


class WorkerFault(Exception):
    """The worker died, hung or met an unforeseen error. It is replaced, and its span is tried again."""

    traceback = ""


class WorkerGone(WorkerFault):
    """It died while idle, which is no fault of the span that found out."""


class Worker:
    """Errors are returned, not raised, so that Ray's logs name no video."""

    def __init__(self) -> None:
        self._frames = 0

    def load(
        self, bundle: ModelBundle, device: str, nvdec: bool, threads: int, driver_version: str
    ) -> Exception | None:
        if version("gaitlu") != driver_version:
            return GaitluError(f"A node has gaitlu {version('gaitlu')}, and the build runs {driver_version}.")
        try:
            self._settings, self._models = bundle.settings, Models(bundle, device, threads, nvdec)
            self._models.warm_up()
        except Exception as error:
            return _as_outcome(error)
        return None

    def status(self, threads: int = 0) -> tuple[str, int]:
        """Its node, and the frames of the span under way, which goes on with `threads`. A second thread answers."""
        import ray

        if threads:
            self._models.threads.resize(threads)
        return ray.get_runtime_context().get_node_id(), self._frames

    def run(self, request: SpanRequest, path: Path | Exception, _status: object = None) -> SpanResult | Exception:
        """`path` is an error if the copy failed. Passing a status makes Ray wait for it before this call."""
        if isinstance(path, Exception):
            return path
        try:
            return carry_out(request, path, self._models, self._settings, self._count)
        except Exception as error:
            return _as_outcome(error)
        finally:
            self._frames = 0

    def _count(self, frames: int) -> None:
        self._frames += frames


def _as_outcome(error: Exception) -> Exception:
    """After an unforeseen error, such as CUDA's, the process may be of no more use."""
    if isinstance(error, GaitluError):
        return error
    fault = WorkerFault(f"{type(error).__name__}: {error}")
    fault.traceback = "".join(traceback.format_exception(error))
    return fault
