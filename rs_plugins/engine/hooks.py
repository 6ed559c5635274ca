"""Training hooks: progress, a check for divergence, and turning augmentation off at the end."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from rs_plugins.engine.configs import parts_in, pipelines_in, without_steps
from rs_plugins.engine.trainer import last_checkpoint
from rs_plugins.errors import InputError
from rs_plugins.progress import Advance, progress, say


class ProgressHook(Hook, ExitStack):
    """Shows the loss and the time left. Its bar closes while validation shows its own."""

    priority = "LOW"

    def __init__(self, enabled: bool) -> None:
        ExitStack.__init__(self)
        self.enabled, self.losses = enabled, deque[float](maxlen=50)
        self.advance: Advance | None = None

    def before_train(self, runner: Runner) -> None:
        if self.enabled:
            batch, device = runner.train_dataloader.batch_sampler.batch_size, runner.context.device
            first = f", from step {runner.iter}" * bool(runner.iter)
            say(f"Training: {runner.max_iters} steps of {batch} samples on {device}{first}.")

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.advance is None:
            bar = progress("Training", runner.max_iters, "steps", runner.iter, self.enabled)
            self.advance = self.enter_context(bar)
        self.losses.append(float(outputs["loss"].detach()))
        self.advance(note=f"loss {fmean(self.losses):.3f}")

    def before_val(self, runner: Runner) -> None:
        self.close()
        self.advance = None

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self.enabled and runner.iter < runner.max_iters:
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


_MAX_OBJECT_PROB = 0.5


class PlainViewsHook(Hook):
    """Turns off copy-paste and rotation by any angle for the last part of training.

    This is like YOLOX's last epochs without mosaic. Rotation blurs a view, and copy-paste hides
    where objects belong. Quarter turns and flips stay, or the model would learn which way the
    training objects face. The last crops also show background more often.

    Args:
        share: The fraction of the run. Training by epochs rounds it to whole epochs.
    """

    # It must run before the hook that tells the sampler its epoch.
    priority = "ABOVE_NORMAL"

    def __init__(self, share: float = 0.25) -> None:
        if not 0 <= share <= 1:
            raise InputError(f"PlainViewsHook needs a share from 0 to 1, not {share}.")
        self.share, self.is_plain = share, False

    def before_train_epoch(self, runner: Any) -> None:
        loop = runner.train_loop
        if isinstance(loop, IterBasedTrainLoop):
            loop.dataloader_iterator = self._batches(runner, loop.dataloader_iterator)
        elif not self.is_plain and loop.epoch >= round((1 - self.share) * loop.max_epochs):
            self._make_plain(runner)

    def _batches(self, runner: Any, batches: Any) -> Iterator[Any]:
        # Count batches, not iterations, since a resumed run draws its earlier batches again.
        for _ in range(round((1 - self.share) * runner.max_iters)):
            yield next(batches)
        self._make_plain(runner)
        batches = type(batches)(runner.train_dataloader)
        yield from batches

    def _make_plain(self, runner: Any) -> None:
        """Build a new dataloader, since the old one's workers hold copies of its pipeline."""
        loader, self.is_plain = copy.deepcopy(runner.cfg.train_dataloader), True
        for holder, key in pipelines_in(loader):
            holder[key] = without_steps(holder[key], "PasteObjects")
        for view in parts_in(loader, "RandomView"):
            view.update(any_angle_prob=0, tilt_prob=0)
            view["object_prob"] = min(view.get("object_prob", 0), _MAX_OBJECT_PROB)
        by_rank = runner.cfg.get("randomness", {}).get("diff_rank_seed", False)
        runner.train_loop.dataloader = runner.build_dataloader(loader, runner.seed, by_rank)
