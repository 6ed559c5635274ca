"""MMEngine's runner, with checkpoints that are safe to write and to open."""

import copy
import logging
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import is_main_process, master_only
from mmengine.hooks import CheckpointHook
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner
from mmengine.runner.checkpoint import load_state_dict
from torch import nn

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.engine import checkpoints
from rs_plugins.engine.configs import datasets_in
from rs_plugins.engine.networks import widen_first_convolution
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import digest, remove_leftovers
from rs_plugins.inference.card import ModelCard

CHECKPOINT_VERSION = 1
LAST_CHECKPOINT = "last_checkpoint"
# The warnings of these modules are about MMEngine's own workings, and not about the run.
_INTERNAL_MODULES = frozenset(
    f"mmengine.{name}"
    for name in (
        *("registry.registry", "fileio.file_client", "runner.loops"),
        "optim.optimizer.default_constructor",
    )
)


class _QuietFilter(logging.Filter):
    """Shows only the warnings that concern the user. The log file still gets everything."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return False
        # MMEngine logs through a function of its own, so the record does not name the caller.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        skipped = __name__, "logging", "mmengine.logging.logger"
        return next(name for name in modules if name not in skipped) not in _INTERNAL_MODULES


def last_checkpoint(folder: Path) -> Path | None:
    """The latest checkpoint of the run in this folder, if there is one."""
    if not (marker := folder / LAST_CHECKPOINT).exists():
        return None
    # The marker holds an absolute path, which is stale once the folder has moved.
    named = folder / Path(marker.read_text().strip()).name
    if named.is_file():
        return named
    # MMEngine rewrites the marker in place, so a kill or a full disk can leave it empty.
    numbered = [*folder.glob("iter_*.pth"), *folder.glob("epoch_*.pth")]
    return max(numbered, key=lambda path: path.stat().st_mtime_ns, default=None)


@dataclass(frozen=True)
class RunContext:
    """What a run needs besides its config."""

    card: ModelCard
    dataset: Dataset
    device: torch.device
    resume: bool
    verbose: bool
    starting_weights: Callable[[nn.Module], None] | None
    """Loads pretrained weights into the initialised model, unless the run is resumed."""


class Trainer(Runner):
    """Writes checkpoints atomically and as plain data, and can resume in a moved folder."""

    _resume: bool
    context: RunContext

    @classmethod
    def of(cls, config: Config, context: RunContext) -> "Trainer":
        # MMEngine's constructor already needs the context, so it is set on a new subclass.
        return type(cls.__name__, (cls,), dict(context=context)).from_cfg(config)  # type: ignore[attr-defined]

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def build_model(self, model: Any) -> nn.Module:
        network = super().build_model(model)
        if self.context.resume or self.context.starting_weights:
            # Those weights replace ImageNet's, which then need no download.
            network.backbone.init_cfg = None
        widen_first_convolution(network, self.context.card.preprocessing.band_choice)
        return network

    def build_dataloader(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataloader, dict):
            dataloader = copy.deepcopy(dataloader)
            for each in datasets_in(dataloader):
                if each.get("data_root") == str(self.context.dataset.root):
                    each["source"] = self.context.dataset
        return super().build_dataloader(dataloader, *args, **kwargs)

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        if self.context.device.type == "cuda" and self.distributed:
            return super().wrap_model(model_wrapper_cfg, model)
        # The stock method would use any GPU that it finds. SyncBN works only on several GPUs.
        model = revert_sync_batchnorm(model).to(self.context.device)
        if not self.distributed:
            return model
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(
            module=model, broadcast_buffers=False, find_unused_parameters=unused
        )

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        console = logger.handlers[0]
        console.filters = [each for each in console.filters if not isinstance(each, _QuietFilter)]
        if not self.context.verbose:
            console.addFilter(_QuietFilter())
        return logger

    @master_only
    def dump_config(self) -> None:
        # MMEngine would write to the work folder itself, which may hold the user's own config.
        Path(self.log_dir, "config.py").write_text(self.cfg.pretty_text, encoding="utf-8")

    @master_only
    def save_checkpoint(
        self, out_dir: str, filename: str, *args: Any, meta: Any = None, **options: Any
    ) -> None:
        if not all(weight.isfinite().all() for weight in self.bare_model.parameters()):
            raise InputError(
                f"The weights diverged at step {self.iter + 1}. Lower the learning rate."
            )
        info = self.message_hub.runtime_info
        hook_state = "keep_ckpt_ids", "best_score", "best_ckpt"
        kept = {key: info[key] for key in hook_state if key in info}
        checkpoint = dict(
            checkpoint_version=CHECKPOINT_VERSION,
            meta=dict(epoch=self.epoch, iter=self.iter, seed=self.seed) | (meta or {}),
            state_dict=self.bare_model.state_dict(),
            card=self.context.card.as_data(),
            message_hub=dict(
                log_scalars={}, runtime_info=kept, resumed_keys=dict.fromkeys(kept, True)
            ),
        )
        checkpoint["meta"]["dataset_meta"] = self.train_dataloader.dataset.metainfo
        if options.get("save_optimizer", True):
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
        if options.get("save_param_scheduler", True) and self.param_schedulers:
            checkpoint["param_schedulers"] = [each.state_dict() for each in self.param_schedulers]
            checkpoint["schedule"] = self._schedule_digest()
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        checkpoints.write_checkpoint(Path(out_dir, filename), checkpoint)

    def _init_model_weights(self) -> None:
        with checkpoints.loading_only_tensors():
            super()._init_model_weights()

    def _schedule_digest(self) -> str:
        """A hash of every setting that affects the learning rate."""
        schedule = self.cfg.get("param_scheduler"), self.cfg.get("auto_scale_lr")
        return digest(self.cfg.optim_wrapper.get("optimizer"), *schedule, self.max_iters)

    def load_or_resume(self) -> None:
        folder = Path(self.work_dir)
        checkpoint = last_checkpoint(folder) if self.context.resume else None
        self._resume = checkpoint is not None
        if checkpoint:
            self._resume_from(checkpoint)
        elif self.context.starting_weights:
            self.context.starting_weights(self.bare_model)
        elif self._load_from:
            self._start_from(self._load_from)
        if is_main_process():
            remove_leftovers(folder)
        for hook in self.hooks:
            # The hook deletes the oldest checkpoint before it writes the next, so keep two.
            if isinstance(hook, CheckpointHook) and hook.max_keep_ckpts == 1:
                hook.max_keep_ckpts = 2

    def _start_from(self, source: str) -> None:
        if "://" in source:
            with checkpoints.loading_only_tensors():
                self.load_checkpoint(source)
        else:
            # As a starting point, a checkpoint may fit only in part.
            content = checkpoints.read_checkpoint(Path(source))
            load_state_dict(self.bare_model, content.get("state_dict", content), logger=self.logger)

    def _resume_from(self, path: Path) -> None:
        """Resume on any device. A changed schedule is replayed up to the step reached."""
        checkpoint = checkpoints.read_checkpoint(path)
        self._check_resumable(checkpoint, str(path))
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        checkpoints.load_weights(self.bare_model, checkpoint["state_dict"], path)
        meta, loop = checkpoint["meta"], self.train_loop
        loop._epoch, loop._iter = meta["epoch"], meta["iter"]
        self.message_hub.load_state_dict(checkpoint["message_hub"])
        optimiser, schedulers = self.optim_wrapper, self.param_schedulers or []
        if checkpoint.get("schedule") == self._schedule_digest():
            for scheduler, state in zip(schedulers, checkpoint["param_schedulers"], strict=True):
                scheduler.load_state_dict(state)
            rates = None
        else:
            _replay(schedulers, meta["iter"], meta["epoch"])
            rates = [{**group, "params": None} for group in optimiser.param_groups]
        if "optimizer" in checkpoint:
            optimiser.load_state_dict(checkpoint["optimizer"])
        for group, own in zip(optimiser.param_groups, rates or (), strict=False):
            group.update({key: own[key] for key in own if key not in ("params", "fused")})

    def _check_resumable(self, checkpoint: dict[str, Any], filename: str) -> None:
        if checkpoint.get("checkpoint_version") != CHECKPOINT_VERSION:
            raise InputError(
                f"{filename} was not written by this version of `rs-plugins train`, so it "
                "cannot be resumed."
            )
        before = checkpoint["meta"]["dataset_meta"]["classes"]
        now = self.train_dataloader.dataset.metainfo["classes"]
        if list(before) != list(now):
            raise InputError(
                f"{filename} was trained on the classes {list(before)}, not {list(now)}. "
                "Use another --work-dir."
            )


def _replay(schedulers: Sequence[Any], steps: int, epochs: int) -> None:
    """Step the schedulers in the order of a real run, since each acts on the last one's rate."""
    length = steps // epochs if epochs and any(each.by_epoch for each in schedulers) else 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Schedulers warn that the optimiser has not stepped.
        for step in range(1, steps + 1):
            for each in schedulers:
                due = not each.by_epoch or (length and step % length == 0)
                if due and not getattr(each, "need_val_args", False):
                    each.step()
