import cv2
import numpy as np
import pytest
import torch

from gaitlu.training import augment
from gaitlu.training.augment import AugmentSettings, SpatialAugmentation, dilate, smooth, warp
from support import stick_walker

NOTHING = AugmentSettings(flip=0, affine=0, perspective=0, dilation=0)
SHAPES = {"rectangle": cv2.MORPH_RECT, "cross": cv2.MORPH_CROSS, "ellipse": cv2.MORPH_ELLIPSE}


def still_clips(count, frames=2):
    frame = torch.from_numpy(stick_walker(1, phase=1)[0, :, 10:54] / 255).float()
    frame[20:30, 30:36] = 1  # a bag, so that a mirror image differs
    return frame.repeat(count, frames, 1, 1)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [(3, 3), (5, 5), (3, 5), (5, 3)])
def test_dilation_equals_opencv(shape, size):
    image = torch.rand(64, 44)
    expected = cv2.dilate(image.numpy(), cv2.getStructuringElement(SHAPES[shape], size))
    np.testing.assert_array_equal(dilate(image[None, None], shape, *size)[0, 0], expected)


def test_blur_equals_opencv():
    image = torch.rand(64, 44)
    np.testing.assert_allclose(smooth(image[None, None])[0, 0], cv2.GaussianBlur(image.numpy(), (3, 3), 0), atol=1e-6)


def test_warp_equals_opencv():
    matrices = augment._draw_fitted_affines(8, 64, 44) @ augment._draw_perspectives(8, 64, 44)
    clips = still_clips(8)
    for clip, matrix, found in zip(clips.numpy(), matrices.numpy(), warp(clips, matrices)):
        expected = cv2.warpPerspective(clip[1], matrix, (44, 64), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        np.testing.assert_allclose(found[1], expected, atol=0.04)  # OpenCV may round to 1/32 px


def test_perspective_moves_corners_inward_along_their_rows():
    corners = torch.tensor([[0.0, 0, 1], [43, 0, 1], [0, 63, 1], [43, 63, 1]])
    moved = corners @ augment._draw_perspectives(300, 64, 44).mT
    shifts = (moved[..., :2] / moved[..., 2:] - corners[:, :2]).round(decimals=3)
    assert not shifts[..., 1].any()
    assert (shifts[..., 0] * torch.tensor([1, -1, 1, -1])).unique().tolist() == list(range(10))


def test_paper_affine_turns_up_to_ten_degrees_about_the_centre():
    matrices = augment._draw_rotations(500, 64, 44, 10, 0.005)
    centre = torch.tensor([21.5, 31.5, 1])
    torch.testing.assert_close(matrices @ centre, centre.expand(500, 3))
    assert 9.5 < matrices[:, 1, 0].asin().rad2deg().abs().max() < 10.4


@pytest.mark.parametrize("style", ["paper", "opengait"])
@pytest.mark.parametrize("step", ["flip", "affine", "perspective", "dilation", "blur"])
def test_a_step_keeps_its_odds_and_treats_a_clips_frames_alike(step, style):
    clips = still_clips(200)
    result = SpatialAugmentation(NOTHING.changed({step: 0.3, "style": style}))(clips)
    changed = result != clips
    assert 40 < changed.flatten(1).any(1).sum() < 80
    assert torch.equal(result[:, 0], result[:, 1])
    assert torch.equal(clips, still_clips(200))
    if step in ("dilation", "blur"):
        rows = changed.any(3).any(1).any(0).nonzero()
        assert 9 <= rows.min() < 12
        assert 40 < rows.max() < 50


def test_spatial_false_turns_everything_off():
    assert torch.equal(SpatialAugmentation(AugmentSettings(spatial=False))(still_clips(9)), still_clips(9))


def test_erasing_blacks_out_one_rectangle_in_every_frame_of_some_clips(device):
    settings = AugmentSettings(flip=0, affine=0, perspective=0, dilation=0, erasing=0.3)
    erased = SpatialAugmentation(settings)(torch.ones(400, 2, 64, 44, device=device)).cpu() == 0
    assert torch.equal(erased[:, 0], erased[:, 1])
    holes = erased[erased.any((1, 2, 3)), 0]
    assert len(holes) / 400 == pytest.approx(0.3, abs=0.06)
    assert torch.equal(holes.sum((1, 2)), holes.any(1).sum(1) * holes.any(2).sum(1))
    shares = holes.float().mean((1, 2))
    assert 0.04 < shares.min() < shares.max() < 0.21
