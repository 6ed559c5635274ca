"""What a run does between its steps."""

import math
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from rs_plugins.engine.runner import last_checkpoint
from rs_plugins.errors import InputError
from rs_plugins.progress import Advance, progress, say


class ProgressHook(Hook, ExitStack):
    """Shows the loss and the time left. It gives way to validation's own progress."""

    priority = "LOW"

    def __init__(self, shown: bool) -> None:
        ExitStack.__init__(self)
        self.shown, self.losses = shown, deque[float](maxlen=50)
        self.advance: Advance | None = None

    def before_train(self, runner: Runner) -> None:
        if self.shown:
            batch, device = runner.train_dataloader.batch_sampler.batch_size, runner.settings.device
            first = f", from step {runner.iter}" * bool(runner.iter)
            say(f"Training: {runner.max_iters} steps of {batch} samples on {device}{first}.")

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.advance is None:
            bar = progress("Training", runner.max_iters, "steps", runner.iter, self.shown)
            self.advance = self.enter_context(bar)
        self.losses.append(float(outputs["loss"].detach()))
        self.advance(note=f"loss {fmean(self.losses):.3f}")

    def before_val(self, runner: Runner) -> None:
        self.close()
        self.advance = None

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self.shown and runner.iter < runner.max_iters:
            name, value = next(iter(metrics.items()))
            say(f"Step {runner.iter}: {name.partition('/')[2]} {value:.4f}")


class FiniteLossHook(Hook):
    """Stops a diverged run before its weights can be saved."""

    priority = "HIGHEST"

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if math.isfinite(loss := float(outputs["loss"].detach())):
            return
        images = dict.fromkeys(str(each.get("img_path")) for each in data_batch["data_samples"])
        kept = last_checkpoint(Path(runner.work_dir))
        raise InputError(
            f"The loss became {loss} at step {runner.iter + 1}, on {', '.join(images)}. "
            + f"The last good model is {kept}. " * bool(kept)
            + "Check those labels, or lower the learning rate with "
            "--cfg-options optim_wrapper.optimizer.lr=..."
        )
