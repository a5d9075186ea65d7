import subprocess
import sys

import av
import numpy as np
import pytest

from gaitlu.training.walkers import Camera, Crossing, Walker, random_walker, render_silhouettes, write_walkers_video
from gaitlu.training.walkers.body import Shape, pose


def test_a_ball_projects_as_the_pinhole_formula_says():
    ball = Shape(np.full((1, 1, 3, 3), [0, 0, 1.0]), np.full((1, 3, 3), 0.2), ["skin"])
    camera = Camera(320, 240, focal_px=400, above_ground_m=2, pitch_deg=0)
    outlines, distances = camera.outlines(ball, np.array([[1.0, 10.0]]), np.array([30.0]))
    centre = [160 + 400 * 1 / 10, 120 + 400 * (2 - 1) / 10]
    assert np.linalg.norm(outlines[0, 0] - centre, axis=1) == pytest.approx(400 * 0.2 / 10, rel=0.02)
    assert distances[0, 0] == pytest.approx(10)


@pytest.mark.parametrize("seed", range(5))
def test_a_body_has_its_height_stands_on_the_ground_and_repeats_each_cycle(seed):
    walker = random_walker(np.random.default_rng(seed))
    shape = pose(walker, np.arange(41) / 20)
    assert (shape.centres - shape.radii)[..., 2].min(axis=(1, 2)) == pytest.approx(0, abs=1e-9)
    assert (shape.centres + shape.radii)[..., 2].max() == pytest.approx(walker.height_m, rel=0.05)
    np.testing.assert_allclose(shape.centres[:20], shape.centres[20:40], atol=1e-9)


def test_legs_spread_from_the_side_and_not_from_the_front():
    widths = [render_silhouettes(Walker(), view, 27)[:, 50:].any(axis=(0, 1)).sum() for view in (0, 45, 90)]
    assert widths[0] < 16 < widths[1] < widths[2]


def test_a_route_is_walked_at_the_walkers_speed_in_the_direction_faced():
    crossing = Crossing(Walker(), start_s=0, heading_deg=70, turn_deg=120)
    ground, headings = crossing.route(np.arange(0, crossing.duration_s, 0.01))
    velocity = np.diff(ground, axis=0) / 0.01
    assert np.linalg.norm(velocity, axis=1) == pytest.approx(Walker().speed_m_s, rel=1e-3)
    assert np.degrees(np.arctan2(velocity[:, 0], -velocity[:, 1])) == pytest.approx(headings[:-1], abs=0.3)


def test_a_video_shows_the_walker_inside_the_box_returned(tmp_path):
    boxes = write_walkers_video(tmp_path / "walk.mp4", seed=3)
    with av.open(str(tmp_path / "walk.mp4")) as container:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in container.decode(video=0)]
    assert len(frames) == len(boxes)
    assert np.isnan(boxes[[0, -1]]).all()
    middle = len(frames) // 2
    rows, columns = np.nonzero(np.abs(frames[middle] - frames[0]) > 40)
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(boxes[middle, 0], abs=2)


def test_rendering_tagging_and_reports_need_no_torch():
    script = "import sys, gaitlu.training.walkers, gaitlu.tagging, gaitlu.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", script]).returncode == 0
