"""Mixed precision and the channels-last layout, used only where they are both faster and safe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from rs_plugins.native import cpu_has_bfloat16
from rs_plugins.ops.inputs import is_channels_last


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


def _float32_wide_filters(model: nn.Module) -> None:
    """On a CPU, the gradient of a wide depthwise filter is up to 15 times slower in bfloat16."""
    switch = torch.autocast("cpu", enabled=False)

    def before(module: nn.Module, inputs: Any) -> Tensor:
        switch.__enter__()
        return inputs[0].float()

    def after(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        switch.__exit__(None, None, None)
        return output.bfloat16()

    for each in model.modules():
        is_wide = isinstance(each, nn.Conv2d) and each.kernel_size[0] > 3
        if is_wide and each.groups == each.in_channels != 1:
            each.register_forward_pre_hook(before)
            each.register_forward_hook(after)


def prefer_channels_last(model: nn.Module) -> None:
    if not uses_mmcv_ops(model):
        for module in model.modules():
            if isinstance(module, nn.Conv2d) and module.weight.ndim == 4:
                weight = module.weight
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)


def half_type(device: torch.device) -> torch.dtype | None:
    """bfloat16 where the hardware has it. Otherwise float16 on a GPU, and none on a CPU."""
    if device.type == "cpu":
        return torch.bfloat16 if cpu_has_bfloat16() else None
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def predicts_in_half(model: nn.Module) -> bool:
    """Half precision needs heads that decode boxes in float32, and speeds up only wide layers."""
    modules = list(model.modules())
    is_ours = any(getattr(each, "keeps_positions_exact", False) for each in modules)
    is_wide = any(isinstance(each, nn.Conv2d) and each.out_channels > 64 for each in modules)
    return is_ours and is_wide and not uses_mmcv_ops(model)


def prepare_for_prediction(model: nn.Module, device: torch.device) -> torch.dtype | None:
    """Prepare the model in place, and return the dtype for autocast, or None for float32."""
    prefer_channels_last(model)
    dtype = half_type(device) if predicts_in_half(model) else None
    if dtype:
        _float32_outputs(model)
    return dtype


class AutoAmpOptimWrapper(OptimWrapper):
    """Trains channels-last and in mixed precision, on any device. Weights stay in float32.

    It uses bfloat16 where the hardware has it. Otherwise a GPU uses float16 with loss scaling, and
    a CPU float32. On a CPU, a model with an mmcv op that ``accelerate`` has not replaced also
    stays in float32.
    """

    devices: tuple[str, ...] = ("cpu", "cuda")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.device: torch.device | None = None
        self.dtype: torch.dtype | None = None
        self.scaler: Any = None

    def _prepare(self, model: nn.Module, device: torch.device) -> None:
        # mmcv's own ops do take half precision on a GPU.
        is_safe = device.type != "cpu" or not uses_mmcv_ops(model)
        self.dtype = half_type(device) if is_safe else None
        prefer_channels_last(model)
        self._fuse_adam()
        if self.dtype:
            _float32_outputs(model)
        if self.dtype and device.type == "cpu":
            _float32_wide_filters(model)
        if self.dtype == torch.float16:
            is_old = not hasattr(torch.amp, "GradScaler")
            self.scaler = torch.cuda.amp.GradScaler() if is_old else torch.amp.GradScaler("cuda")

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        if self.device is None:
            self.device = next(model.parameters()).device
            if self.device.type in self.devices:
                self._prepare(model, self.device)
            print_log(f"Training in {self.dtype or torch.float32}.", "current")
        with (
            super().optim_context(model),
            torch.autocast(self.device.type, self.dtype or torch.bfloat16, bool(self.dtype)),
        ):
            yield

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Drop a stock AMP checkpoint's loss scale, which adapts again within a few steps."""
        super().load_state_dict({key: it for key, it in state_dict.items() if key != "loss_scaler"})

    def _fuse_adam(self) -> None:
        """Use fused Adam. On a CPU, the unfused update takes a fifth of a small model's step."""
        is_adam = isinstance(self.optimizer, torch.optim.Adam | torch.optim.AdamW)
        if is_adam and torch.__version__ >= "2.4":
            for group in self.optimizer.param_groups:
                if group["fused"] is None and not group["foreach"]:
                    group["fused"] = True

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(self.scaler.scale(loss) if self.scaler else loss, **kwargs)

    def step(self, **kwargs: Any) -> None:
        # The fused kernel would transpose each channels-last weight at every step. Permuting the
        # weights to their memory order for the length of the step avoids that.
        fused = [group["params"] for group in self.optimizer.param_groups if group.get("fused")]
        weights = [each for group in fused for each in group if is_channels_last(each)]
        self._permute(weights, lambda tensor: tensor.permute(0, 2, 3, 1).contiguous())
        try:
            if self.scaler is None:
                super().step(**kwargs)
            else:
                self._scaled_step(**kwargs)
        finally:
            self._permute(weights, lambda tensor: tensor.permute(0, 3, 1, 2))

    def _scaled_step(self, **kwargs: Any) -> None:
        self.scaler.unscale_(self.optimizer)
        if self.clip_grad_kwargs:
            self._clip_grad()
        self.scaler.step(self.optimizer, **kwargs)
        self.scaler.update()

    def _permute(self, weights: list[Tensor], permuted: Callable[[Tensor], Tensor]) -> None:
        for weight in weights:
            for tensor in (weight, weight.grad, *self.optimizer.state.get(weight, {}).values()):
                if tensor is not None and tensor.ndim == 4:
                    tensor.data = permuted(tensor.data)


class CpuAmpOptimWrapper(AutoAmpOptimWrapper):
    """``AutoAmpOptimWrapper`` on a CPU, and a plain ``OptimWrapper`` on a GPU."""

    devices = ("cpu",)
