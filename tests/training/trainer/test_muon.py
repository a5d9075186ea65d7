import pytest
import torch

from gaitlu.training.trainer.muon import Muon, orthogonalise
from gaitlu.training.trainer.optimiser import OptimiserSettings, rate_factor


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = 50 * torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalise(matrix) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert ((core.diag() > 0.6) & (core.diag() < 1.25)).all()
    assert not orthogonalise(torch.zeros(shape)).any()


def test_kernels_move_as_under_torchs_muon_and_the_rest_as_under_adamw():
    kernel, bias = torch.randn(6, 4, 3, 3).contiguous(memory_format=torch.channels_last), torch.randn(6)
    start, their_matrix, their_bias = kernel.flatten(1).clone(), kernel.flatten(1).clone(), bias.clone()
    common = {"lr": 0.1, "weight_decay": 0.1}
    optimisers = [
        Muon([kernel, bias], **common),
        torch.optim.Muon([their_matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **common),
        torch.optim.AdamW([their_bias], **common),
    ]
    for _ in range(4):
        kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn(6)
        their_matrix.grad, their_bias.grad = kernel.grad.flatten(1).clone(), bias.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(bias, their_bias)
    assert (kernel.flatten(1) - their_matrix).norm() < 0.03 * (start - their_matrix).norm()  # theirs rounds to bf16


def test_the_linear_schedule_warms_up_and_falls_towards_zero():
    settings = OptimiserSettings(schedule="linear", warmup_steps=2)
    assert [rate_factor(settings, step, 4) for step in range(4)] == [0.5, 0.75, 0.5, 0.25]
