"""Weights and model files."""

import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import onnx
import onnx.parser
import pytest

from devices import DEVICE
from footage import picture_of, smooth_image
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.models import weights
from gaitlu.pipeline.models.bundle import prepare_models
from gaitlu.pipeline.models.segmenter_files import read_segmenter
from gaitlu.pipeline.models.segmenters import prepare_segmenter
from gaitlu.pipeline.models.weights import Published, obtain
from gaitlu.pipeline.stages.segment import SegmentSettings
from gaitlu.pipeline.video.picture import Crop


@pytest.fixture
def maker(tmp_path, monkeypatch):
    """A web server that publishes `model.bin`."""
    monkeypatch.setattr(weights, "cache_folder", lambda: tmp_path / "cache")
    (tmp_path / "model.bin").write_bytes(b"weights")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_weights_are_downloaded_once_and_checked(maker, tmp_path):
    with pytest.raises(GaitluError, match="not the published file"):
        obtain(Published(f"{maker}/model.bin", "0" * 64), None)
    with pytest.raises(GaitluError, match="not the published file"):
        obtain(Published(f"{maker}/model.bin"), None)
    published = Published(f"{maker}/model.bin?generation=1", hashlib.sha256(b"weights").hexdigest())
    assert obtain(published, None).read_bytes() == b"weights"
    (tmp_path / "model.bin").unlink()
    assert obtain(published, None) == tmp_path / "cache/weights/model.bin"


def test_weights_that_cannot_be_had_are_named_with_their_link_and_place(maker, tmp_path):
    with pytest.raises(GaitluError) as failure:
        obtain(Published(f"{maker}/gone.pt"), None)
    assert all(part in str(failure.value) for part in ("404", f"{maker}/gone.pt", str(tmp_path / "cache/weights")))
    with pytest.raises(GaitluError, match=r"yolov8n.pt is not in .* https://github.com/.*/yolov8n.pt and put it in"):
        prepare_models(BuildSettings(), tmp_path)
    with pytest.raises(SettingsError, match="mediapipe-lite"):
        weights.find_segmenter("mediapipe-light", tmp_path)


@pytest.mark.parametrize("name", ["yolov5n", "yolov5s6.pt", "yolov5nu", "yolov3", "yolov3-tiny", "yolov8n", "yolo11s"])
def test_a_detectors_name_means_the_file_that_ultralytics_takes_it_for(tmp_path, monkeypatch, name):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))  # not the user's own
    from ultralytics.utils.checks import check_yolov5u_filename

    published = tmp_path / check_yolov5u_filename(f"{name.removesuffix('.pt')}.pt", verbose=False)
    published.touch()
    assert weights.find_detector(name, tmp_path) == published


ENDINGS = {
    "softmax": ("float[N, 2, H, W]", "y = Softmax<axis = 1>(logits)"),
    "argmax": ("int64[N, H, W]", "y = ArgMax<axis = 1, keepdims = 0>(logits)"),
}


def red_finder(path, ending="softmax", input_name="x"):
    """A stand-in for a PaddleSeg export. Its person is wherever scaled red is over 0.5: level 191 by default."""
    output, last = ENDINGS[ending]
    model = f"""<ir_version: 8, opset_import: ["": 13]>
        g (float[N, 3, H, W] {input_name}) => ({output} y)
        <float[2, 3, 1, 1] w = {{0, 0, 0, 8, 0, 0}}, float[2] b = {{0, -4}}>
        {{ logits = Conv({input_name}, w, b)  {last} }}"""
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx.parser.parse_model(model), path)
    return path


def found_share(path, red=230, runtime="cpu", **changes):
    """The share of a crop that is found, where a rectangle of 40x120 fills a box of 60x120."""
    image = np.zeros((200, 300, 3), np.uint8)
    image[40:160, 110:150, 0] = red
    prepared, _ = prepare_segmenter(SegmentSettings(model=str(path), **changes), None, for_torch=runtime == "torch")
    segmenter = prepared.load(DEVICE)
    (cutout,) = segmenter([(picture_of(image), np.array([100, 40, 160, 160.0]))])
    assert cutout.joints is None
    return (cutout.mask > 0).mean() / (40 * 120 / (72 * 144))


@pytest.mark.parametrize("runtime", ["cpu", "torch"])
@pytest.mark.parametrize("stretch", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_paddleseg_exports_of_either_ending_give_the_mask(tmp_path, ending, stretch, runtime):
    model = red_finder(tmp_path / "model.onnx", ending)
    assert found_share(model, runtime=runtime, stretch=stretch) == pytest.approx(1, abs=0.08)
    assert found_share(model, red=170, runtime=runtime) == 0


def test_a_folder_or_its_zip_is_scaled_as_its_deploy_file_says(tmp_path):
    folder = red_finder(tmp_path / "export/model.onnx").parent
    (folder / "deploy.yaml").write_text(
        "Deploy:\n  transforms:\n  - {type: Resize, target_size: [96, 128]}\n"
        "  - {type: Normalize, mean: [0, 0, 0], std: [1, 1, 1]}\n"
    )
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for file in folder.iterdir():
            archive.write(file, f"export/{file.name}")
    for path in (folder, tmp_path / "export.zip"):
        assert read_segmenter(path, SegmentSettings(), int8=False)[0].canvas == (96, 128)
        assert found_share(path, red=170) == pytest.approx(1, abs=0.1)


def test_a_folder_whose_model_lies_deeper_is_hashed_by_that_model(tmp_path):
    first = weights.digest(red_finder(tmp_path / "export/model.onnx").parent.parent)
    assert weights.digest(red_finder(tmp_path / "export/model.onnx", "argmax").parent.parent) != first


def test_unknown_model_files_are_not_guessed_at(tmp_path):
    foreign = red_finder(tmp_path / "foreign.onnx", input_name="image")
    with pytest.raises(SettingsError, match=r"segment\.mean"):
        found_share(foreign)
    assert found_share(foreign, red=170, mean=(0, 0, 0), std=(1, 1, 1)) == pytest.approx(1, abs=0.08)
    for name in ("noise.onnx", "noise.tflite", "noise.zip"):
        (tmp_path / name).write_bytes(b"not a model" * 9)
        with pytest.raises(GaitluError, match=f"Cannot use .*{name} as a segmenter"):
            found_share(tmp_path / name)


def test_a_crop_shows_its_region():
    image = smooth_image()
    crop = Crop.fitted(picture_of(image), np.array([20, 8, 44, 56.0]), (96, 96))
    assert crop.place == (24, 0, 72, 96) and (crop.draw()[:, :24] == 127).all()
    assert np.abs(crop.draw()[:, 24:72] - cv2.resize(image[8:56, 20:44], (48, 96)).astype(int)).mean() < 3
    assert np.allclose(crop.to_display(np.array([[24, 0], [72, 96]])), [[20, 8], [44, 56]])
