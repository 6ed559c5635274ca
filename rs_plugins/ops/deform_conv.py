"""DFSNet's deformable-alignment convolution: taps spread over a box, plus learned offsets."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rs_plugins.errors import InputError
from rs_plugins.ops import library, portable
from rs_plugins.ops.deform_columns import BlockwiseConv
from rs_plugins.ops.inputs import check_map, check_one_device, empty_map, is_channels_last

Optional = Tensor | None


def _empty_result(
    input: Tensor, weight: Tensor, bias: Optional, offset: Optional, boxes: Optional, stride: float
) -> Tensor:
    check_map(input)
    images, channels, height, width = input.shape
    kernel = weight.shape[2] if weight.ndim == 4 else 0
    if weight.shape[1:] != (channels, kernel, kernel) or kernel % 2 == 0:
        raise InputError(
            f"weight must have shape (out, {channels}, k, k) with k odd, not {tuple(weight.shape)}."
        )
    if 0 in weight.shape or weight.dtype != input.dtype:
        raise InputError(
            f"weight must have channels and input's dtype, {input.dtype}; it is "
            f"{weight.dtype} {tuple(weight.shape)}."
        )
    for name, tensor, shape in (
        ("bias", bias, (weight.shape[0],)),
        ("offset", offset, (images, 2 * kernel**2, height, width)),
        ("boxes", boxes, (images, height, width, 5)),
    ):
        if tensor is not None and tensor.shape != shape:
            raise InputError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}.")
    if not stride > 0:
        raise InputError(f"feature_stride must be positive, not {stride}.")
    check_one_device(input=input, weight=weight, bias=bias, offset=offset, boxes=boxes)
    return empty_map(input, (images, weight.shape[0], height, width), is_channels_last(input))


def _convolve(
    input: Tensor, weight: Tensor, bias: Optional, offset: Optional, boxes: Optional, stride: float
) -> Tensor:
    out = _empty_result(input, weight, bias, offset, boxes, stride)
    return out.copy_(BlockwiseConv(input, weight, boxes, offset, stride).forward(bias))


def _empty_gradients(
    upstream: Tensor, input: Tensor, weight: Tensor, offset: Optional, *_: Any
) -> tuple[Tensor, ...]:
    operands = (input, weight, input.new_empty(0, 0, 0, 0) if offset is None else offset)
    return tuple(empty_map(each, each.shape, is_channels_last(each)) for each in operands)


def _differentiate(
    upstream: Tensor,
    input: Tensor,
    weight: Tensor,
    offset: Optional,
    boxes: Optional,
    stride: float,
) -> tuple[Tensor, ...]:
    expected = tuple(_empty_result(input, weight, None, offset, boxes, stride).shape)
    if upstream.shape != expected:
        raise InputError(f"upstream must have shape {expected}, not {tuple(upstream.shape)}.")
    found = BlockwiseConv(input, weight, boxes, offset, stride).backward(upstream)
    blanks = _empty_gradients(upstream, input, weight, offset)
    return tuple(
        blank if each is None else blank.copy_(each)
        for blank, each in zip(blanks, found, strict=True)
    )


_GRID = "Tensor? offset, Tensor? boxes, float feature_stride"

_backward = library.define(
    "_deform_align_conv2d_backward(Tensor upstream, Tensor input, Tensor weight, "
    f"{_GRID}) -> (Tensor, Tensor, Tensor)",
    _differentiate,
    _empty_gradients,
    autocast=library.no_cast,
)


def _gradients(
    upstream: Tensor, input: Tensor, weight: Tensor, bias: Optional, offset: Optional, *rest: Any
) -> tuple[Optional, ...]:
    grad_input, grad_weight, grad_offset = _backward(upstream, input, weight, offset, *rest)
    grad_bias = None if bias is None else upstream.sum((0, 2, 3))
    return grad_input, grad_weight, grad_bias, None if offset is None else grad_offset


def _autocast(dtype: torch.dtype, input: Tensor, weight: Tensor, *rest: Any) -> tuple[Any, ...]:
    """Cast the input and the weight, as for a plain convolution, but not boxes or offsets."""
    if input.dtype != torch.float64:
        input, weight = input.to(dtype), weight.to(dtype)
    return input, weight, *rest


_deform_align_conv2d = library.define(
    f"deform_align_conv2d(Tensor input, Tensor weight, Tensor? bias, {_GRID}) -> Tensor",
    _convolve,
    _empty_result,
    backward=_gradients,
    autocast=_autocast,
)


def deform_align_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    boxes: Tensor | None = None,
    offset: Tensor | None = None,
    feature_stride: float = 1.0,
) -> Tensor:
    """Convolve ``(N, C, H, W)`` to ``(N, out, H, W)``, sampling bilinearly with zeros outside.

    Args:
        input: Features. The result has their memory layout.
        weight: ``(out, C, k, k)``, with k odd.
        bias: ``(out,)``.
        boxes: ``(N, H, W, 5)`` in image pixels. Each cell's taps are spread over its box, w/k and
            h/k apart. Without boxes they lie as in a plain convolution. Boxes get no gradient.
        offset: ``(N, 2 * k * k, H, W)`` in cells: (dy, dx) for each tap, row by row.
        feature_stride: Image pixels for each cell.
    """
    boxes = None if boxes is None else boxes.detach()
    return _deform_align_conv2d(input, weight, bias, offset, boxes, feature_stride)


class DeformAlignConv2d(nn.Module):
    """:func:`deform_align_conv2d` with its weight and bias."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, bias: bool = True
    ) -> None:
        super().__init__()
        if kernel_size < 1 or kernel_size % 2 == 0:
            raise InputError(f"kernel_size must be odd and positive, not {kernel_size}.")
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        nn.init.normal_(self.weight, std=math.sqrt(2 / (in_channels * kernel_size**2)))

    def forward(
        self,
        input: Tensor,
        boxes: Tensor | None = None,
        offset: Tensor | None = None,
        feature_stride: float = 1.0,
    ) -> Tensor:
        if boxes is None and torch.jit.is_tracing():
            return portable.deform_conv2d(input, self.weight, self.bias, offset)
        return deform_align_conv2d(input, self.weight, self.bias, boxes, offset, feature_stride)

    def extra_repr(self) -> str:
        out_channels, in_channels, kernel_size, _ = self.weight.shape
        return (
            f"{in_channels}, {out_channels}, kernel_size={kernel_size}, "
            f"bias={self.bias is not None}"
        )
