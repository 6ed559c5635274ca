"""Choosing the torch device, and joining the process group under torchrun or mim."""

import atexit
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import get_dist_info, init_dist, is_distributed
from torch import distributed

from rs_plugins import native
from rs_plugins.errors import InputError, InstallError
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.runners.sessions import device_name

# One process may spend hours longer on its scenes than the others do.
_TIMEOUT = timedelta(days=7)


def torch_device(name: str | None) -> torch.device:
    """By default ``RS_PLUGINS_DEVICE``, or else this process's GPU if there is one."""
    name = device_name(name) or ("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    local = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0
    index = int(local) % max(count, 1) if device.index is None else device.index
    if index >= count:
        raise InputError(
            f"There is no device {name}: torch sees {count} GPUs. Pass --device cpu, or see "
            "`rs-plugins env`."
        )
    if not native.has_cuda_kernels():
        raise InstallError(f"{native.NO_CUDA_KERNELS} Until then, pass --device cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


class TorchProcessGroup(ProcessGroup):
    def __init__(self) -> None:
        self.rank, self.size = get_dist_info()

    def all_gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values


def dist_settings(config: Config, device: torch.device) -> dict[str, Any] | None:
    return dict(config.get("env_cfg", {}).get("dist_cfg", {})) if device.type == "cuda" else None


def join_group(launcher: str, settings: Mapping[str, Any] | None = None) -> ProcessGroup:
    """Join the process group. ``settings`` is MMEngine's ``dist_cfg``, or None to use gloo."""
    if launcher == "none":
        return ProcessGroup()
    if not is_distributed():
        if settings is None:
            # MMEngine's own set-up always asks for a GPU.
            distributed.init_process_group("gloo", timeout=_TIMEOUT)
        else:
            init_dist(launcher, **{"timeout": int(_TIMEOUT.total_seconds()), **settings})
        # A group that is left open can abort the process as it ends.
        atexit.register(_leave_group)
    return TorchProcessGroup()


def _leave_group() -> None:
    if is_distributed():
        distributed.destroy_process_group()
