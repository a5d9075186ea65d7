import numpy as np
import pytest
import torch

from gaitlu.training.models.templates import TemplateNet, templates
from support import stick_walker


def test_templates_match_their_definitions():
    clip = stick_walker(23)[:, :, 10:54] / 255
    spread = np.array([np.nonzero(frame[44:])[1].std() for frame in clip])
    opening = np.gradient(np.pad(spread, 1, "edge"))[1:-1]
    phases = [2 * np.tensordot((each - each.mean()) / each.std(), clip, 1) / 23 for each in (spread, opening)]
    expected = [clip.mean(0), *phases, 4 * np.abs(np.diff(clip, axis=0)).mean(0)]
    np.testing.assert_allclose(templates(torch.tensor(clip[None]).float())[0], expected, atol=5e-3)


@pytest.mark.parametrize("clip", [np.zeros((5, 64, 64)), stick_walker(1), stick_walker(6, stride=0)])
def test_a_clip_without_motion_has_a_mean_alone_and_a_finite_embedding(clip):
    clips = torch.tensor(clip[None, :, :, 10:54] / 255).float()
    assert templates(clips)[:, 1:].abs().max() < 1e-3
    assert TemplateNet((4, 4, 8), 8).eval()(clips).isfinite().all()
