"""An exponential moving average (EMA) of the weights."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner


class AverageWeightsHook(Hook):
    """Keeps an EMA of the weights for validation and checkpoints. Training uses the raw weights.

    Unlike MMEngine's ``EMAHook``, its decay grows with the number of steps, so one setting suits
    a run of any length. It costs one fused call every few steps.

    Args:
        share: The average spans about this share of the steps so far.
        interval: Steps between updates.
    """

    def __init__(self, share: float = 0.1, interval: int = 8) -> None:
        self.share, self.interval = share, interval
        # During validation this holds the raw weights, and the model holds the average.
        self.averaged: dict[str, torch.Tensor] = {}

    def _weights(self, runner: Runner) -> dict[str, torch.Tensor]:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        return {name: each for name, each in model.state_dict().items() if each.is_floating_point()}

    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        if self.every_n_train_iters(runner, self.interval):
            weights = self._weights(runner)
            self.averaged = self.averaged or {name: each.clone() for name, each in weights.items()}
            rate = min(1, self.interval / (self.share * (runner.iter + 1)))
            torch._foreach_lerp_(list(self.averaged.values()), list(weights.values()), rate)

    def _swap(self, runner: Runner, metrics: Any = None) -> None:
        weights = self._weights(runner)
        for name, stored in self.averaged.items():
            self.averaged[name] = weights[name].clone()
            weights[name].copy_(stored)

    before_val_epoch = after_val_epoch = _swap

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["unaveraged"] = {name: checkpoint["state_dict"][name] for name in self.averaged}
        checkpoint["state_dict"] = {**checkpoint["state_dict"], **self.averaged}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if unaveraged := checkpoint.get("unaveraged"):
            self.averaged = {
                name: torch.empty_like(each).copy_(checkpoint["state_dict"][name])
                for name, each in self._weights(runner).items()
            }
            checkpoint["state_dict"] = {**checkpoint["state_dict"], **unaveraged}
