import copy

import torch
from mmcv.ops import RoIAlign
from torch import nn

from rs_plugins.engine.optim import precision


def train(model, wrapper, steps):
    for step in range(steps):
        image = torch.randn(2, 3, 9, 9, generator=torch.Generator().manual_seed(step))
        with wrapper.optim_context(model):
            loss = model(image).square().mean()
        wrapper.update_params(loss)


def test_the_fast_layout_takes_the_same_steps_and_resumes(monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: False)
    plain = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.Conv2d(5, 4, (1, 2)))
    clip = dict(clip_grad=dict(max_norm=0.05))
    reference = precision.OptimWrapper(torch.optim.AdamW(plain.parameters(), 0.01), **clip)
    train(plain, reference, 2)

    fast = copy.deepcopy(plain)
    wrapper = precision.CpuAmpOptimWrapper(torch.optim.AdamW(fast.parameters(), 0.01), **clip)
    wrapper.load_state_dict(copy.deepcopy(reference.state_dict()))
    train(plain, reference, 3)
    train(fast, wrapper, 3)
    assert not fast[0].weight.is_contiguous()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())
    torch.testing.assert_close(wrapper.state_dict()["state"], reference.state_dict()["state"])


def test_a_model_with_mmcv_ops_is_left_alone(monkeypatch):
    monkeypatch.setattr(RoIAlign, "accelerated", False, raising=False)
    model = nn.Sequential(nn.Conv2d(3, 5, 3), RoIAlign(2))
    with precision.CpuAmpOptimWrapper(torch.optim.AdamW(model.parameters())).optim_context(model):
        features = model[0](torch.randn(1, 3, 9, 9))
    assert features.is_contiguous()
    assert features.dtype == torch.float32
