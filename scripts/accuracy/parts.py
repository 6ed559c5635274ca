"""What the tables' configs need beyond the package. Importing this registers them."""

import json
import math
import time
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, TASK_UTILS
from torch import Tensor

TRAINING_TIME = "training_seconds.json"


def clock() -> float:
    """On a CPU, processor time, which leaves out waiting for a core."""
    return time.perf_counter() if torch.cuda.is_available() else time.process_time()


@HOOKS.register_module()
class Stopwatch(Hook):
    """Times the training steps and their loading, across resumes, without validation."""

    seconds = 0.0

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.seconds = checkpoint["meta"].get("seconds", 0.0)

    def before_train_epoch(self, runner: Any) -> None:
        self.last = clock()

    after_val = before_train_epoch

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        now = clock()
        self.seconds, self.last = self.seconds + now - self.last, now

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.get("meta", {})["seconds"] = self.seconds

    def after_train(self, runner: Any) -> None:
        Path(runner.work_dir, TRAINING_TIME).write_text(json.dumps(self.seconds))


@TASK_UTILS.register_module()
class DirectAngleCoder:
    """What APE replaces: the angle itself, scaled to run from -1 to 1."""

    encode_size = 1

    def encode(self, angles: Tensor, sizes: Tensor) -> Tensor:
        return (angles / (math.pi / 2) + 1) % 2 - 1

    def decode(self, codes: Tensor, keepdim: bool) -> Tensor:
        return codes * math.pi / 2
