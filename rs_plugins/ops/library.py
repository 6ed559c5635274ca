"""Registers ops under ``torch.ops.rs_plugins``, in a way that works on torch 2.0 and later."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

_LIBRARY = torch.library.Library("rs_plugins", "DEF")

Function = Callable[..., Any]


def define(
    schema: str,
    kernel: Function,
    fake: Function,
    *,
    backward: Function | None = None,
    autocast: Function | None = None,
) -> Function:
    """Define an op and return it.

    Args:
        schema: The op's signature, in torch's notation.
        kernel: Computes the op, on the CPU and on CUDA.
        fake: Gives results of the right shape without computing them.
        backward: Takes the upstream gradient and the op's arguments, and returns the gradients
            of the leading arguments. Without it the op's results carry no gradient.
        autocast: Takes autocast's dtype and the op's arguments, and returns the arguments to run
            with. By default half-precision tensors become float32; ``no_cast`` leaves them.
    """
    name = schema.partition("(")[0]
    _LIBRARY.define(schema)
    op = getattr(torch.ops.rs_plugins, name).default
    for device in ("cpu", "cuda"):
        _LIBRARY.impl(name, kernel, device.upper())
        _LIBRARY.impl(name, _autocast_kernel(op, device, autocast), f"Autocast{device.upper()}")
    _LIBRARY.impl(name, _autograd_kernel(op, backward), "Autograd")
    if hasattr(torch.library, "register_fake"):
        torch.library.register_fake(op, fake, lib=_LIBRARY)
    else:
        _LIBRARY.impl(name, fake, "Meta")
    return op


_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None)


def can_skip_dispatch(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether both are contiguous float32 on one device, with no tracer or torch mode active."""
    return (
        _is_compiling is not None
        and not _is_compiling()
        and type(first) is torch.Tensor is type(second)
        and first.dtype is torch.float32 is second.dtype
        and first.is_contiguous()
        and second.is_contiguous()
        and first.device == second.device
        and not first.is_meta
        and not torch._C._is_torch_function_mode_enabled()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._is_tracing()
    )


def _autocast_kernel(op: Function, device: str, cast: Function | None) -> Function:
    def kernel(*arguments: Any) -> Any:
        if cast is None:
            arguments = tuple(upcast_half(argument) for argument in arguments)
        else:
            # An autocast made with no dtype takes the one in force, on every version of torch.
            arguments = cast(torch.autocast(device).fast_dtype, *arguments)
        with torch.autocast(device, enabled=False):
            return op(*arguments)

    return kernel


def no_cast(dtype: torch.dtype, *arguments: Any) -> tuple[Any, ...]:
    return arguments


def upcast_half(argument: Any) -> Any:
    is_half = isinstance(argument, torch.Tensor) and argument.dtype in (torch.half, torch.bfloat16)
    return argument.float() if is_half else argument


def _autograd_kernel(op: Function, backward: Function | None) -> Function:
    def without_gradient(*arguments: Any) -> Any:
        guard = torch._C._AutoDispatchBelowAutograd()
        try:
            # In torch 2.0 the guard is no context manager, and holds for as long as it exists.
            with guard if hasattr(guard, "__enter__") else nullcontext():
                return op(*arguments)
        finally:
            del guard

    if backward is None:
        return without_gradient

    differentiate = backward  # mypy forgets inside the class that it is not None.

    class NativeOp(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            ctx.plain = [None if isinstance(each, torch.Tensor) else each for each in arguments]
            ctx.save_for_backward(
                *(each if isinstance(each, torch.Tensor) else None for each in arguments)
            )
            return without_gradient(*arguments)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, upstream: torch.Tensor) -> Any:
            pairs = zip(ctx.saved_tensors, ctx.plain, strict=True)
            arguments = [plain if tensor is None else tensor for tensor, plain in pairs]
            gradients = differentiate(upstream, *arguments)
            return (*gradients, *[None] * (len(arguments) - len(gradients)))

    return NativeOp.apply
