"""bfloat16 and channels-last, where they are faster and safe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from rs_plugins.native import cpu_has_bfloat16
from rs_plugins.ops.feature_maps import is_channels_last


def uses_mmcv_ops(model: nn.Module) -> bool:
    """mmcv's CPU ops lack bfloat16, and its RoIAligns silently misread channels-last input."""
    return any(
        type(module).__module__.startswith("mmcv.ops") and not getattr(module, "accelerated", False)
        for module in model.modules()
    )


def _float32_outputs(model: nn.Module) -> None:
    """Stock heads would build targets and decode boxes in their convolutions' precision."""

    def widened(module: nn.Module, inputs: Any, outputs: Any) -> Any:
        return tree_map(lambda each: each.float() if torch.is_tensor(each) else each, outputs)

    for module in model.modules():
        if hasattr(module, "loss_by_feat") or hasattr(module, "loss_and_target"):
            module.register_forward_hook(widened)


def prefer_channels_last(model: nn.Module) -> None:
    if not uses_mmcv_ops(model):
        for module in model.modules():
            if isinstance(module, nn.Conv2d) and module.weight.ndim == 4:
                module.weight.data = module.weight.data.contiguous(
                    memory_format=torch.channels_last
                )


class CpuAmpOptimWrapper(OptimWrapper):
    """Trains channels-last, and in bfloat16 on a CPU that has instructions for it.

    A model that holds an op of mmcv's that ``accelerate`` has not replaced is left as it is.
    Weights stay in float32.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.bfloat16: bool | None = None

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        if self.bfloat16 is None:
            on_cpu = next(model.parameters()).device.type == "cpu"
            self.bfloat16 = on_cpu and cpu_has_bfloat16() and not uses_mmcv_ops(model)
            if on_cpu:
                prefer_channels_last(model)
                self._fuse_adam()
            if self.bfloat16:
                _float32_outputs(model)
            print_log(f"Training in {'bfloat16' if self.bfloat16 else 'float32'}.", "current")
        with (
            super().optim_context(model),
            torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16),
        ):
            yield

    def _fuse_adam(self) -> None:
        """One pass over the weights instead of ten, which on a CPU is a fifth of a small step."""
        if (
            isinstance(self.optimizer, torch.optim.Adam | torch.optim.AdamW)
            and torch.__version__ >= "2.4"
        ):
            for group in self.optimizer.param_groups:
                if group["fused"] is None and not group["foreach"]:
                    group["fused"] = True

    def step(self, **kwargs: Any) -> None:
        # The fused kernel transposes a channels-last weight on every call, unless shown it in
        # memory order.
        fused = [group["params"] for group in self.optimizer.param_groups if group.get("fused")]
        weights = [weight for group in fused for weight in group if is_channels_last(weight)]
        self._permute(weights, lambda tensor: tensor.permute(0, 2, 3, 1).contiguous())
        try:
            super().step(**kwargs)
        finally:
            self._permute(weights, lambda tensor: tensor.permute(0, 3, 1, 2))

    def _permute(self, weights: list[Tensor], permuted: Callable[[Tensor], Tensor]) -> None:
        for weight in weights:
            for tensor in (weight, weight.grad, *self.optimizer.state.get(weight, {}).values()):
                if tensor is not None and tensor.ndim == 4:
                    tensor.data = permuted(tensor.data)
