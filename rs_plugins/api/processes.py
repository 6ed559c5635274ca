"""Runs of several processes, as torchrun and mim start them."""

import os
from datetime import timedelta
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import init_dist, is_distributed
from torch import distributed

# One process may draw a scene that takes hours longer than the others'.
_PATIENCE = timedelta(days=7)


def join_group(launcher: str, config: Config | None = None) -> None:
    """With no config, or no GPU, the processes talk through the CPU."""
    if launcher == "none" or is_distributed():
        return
    if config is not None and torch.cuda.is_available():
        init_dist(launcher, **config.get("env_cfg", {}).get("dist_cfg", {}))
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    # MMEngine's own set-up always asks for a GPU.
    distributed.init_process_group("gloo", timeout=_PATIENCE)


def gathered(value: Any) -> list[Any]:
    """Every process's value, in every process."""
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
