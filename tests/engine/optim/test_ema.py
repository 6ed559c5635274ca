from types import SimpleNamespace

import pytest
import torch

from rs_plugins.engine.optim.ema import AverageWeightsHook


def test_averaged_weights_are_scored_and_saved_and_training_resumes_from_its_own():
    layer, hook = torch.nn.Linear(1, 1, bias=False), AverageWeightsHook(share=1, interval=1)
    runner = SimpleNamespace(model=layer)
    for runner.iter, value in enumerate([1.0, 2.0, 6.0]):
        layer.weight.data.fill_(value)
        hook.after_train_iter(runner, runner.iter)
    hook.before_val_epoch(runner)
    assert layer.weight.item() == pytest.approx(3)
    hook.after_val_epoch(runner)
    checkpoint = dict(state_dict=layer.state_dict())
    hook.before_save_checkpoint(runner, checkpoint)
    assert checkpoint["state_dict"]["weight"].item() == pytest.approx(3)
    (resumed := AverageWeightsHook()).after_load_checkpoint(runner, checkpoint)
    assert checkpoint["state_dict"]["weight"] == 6
    assert resumed.averaged["weight"].item() == pytest.approx(3)
