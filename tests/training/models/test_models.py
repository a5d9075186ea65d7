import copy

import pytest
import torch
from torch import nn

from gaitlu.training.models import GOFN, GaitSSB, GaitSSBSettings, GOFNSettings, gofn, make_encoder
from gaitlu.training.models.gaitssb import OPENGAIT_MODEL
from gaitlu.training.models.parts import pool_strips

POOLINGS = ["set-transition", "max", "mean", "median", "attention"]
MODES = ["2d", "p3d", "3d"]
TINY = GaitSSBSettings(widths=(4, 4, 8, 8), embedding_width=8)


def encoder_and_clips(kind):
    if kind == "gaitssb":
        return GaitSSB(TINY).eval(), torch.rand(2, 5, 64, 44)
    if kind in MODES:
        settings = {"architecture": "deepgaitv2", "mode": kind, "widths": [8, 8], "depths": [1, 2], "strides": [4, 1]}
        return make_encoder(settings, pretraining=False).eval(), torch.rand(2, 5, 64, 44)
    settings = GOFNSettings(widths=((4, 8),), heads=2, feed_forward_width=8, embedding_width=8, pooling=kind)
    return GOFN(settings).eval(), torch.rand(2, 5, 64, 64, 3)


@pytest.mark.parametrize("kind", ["gaitssb", *POOLINGS, *MODES])
@torch.no_grad()
def test_padding_has_no_effect_and_order_only_on_temporal_models(kind, device):
    encoder, clips = (each.to(device) for each in encoder_and_clips(kind))
    whole = encoder(clips)
    assert whole.shape == (2, *encoder.embedding_shape)
    assert torch.allclose(encoder(clips[:, [3, 0, 4, 2, 1]]), whole, atol=1e-5) == (kind not in ("p3d", "3d"))
    short = encoder(clips[:1, :3])
    assert not torch.allclose(short, whole[:1], atol=1e-4)
    clips[0, 3:] = 9
    torch.testing.assert_close(encoder(clips, torch.tensor([3, 5], device=device)), torch.cat([short, whole[1:]]))


@pytest.mark.parametrize(("pretraining", "parameters"), [(True, 37_498_048), (False, 29_339_840)])
def test_opengait_variant_has_the_released_size(pretraining, parameters):
    with torch.device("meta"):
        assert sum(values.numel() for values in GaitSSB(OPENGAIT_MODEL, pretraining).parameters()) == parameters


@torch.no_grad()
def test_paper_models_have_16_and_127_parts():
    assert GaitSSB().eval()(torch.rand(1, 1, 64, 44)).shape == (1, 512, 16)
    assert GOFN().eval()(torch.rand(1, 2, 64, 64, 3)).shape == (1, 128, 127)


def test_strips_add_mean_and_maximum():
    maps = torch.tensor([1.0, 3, 5, 11]).view(1, 4, 1)
    assert pool_strips(maps, (1, 2)).tolist() == [[[5 + 11, 2 + 3, 8 + 11]]]


@torch.no_grad()
def test_set_transition_is_a_transformer_layer_at_each_position(monkeypatch):
    monkeypatch.setattr(gofn, "_SETS_AT_ONCE", 4)
    ours = gofn.SetTransition(8, 2, 16, 1)
    theirs = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.into_heads.weight, ours.into_heads.bias
    theirs.self_attn.out_proj = ours.from_heads
    theirs.linear1, theirs.linear2 = ours.feed_forward[0], ours.feed_forward[2]
    frames = torch.randn(2, 6, 5, 8)
    torch.testing.assert_close(ours(frames), torch.stack([theirs(sets) for sets in frames.unbind(2)], 2))


def test_recomputing_blocks_changes_neither_gradients_nor_statistics():
    plain, clips = GaitSSB(TINY), torch.rand(3, 2, 64, 44)
    thrifty = copy.deepcopy(plain)
    thrifty.backbone.recomputed = 5
    for encoder in (plain, thrifty):
        encoder(clips)[0].sum().backward()
    torch.testing.assert_close(plain.state_dict(), thrifty.state_dict())
    torch.testing.assert_close([p.grad for p in plain.parameters()], [p.grad for p in thrifty.parameters()])


@pytest.mark.parametrize("kind", ["gaitssb", "recomputed", "set-transition", "p3d"])
def test_the_hot_path_traces_as_one_graph(kind):
    """What `torch.compile` does on a GPU, short of generating kernels."""
    encoder, clips = encoder_and_clips(kind.replace("recomputed", "gaitssb"))
    if kind == "recomputed":
        encoder.backbone.recomputed = 2
    traced = torch.compile(encoder.train().pool, fullgraph=True, backend="eager", dynamic=False)
    torch.testing.assert_close(traced(clips), encoder.pool(clips))
