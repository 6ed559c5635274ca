"""Carrying out a plan by gradient descent, on MMEngine's runner."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.registry import build_from_cfg
from torch import nn

from rs_plugins.engine.hooks import FiniteLossHook, ProgressHook
from rs_plugins.engine.trainer import RunSettings, Trainer
from rs_plugins.errors import InputError
from rs_plugins.inference.evaluation import Evaluation
from rs_plugins.training.plan import TrainingPlan


class Outcome(NamedTuple):
    weights: dict[str, Any]
    validation: Evaluation | None
    """Of those weights, if training has made one."""
    losses: np.ndarray
    steps: int


@contextmanager
def _naming_bad_settings() -> Iterator[None]:
    """A key that a part does not take raises a ``TypeError`` where MMEngine builds the part."""
    try:
        yield
    except TypeError as error:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if not any(each.f_code is build_from_cfg.__code__ for each in frames):
            raise
        raise InputError(f"A setting in the config does not fit its part: {error}.") from None


def descend(
    plan: TrainingPlan,
    config: Config,
    starting_weights: Callable[[nn.Module], None] | None,
    resume: bool,
    verbose: bool,
) -> Outcome:
    settings = RunSettings(
        plan.card, plan.dataset, torch.device(plan.device), resume, verbose, starting_weights
    )
    with _naming_bad_settings():
        runner = Trainer.of(config, settings)
        runner.register_hook(FiniteLossHook())
        with ProgressHook(shown=is_main_process() and not verbose) as progress:
            runner.register_hook(progress)
            runner.train()
    if runner.val_loop.last_step != runner.iter:
        runner.val_loop.run()
    # A hook that keeps averaged weights swaps them in here; those are the ones that were scored.
    saved = dict(state_dict=runner.bare_model.state_dict())
    runner.call_hook("before_save_checkpoint", checkpoint=saved)
    history = runner.message_hub.log_scalars.get("train/loss")
    losses = np.empty(0) if history is None else history.data[0]
    return Outcome(saved["state_dict"], runner.val_loop.evaluation, losses, runner.iter)
