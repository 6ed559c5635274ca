"""MMEngine's runner, with checkpoints that are safe to write and to open."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict
from mmengine.device import get_device
from mmengine.dist import is_main_process, master_only
from mmengine.hooks import CheckpointHook, Hook
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner
from mmengine.runner.checkpoint import load_state_dict
from torch import nn

from rs_plugins.engine.checkpoints import (
    load_weights,
    loading_only_tensors,
    read_checkpoint,
    write_checkpoint,
)
from rs_plugins.errors import InputError
from rs_plugins.formats.outputs import remove_leftovers

CHECKPOINT_VERSION = 1
LAST_CHECKPOINT = "last_checkpoint"
# Hundreds of lines that would bury the progress. They still go to the log file.
_FILE_ONLY = (
    "-----",
    "Config:",
    "Hooks will be",
    "paramwise_options",
    "skipped since its requires_grad",
    "all SyncBatchNorm",
    "Failed to search registry",
    '"FileClient"',
    '"HardDiskBackend"',
)


def last_checkpoint(folder: Path) -> Path | None:
    """That of the folder's latest run."""
    if not (marker := folder / LAST_CHECKPOINT).exists():
        return None
    # The marker holds an absolute path, which is stale once the folder has moved.
    named = folder / Path(marker.read_text().strip()).name
    if named.is_file():
        return named
    # MMEngine writes it in place, so a kill or a full disk can leave it empty.
    numbered = [*folder.glob("iter_*.pth"), *folder.glob("epoch_*.pth")]
    return max(numbered, key=lambda path: path.stat().st_mtime_ns, default=None)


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


class SafeRunner(Runner):
    """Writes checkpoints whole and as plain data, and resumes in a folder that has been moved."""

    _resume: bool
    starting_weights: Callable[[nn.Module], None] | None = None
    """Fills the initialised model, in a run that is not resumed."""

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        if not self.distributed or get_device() != "cpu":
            return super().wrap_model(model_wrapper_cfg, model)
        # The stock wrapper names a GPU, and SyncBN needs one.
        return MMDistributedDataParallel(
            module=revert_sync_batchnorm(model),
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        console = logger.handlers[0]
        console.addFilter(
            lambda record: not any(part in record.getMessage()[:120] for part in _FILE_ONLY)
        )
        return logger

    @master_only
    def dump_config(self) -> None:
        # The stock place is the work folder itself, which may hold the user's own config.
        Path(self.log_dir, "config.py").write_text(self.cfg.pretty_text, encoding="utf-8")

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        *args: Any,
        meta: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not all(weight.isfinite().all() for weight in self.bare_model.parameters()):
            raise InputError(
                f"The weights diverged at step {self.iter + 1}. Lower the learning rate."
            )
        info = self.message_hub.runtime_info
        kept = {
            key: info[key] for key in ("keep_ckpt_ids", "best_score", "best_ckpt") if key in info
        }
        checkpoint = dict(
            checkpoint_version=CHECKPOINT_VERSION,
            meta=dict(epoch=self.epoch, iter=self.iter, seed=self.seed) | (meta or {}),
            state_dict=self.bare_model.state_dict(),
            preprocessing=self.cfg.val_cfg.get("preprocessing", ConfigDict()).to_dict(),
            message_hub=dict(
                log_scalars={}, runtime_info=kept, resumed_keys=dict.fromkeys(kept, True)
            ),
        )
        checkpoint["meta"]["dataset_meta"] = self.train_dataloader.dataset.metainfo
        if options.get("save_optimizer", True):
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
        if options.get("save_param_scheduler", True) and self.param_schedulers:
            checkpoint["param_schedulers"] = [
                scheduler.state_dict() for scheduler in self.param_schedulers
            ]
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        write_checkpoint(Path(out_dir, filename), checkpoint)

    def _init_model_weights(self) -> None:
        with loading_only_tensors():
            super()._init_model_weights()

    def load_or_resume(self) -> None:
        folder = Path(self.work_dir)
        if self._resume and (checkpoint := last_checkpoint(folder)):
            self._load_from = str(checkpoint)
        elif self._resume:
            self._resume = False
            self.logger.info("There is no checkpoint to resume from, so training starts afresh.")
        super().load_or_resume()
        if self.starting_weights and not self._resume:
            self.starting_weights(self.bare_model)
        if is_main_process():
            remove_leftovers(folder)
            if not self._resume:
                # Or resuming this run could go on with the one that it overwrites.
                (folder / LAST_CHECKPOINT).unlink(missing_ok=True)
        for hook in self.hooks:
            # It removes the oldest before it writes the next, so one is not enough.
            if isinstance(hook, CheckpointHook) and hook.max_keep_ckpts == 1:
                hook.max_keep_ckpts = 2

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if "://" in filename:
            with loading_only_tensors():
                return super().load_checkpoint(filename, *args, **kwargs)
        checkpoint = read_checkpoint(Path(filename))
        if not self._resume:
            # As a starting point, a checkpoint may fit only in part.
            weights = checkpoint.get("state_dict", checkpoint)
            load_state_dict(self.bare_model, weights, logger=self.logger)
        else:
            self._check_resumable(checkpoint, filename)
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
            load_weights(self.bare_model, checkpoint["state_dict"], Path(filename))
        self._has_loaded = True
        return checkpoint

    def _check_resumable(self, checkpoint: dict[str, Any], filename: str) -> None:
        # MMEngine would run a `config` entry as Python.
        if (
            checkpoint.get("checkpoint_version") != CHECKPOINT_VERSION
            or "config" in checkpoint["meta"]
        ):
            raise InputError(
                f"{filename} was not written by this version of `rs-plugins train`, so it "
                "cannot be resumed."
            )
        before, now = (
            checkpoint["meta"]["dataset_meta"]["classes"],
            self.train_dataloader.dataset.metainfo["classes"],
        )
        if list(before) != list(now):
            raise InputError(
                f"{filename} was trained on the classes {list(before)}, not {list(now)}. "
                "Use another --work-dir."
            )
