"""Carrying out a plan by gradient descent, on MMEngine's runner."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dist import is_main_process
from torch import nn

from rs_plugins import native
from rs_plugins.engine.hooks import FiniteLossHook, ProgressHook
from rs_plugins.engine.runner import RunSettings, SafeRunner
from rs_plugins.errors import InputError
from rs_plugins.inference.card import ModelCard
from rs_plugins.training.plan import TrainingPlan


class Outcome(NamedTuple):
    card: ModelCard
    weights: dict[str, Any]
    report: Any
    losses: np.ndarray
    steps: int


@contextmanager
def _naming_bad_settings() -> Iterator[None]:
    """A key that a part does not take reaches its constructor."""
    try:
        yield
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        key = str(error).rpartition("argument ")[2].split(".")[0]
        part = str(error).partition(".__init__")[0].split()[-1]
        raise InputError(f"Nothing reads the setting {key}: {part} does not take it.") from None


def descend(
    plan: TrainingPlan,
    config: Config,
    starting_weights: Callable[[nn.Module], None] | None,
    resume: bool,
    verbose: bool,
) -> Outcome | None:
    """None in all but the first process."""
    if plan.device == "cpu":
        native.keep_freed_memory()
    settings = RunSettings(
        plan.card, plan.dataset, torch.device(plan.device), resume, verbose, starting_weights
    )
    with _naming_bad_settings():
        runner = SafeRunner.of(config, settings)
        runner.register_hook(FiniteLossHook())
        with ProgressHook(shown=is_main_process() and not verbose) as progress:
            runner.register_hook(progress)
            runner.train()
    if runner.val_loop.last_step != runner.iter:
        runner.val_loop.run()
    if not is_main_process():
        return None
    # A hook that keeps averaged weights swaps them in here; those are the ones that were scored.
    saved = dict(state_dict=runner.bare_model.state_dict())
    runner.call_hook("before_save_checkpoint", checkpoint=saved)
    history = runner.message_hub.log_scalars.get("train/loss")
    losses = np.empty(0) if history is None else history.data[0]
    return Outcome(
        runner.val_loop.card,
        saved["state_dict"],
        runner.val_loop.metric.report,
        losses,
        runner.iter,
    )
