"""Size normalisation, optical flow and GOFI."""

import colorsys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.pipeline.stages.flow import compute_flow, gofi
from gaitlu.pipeline.stages.normalise import crop_width, normalise, pad_width
from support import stick_walker

quick = settings(derandomize=True, max_examples=40, deadline=None)


@st.composite
def masks(draw):
    side = draw(st.integers(40, 200))
    body = cv2.resize(stick_walker(1, draw(st.integers(3, 12)), phase=draw(st.floats(0, 6)))[0], (side, side))
    top, bottom, left, right = (draw(st.integers(0, 60)) for _ in range(4))
    return np.pad(body, ((top, bottom), (left, right)))


@quick
@given(masks())
def test_a_silhouette_fills_the_height_and_is_centred_on_its_median_column(mask):
    silhouette, _ = normalise(mask)
    assert silhouette.shape == (64, 64)
    assert silhouette[0].any() and silhouette[-1].any()
    assert silhouette[:, :32].sum() <= silhouette.sum() / 2 < silhouette[:, :33].sum()


@quick
@given(masks(), st.integers(0, 50))
def test_height_in_the_frame_makes_no_difference(mask, rows):
    np.testing.assert_array_equal(normalise(np.pad(mask, ((rows, 0), (0, 0))))[0], normalise(mask)[0])


@quick
@given(masks())
def test_points_and_pictures_follow_the_mask(mask):
    def centre_of_mass(image):
        moments = cv2.moments(image)
        return np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5

    silhouette, alignment = normalise(mask)
    np.testing.assert_allclose(alignment.move_points(centre_of_mass(mask)), centre_of_mass(silhouette), atol=0.5)
    np.testing.assert_allclose(centre_of_mass(alignment.move_image(mask)), centre_of_mass(silhouette), atol=0.5)


def test_the_benchmarks_drop_a_body_under_40_pixels():
    mask = np.zeros((50, 50), np.uint8)
    mask[5:18, 20:23] = 255
    assert normalise(mask) is None
    mask[18, 21] = 255
    assert normalise(mask) is not None


def test_padding_undoes_cropping_a_narrow_body():
    walk = stick_walker(3)
    np.testing.assert_array_equal(pad_width(crop_width(walk, 44)), walk)


def disc(x, y):
    return cv2.circle(np.zeros((64, 64), np.uint8), (x, y), 12, 255, -1)


def test_a_still_pair_gives_edges_only_and_no_nan():
    pair = stick_walker(1).repeat(2, axis=0)
    flow = compute_flow(pair)
    assert not flow.any()
    edges = cv2.Canny(pair[0], 100, 200) / 255
    assert edges.any()
    np.testing.assert_allclose(gofi(pair, flow, sigma=0.3)[0], np.dstack([0.7 * edges] * 3), atol=1e-6)


@pytest.mark.parametrize(("x", "y"), [(2, 0), (0, 2), (2, 2), (-2, 2)])
def test_flow_finds_the_motion_and_opposite_motions_have_opposite_hues(x, y):
    outline = cv2.Canny(disc(32, 32), 100, 200) > 0
    hues = []
    for sign in 1, -1:
        pair = np.array([disc(32, 32), disc(32 + sign * x, 32 + sign * y)])
        flow = compute_flow(pair)
        np.testing.assert_allclose(flow[0][outline].mean(axis=0), [sign * x, sign * y], atol=0.5)
        assert not flow[0][cv2.distanceTransform(255 - pair[0], cv2.DIST_L2, 5) > 3].any()
        hues.append(colorsys.rgb_to_hsv(*gofi(pair, flow, sigma=1)[0][outline].mean(axis=0))[0])
    assert abs(hues[0] - hues[1]) == pytest.approx(0.5, abs=0.03)


@quick
@given(st.integers(0, 2**32 - 1), st.floats(0.01, 16), st.floats(0, 1))
def test_gofi_is_the_papers_formula(seed, scale, sigma):
    rng = np.random.default_rng(seed)
    walk, flow = stick_walker(3), rng.normal(0, scale, (2, 64, 64, 2)).astype(np.float32)
    pictures = gofi(walk, flow, sigma)
    assert pictures.min() >= 0 and pictures.max() <= 1 + 1e-6
    for t, row, column in rng.integers(0, [2, 64, 64], (10, 3)):
        (x, y), speeds = flow[t, row, column], np.linalg.norm(flow[t], axis=-1)
        speed = speeds[row, column]
        colour = colorsys.hsv_to_rgb(np.arctan2(y, x) / (2 * np.pi) % 1, min(speed, 1), min(speed / np.ptp(speeds), 1))
        edge = cv2.Canny(walk[t], 100, 200)[row, column] / 255
        np.testing.assert_allclose(pictures[t, row, column], sigma * np.array(colour) + (1 - sigma) * edge, atol=0.01)


def test_one_frame_has_no_flow():
    assert gofi(stick_walker(1), compute_flow(stick_walker(1))).shape == (0, 64, 64, 3)
