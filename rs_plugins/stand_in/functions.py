"""Adapters with the signatures of mmcv's ops, which call our ops or torchvision's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.utils import _pair

from rs_plugins import ops
from rs_plugins.ops.inputs import for_kernel
from rs_plugins.ops.roi_align import roi_align_upright
from rs_plugins.stand_in import missing

Function = Callable[..., Any]


def _torchvision() -> Any:
    from torchvision import ops  # Slow to import, and most models do not need it.

    return ops


def nms_indices(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes, scores = for_kernel(boxes, scores)
    if offset:
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    return _torchvision().nms(boxes, scores, iou_threshold)


def batched_nms(
    fallback: Function,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Any,
    class_agnostic: bool = False,
) -> Any:
    """mmcv separates classes by offsetting their boxes, which rounds them and fails below zero."""
    settings = dict(nms_cfg or {})
    if settings.pop("type", None) not in ("nms_rotated", "nms_quadri"):
        return fallback(boxes, scores, idxs, nms_cfg, class_agnostic)
    # The columns decide, because Gliding Vertex asks for `nms_rotated` on rescaled quadrilaterals.
    nms: Function = ops.nms_quadri if boxes.shape[-1] == 8 else ops.nms_rotated
    labels = None if settings.pop("class_agnostic", class_agnostic) else idxs
    max_num = settings.pop("max_num", -1)
    settings.pop("split_thr", None)
    dets, keep = nms(boxes, scores, labels=labels, **settings)
    return (dets[:max_num], keep[:max_num]) if max_num > 0 else (dets, keep)


def pool_rotated(layer: Any, input: Tensor, rois: Tensor) -> Tensor:
    """Replaces ``RoIAlignRotated.forward``."""
    sampling = layer.spatial_scale, layer.sampling_ratio, layer.aligned, layer.clockwise
    return ops.roi_align_rotated(input, rois, layer.output_size, *sampling)


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    if pool_mode != "avg":
        raise missing(f"roi_align with pool_mode={pool_mode!r}")
    if aligned:
        return roi_align_upright(input, rois, output_size, spatial_scale, sampling_ratio)
    pooled = _torchvision().roi_align(
        *for_kernel(input, rois), output_size, spatial_scale, sampling_ratio, False
    )
    return pooled.to(input.dtype)


def roi_pool(input: Tensor, rois: Tensor, output_size: Any, spatial_scale: float = 1.0) -> Tensor:
    pooled = _torchvision().roi_pool(*for_kernel(input, rois), output_size, spatial_scale)
    return pooled.to(input.dtype)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``target`` holds labels, of which any past the last class is background."""
    (logits,) = for_kernel(input)
    positive = target[:, None] == torch.arange(input.shape[1], device=input.device)
    loss = _torchvision().sigmoid_focal_loss(logits, positive.to(logits.dtype), alpha, gamma)
    if weight is not None:
        loss = loss * weight[target, None]
    if reduction == "none":
        return loss
    return loss.sum() / (len(input) if reduction == "mean" else 1)


def fits_native_conv(
    weight: Tensor, stride: Any, padding: Any, dilation: Any, *groups: int
) -> bool:
    """Whether our op can do it: the kernel is square, odd and ungrouped, and keeps the size."""
    height, width = weight.shape[2:]
    kept = tuple(height // 2 * step for step in _pair(dilation))
    same_size = _pair(stride) == (1, 1) and _pair(padding) == kept
    return same_size and height == width and height % 2 == 1 and set(groups) == {1}


def deform_conv2d(
    fallback: Function,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deform_groups: int = 1,
    *rest: Any,
) -> Tensor:
    settings = stride, padding, dilation, groups, deform_groups
    if not fits_native_conv(weight, *settings):
        return fallback(input, offset, weight, *settings, *rest)
    kernel, spacing = weight.shape[2], _pair(dilation)
    if spacing != (1, 1):
        # Dilation is a fixed offset for each tap.
        steps = torch.arange(kernel, device=offset.device) - kernel // 2
        spread = torch.cartesian_prod(steps * (spacing[0] - 1), steps * (spacing[1] - 1))
        offset = for_kernel(offset)[0] + spread.view(1, -1, 1, 1)
    return ops.deform_align_conv2d(input, weight.to(input.dtype), offset=offset)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *groups: Any,
) -> Tensor:
    """``groups`` are not passed on, since torchvision infers them from the shapes."""
    mask, bias = (None if each is None else for_kernel(each, input)[0] for each in (mask, bias))
    output = _torchvision().deform_conv2d(
        *for_kernel(input, offset, weight), bias, stride, padding, dilation, mask
    )
    return output.to(input.dtype)


def any_deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    return modulated_deform_conv2d(input, offset, None, weight, None, *settings)


def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Rotate filters. ``indices`` give each entry's position in each rotation, counted from 1."""
    filters, channels, orientations, height, width = input.shape
    sources = indices.flatten(0, 2).T.argsort(dim=1)
    turned = input.flatten(2)[:, :, sources].transpose(1, 2)
    return turned.reshape(filters * len(sources), channels * orientations, height, width)


def rotated_feature_align(
    features: Tensor, best_rbboxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1
) -> Tensor:
    """Adds to each cell the features at its box's centre, and with five points at its corners.

    As in mmcv, a box's first number counts rows and its second columns.
    """
    images, _, height, width = features.shape
    maps, boxes = for_kernel(features, best_rbboxes.detach().reshape(images, -1, 1, 5))
    row, column, long, short = (boxes[..., :4] * spatial_scale).unbind(-1)
    cos, sin = boxes[..., 4].cos(), boxes[..., 4].sin()
    signs = boxes.new_tensor([(0, 0), (1, 1), (-1, 1), (-1, -1), (1, -1)][:points]) / 2
    along, across = signs[:, 0] * long, signs[:, 1] * short
    x, y = column + cos * along - sin * across, row + sin * along + cos * across
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    sampled = functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    near = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    added = (sampled * near[:, None]).sum(dim=3).reshape(features.shape)
    return features + added.to(features.dtype)
