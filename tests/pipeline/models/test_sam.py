"""SAM 2.1 as the segmenter."""

import sys

import cv2
import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from devices import DEVICE, fake_cuda, move_to_fake_cuda, work_by_batch_size
from footage import MODELS, mask_iou, picture_of
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.models.sam import CANVAS, SamCheckpoint, SamSegmenter, load_sam, sam_canvas
from gaitlu.pipeline.models.sam_network import WindowSam, read_model
from gaitlu.pipeline.models.segmenters import prepare_segmenter
from gaitlu.pipeline.models.torch_network import TorchNetwork
from gaitlu.pipeline.models.weights import SAM_FILES, find_segmenter
from gaitlu.pipeline.stages.segment import Cutout, SegmentSettings, mask_size
from gaitlu.pipeline.video.decode import VideoReader, VideoSettings
from support import SHARED, needs_shared


def narrow_sam():
    """The layers of SAM 2.1 tiny, with random weights and a narrow backbone."""
    from transformers import Sam2Config, Sam2Model

    widths = [8, 16, 32, 64]
    backbone = {"model_type": "sam2_hiera_det_model", "hidden_size": widths[0], "embed_dim_per_stage": widths}
    return Sam2Model(Sam2Config(vision_config={"backbone_config": backbone, "backbone_channel_list": widths[::-1]}))


@needs_shared
def test_both_runtimes_cut_out_the_labelled_walker_and_keep_the_skeleton_on_her(monkeypatch):
    # A mirror's users may set this to years, which overflows in the HTTP client.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 300)
    try:
        find_segmenter("sam2.1-tiny", None)
    except GaitluError as error:
        pytest.skip(str(error))
    folder = SHARED / "footage/davis-lucia"
    picture = next(VideoReader(folder / "video.mp4", VideoSettings()).frames()).picture
    labelled = cv2.imread(str(folder / "masks/00000.png"), cv2.IMREAD_GRAYSCALE)
    left, top, width, height = cv2.boundingRect(labelled)
    person = picture, np.array([left, top, left + width, top + height], float)
    cutouts = []
    for for_torch in (False, True):  # with a models folder, SAM comes from the cache that was filled above
        prepared, hashes = prepare_segmenter(SegmentSettings(model="sam2.1-tiny"), MODELS, for_torch)
        assert hashes.keys() == {"segmenter", "skeleton"}
        cutouts += prepared.load(DEVICE)([person])
    for cutout in cutouts:
        left, top, right, bottom = np.rint(cutout.region).astype(int)
        assert mask_iou(cutout.mask, cv2.resize(labelled[top:bottom, left:right], cutout.mask.shape[::-1])) > 0.85
        columns, rows = cutout.joints[[5, 6, 11, 12], :2].astype(int).T  # shoulders and hips
        assert cutout.mask[rows, columns].all()
    assert mask_iou(cutouts[0].mask, cutouts[1].mask) > 0.985


@pytest.mark.parametrize("left", [0, 110])
def test_the_mask_lands_on_the_region_of_the_pose_model_even_at_the_edge_of_the_picture(left):
    image = np.zeros((200, 300, 3), np.uint8)
    image[40:100, left + 10 : left + 50, 0] = image[100:160, left + 10 : left + 24, 0] = 255
    region = np.array([max(left - 30, 0), 20, left + 70, 190])
    size = mask_size(region)

    def pose(people, *_):
        return [Cutout(np.zeros(size[::-1], np.uint8), region.astype(float))]

    def red_finder(crops):
        return [np.stack([cv2.resize(crop.draw()[..., 0] / 16 - 9, None, fx=0.25, fy=0.25)[None] for crop in crops])]

    (cutout,) = SamSegmenter(pose, red_finder, CANVAS)([(picture_of(image), np.array([left, 40, left + 60, 160.0]))])
    assert mask_iou(cutout.mask, cv2.resize(image[20:190, region[0] : region[2], 0], size) > 127) > 0.92


def test_a_batch_of_any_size_takes_the_same_launches_and_never_waits():
    mode = fake_cuda()
    network = TorchNetwork(move_to_fake_cuda(WindowSam(narrow_sam(), CANVAS), mode), "cuda")
    with mode:
        few, many = work_by_batch_size(network, CANVAS, sizes=(2, 9))
    assert few == many and many["uploads"] == 3 and many["waits"] == 0 < many["launches"]


def test_with_a_models_folder_nothing_is_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: pytest.fail("a download"))
    folder = tmp_path / "sam2.1-hiera-tiny"
    with pytest.raises(GaitluError, match=f"model.safetensors from https://huggingface.co/facebook/.* in {folder}"):
        find_segmenter("sam2.1-tiny", tmp_path)
    folder.mkdir()
    for name in SAM_FILES:
        (folder / name).touch()
    assert find_segmenter("sam2.1-tiny", tmp_path) == folder
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(GaitluError, match="`sam` extra"):
        find_segmenter("sam2.1-tiny", tmp_path)


def test_transformers_is_not_left_to_download_kernels(tmp_path):
    narrow_sam().save_pretrained(tmp_path)
    assert not read_model(tmp_path).use_kernels


def test_weights_of_another_model_and_impossible_sizes_are_refused(tmp_path):
    narrow_sam().config.save_pretrained(tmp_path)
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(GaitluError, match="it is not SAM 2"):
        load_sam(SamCheckpoint.read(tmp_path), CANVAS, "cpu")
    with pytest.raises(SettingsError, match="multiples of 32"):
        sam_canvas(SegmentSettings(size_px=(100, 256)))
