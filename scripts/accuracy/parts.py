"""A training hook that the accuracy tables need. Importing this module registers it."""

import json
import math
import time
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

TRAINING_TIME = "training_seconds.json"


def clock() -> float:
    """On a CPU, processor time, which leaves out waiting for a core."""
    return time.perf_counter() if torch.cuda.is_available() else time.process_time()


@HOOKS.register_module()
class Stopwatch(Hook):
    """Times the training steps and their data loading, across resumes, without validation.

    With a ``budget`` in seconds, it stops the run at that time, and decays the learning rate on a
    schedule that ends there.
    """

    def __init__(self, budget: float | None = None) -> None:
        self.budget, self.seconds = budget, 0.0

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.seconds = checkpoint["meta"].get("seconds", 0.0)

    def before_train_epoch(self, runner: Any) -> None:
        self.last = clock()

    after_val = before_train_epoch

    def before_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if self.budget:
            warm = min(1, 0.05 + runner.iter / 100)
            left = 0.51 + 0.49 * math.cos(math.pi * self.seconds / self.budget)
            for group in runner.optim_wrapper.optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * warm * left

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        now = clock()
        self.seconds, self.last = self.seconds + now - self.last, now
        if self.budget and self.seconds >= self.budget:
            runner.train_loop._max_iters = runner.iter + 1

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.get("meta", {})["seconds"] = self.seconds

    def after_train(self, runner: Any) -> None:
        Path(runner.work_dir, TRAINING_TIME).write_text(json.dumps([self.seconds, runner.iter]))
