"""Finding model files: a path, the `--models` folder, or a download from their makers."""

import hashlib
import importlib.util
import io
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.store import atomic_file

MAX_WEIGHTS_BYTES = 2**30
_TIMEOUT_S = (10, 60)  # to connect, and between reads
_MEDIAPIPE = "https://storage.googleapis.com/mediapipe-assets"
_PADDLESEG = "https://paddleseg.bj.bcebos.com/dygraph/pp_humanseg_v2"
_ULTRALYTICS = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


@dataclass(frozen=True)
class Published:
    url: str
    sha256: str | None = None

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.url.partition("?")[0]).name


SEGMENTERS = {
    "mediapipe-lite": Published(
        f"{_MEDIAPIPE}/pose_landmark_lite.tflite?generation=1661875901231143",
        "f17bfbecadb61c3be1baa8b8d851cc6619c870a87167b32848ad20db306b9d61",
    ),
    "mediapipe-full": Published(
        f"{_MEDIAPIPE}/pose_landmark_full.tflite?generation=1661875894245786",
        "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f",
    ),
    "pp-humanseg": Published(f"{_PADDLESEG}/human_pp_humansegv2_mobile_192x192_inference_model_with_softmax.zip"),
}
SAM_REPOSITORIES = {"sam2.1-tiny": "facebook/sam2.1-hiera-tiny"}  # on Hugging Face
SAM_WEIGHTS = "model.safetensors"
SAM_FILES = ("config.json", SAM_WEIGHTS)


def cache_folder() -> Path:
    return user_cache_path("gaitlu")


def find_detector(name: str, models_dir: Path | None) -> Path:
    if re.fullmatch(r"(yolo|rtdetr)[a-z0-9-]+(\.pt)?", name.lower()) and not _own_file(name, models_dir):
        # Ultralytics publishes YOLOv3 and YOLOv5 with a newer head, and a "u" after the name.
        stem = re.sub(r"^(yolov5[nsmlx]6?|yolov3(-tiny|-spp)?)$", r"\1u", name.lower().removesuffix(".pt"))
        return obtain(Published(f"{_ULTRALYTICS}/{stem}.pt"), models_dir)
    if found := _own_file(name, models_dir) or _own_file(f"{name}.pt", models_dir):
        return found
    raise SettingsError(f"The detector {name} is neither a file nor the name of an Ultralytics model, such as yolov8n")


def find_segmenter(name: str, models_dir: Path | None) -> Path:
    if name.lower() in SAM_REPOSITORIES:
        return _find_sam(name.lower(), models_dir)
    if name.lower() not in SEGMENTERS and (found := _own_file(name, models_dir)):
        return found
    for known, published in SEGMENTERS.items():
        if name.lower() in (known, published.file_name, Path(published.file_name).stem):
            return obtain(published, models_dir)
    names = ", ".join(SEGMENTERS | SAM_REPOSITORIES)
    raise SettingsError(f"The segmenter {name} is neither a file, nor a folder, nor one of {names}")


def require_sam_extra() -> None:
    if importlib.util.find_spec("transformers") is None:
        raise GaitluError("SAM needs gaitlu's `sam` extra. In gaitlu's source folder, run: pip install '.[sam]'")


def _find_sam(name: str, models_dir: Path | None) -> Path:
    """A folder of `models_dir`, or of Hugging Face's cache. With `models_dir`, nothing is downloaded."""
    require_sam_extra()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = SAM_REPOSITORIES[name]
    folder_name = PurePosixPath(repository).name
    folders = [models_dir / folder_name, models_dir / name] if models_dir else []
    if isinstance(cached := try_to_load_from_cache(repository, SAM_WEIGHTS), str):
        folders.append(Path(cached).parent)
    for folder in folders:
        if all((folder / file).is_file() for file in SAM_FILES):
            return folder
    advice = f"Download {' and '.join(SAM_FILES)} from https://huggingface.co/{repository}, and put them in"
    if models_dir is not None:
        raise GaitluError(f"{name} is not in the models folder. {advice} {models_dir / folder_name}")
    try:
        paths = [hf_hub_download(repository, file) for file in SAM_FILES]
    except Exception as error:  # its HTTP client's errors have no common base
        raise GaitluError(
            f"Cannot download {name} ({type(error).__name__}: {str(error)[:120]}).\n"
            f"{advice} {folder_name}, inside a folder given with --models."
        ) from None
    return Path(paths[-1]).parent


def obtain(published: Published, models_dir: Path | None) -> Path:
    """With `models_dir`, nothing is downloaded."""
    path = (models_dir or cache_folder() / "weights") / published.file_name
    advice = f"Download it from {published.url} and put it in {path.parent}"
    if not path.is_file():
        if models_dir is not None:
            raise GaitluError(f"{path.name} is not in the models folder. {advice}")
        try:
            content = _download(published.url)
        except OSError as error:
            raise GaitluError(
                f"Cannot download {path.name} ({type(error).__name__}: {str(error)[:120]}).\n"
                f"{advice}, or in a folder given with --models."
            ) from None
        # An error page sent with status 200 must not be kept as weights.
        if not (_matches(content, published) and (published.sha256 or zipfile.is_zipfile(io.BytesIO(content)))):
            raise GaitluError(f"What was downloaded as {path.name} is not the published file. {advice}")
        with atomic_file(path) as file:
            file.write(content)
    elif not _matches(path.read_bytes(), published):
        raise GaitluError(f"{path} is not the published file: its SHA-256 should be {published.sha256}. {advice}")
    return path


def digest(path: Path) -> str:
    """The SHA-256 of a file, or of the files below a folder in the order of their names."""
    total = hashlib.sha256()
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    if sum(file.stat().st_size for file in files) > MAX_WEIGHTS_BYTES:
        raise GaitluError(f"{path} is over the limit of {MAX_WEIGHTS_BYTES >> 20} MB for a model")
    for file in files:
        total.update(file.read_bytes())
    return total.hexdigest()


def _own_file(name: str, models_dir: Path | None) -> Path | None:
    places = [Path(name).expanduser(), *([models_dir / name] if models_dir else [])]
    return next((place for place in places if place.exists()), None)


def _matches(content: bytes, published: Published) -> bool:
    return published.sha256 in (None, hashlib.sha256(content).hexdigest())


def _download(url: str) -> bytes:
    import requests

    with requests.get(url, timeout=_TIMEOUT_S) as reply:
        reply.raise_for_status()
        return reply.content
