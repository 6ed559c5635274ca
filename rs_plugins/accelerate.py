"""Importing this module puts our ops under stock MMRotate and MMDetection models.

Add ``'rs_plugins.accelerate'`` to a config's ``custom_imports``. Only functions are replaced, so
models keep their parameters and checkpoints stay interchangeable with stock ones.
"""

import ctypes
import functools
import platform
import sys
from importlib import import_module
from typing import Any

import torch
from mmcv.ops import DeformConv2d, RoIAlignRotated
from mmdet.models.task_modules import MaxIoUAssigner
from mmengine.logging import print_log
from mmrotate.models import RotatedSingleRoIExtractor
from torch import Tensor
from torch.nn.modules.utils import _pair

from rs_plugins import ops
from rs_plugins.models.common.assigner import SparseMaxIoUAssigner, sparse_assign
from rs_plugins.ops.measures import Geometry, for_kernel

_HOSTS = ("mmcv", "mmdet", "mmrotate")
_stock_assign = MaxIoUAssigner.assign
_stock_batched_nms = import_module("mmcv.ops.nms").batched_nms
_stock_deform_conv = import_module("mmcv.ops.deform_conv").deform_conv2d
_stock_extract = RotatedSingleRoIExtractor.forward


def _assign(
    self: MaxIoUAssigner,
    pred_instances: Any,
    gt_instances: Any,
    gt_instances_ignore: Any = None,
    **kwargs: Any,
) -> Any:
    # A subclass may read the matrix in a way of its own.
    if type(self) is not MaxIoUAssigner or SparseMaxIoUAssigner.obstacle(self):
        return _stock_assign(self, pred_instances, gt_instances, gt_instances_ignore, **kwargs)
    return sparse_assign(self, Geometry.ROTATED, pred_instances, gt_instances, gt_instances_ignore)


def _batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, nms_cfg: Any, class_agnostic: bool = False
) -> Any:
    """mmcv parts classes by moving their boxes, which rounds them and fails below zero."""
    settings = dict(nms_cfg or {})
    nms: Any = {"nms_rotated": ops.nms_rotated, "nms_quadri": ops.nms_quadri}.get(
        settings.pop("type", None)
    )
    if nms is None:
        return _stock_batched_nms(boxes, scores, idxs, nms_cfg, class_agnostic)
    labels = None if settings.pop("class_agnostic", class_agnostic) else idxs
    most = settings.pop("max_num", -1)
    settings.pop("split_thr", None)
    dets, keep = nms(boxes, scores, labels=labels, **settings)
    return (dets[:most], keep[:most]) if most > 0 else (dets, keep)


def _pool(self: RoIAlignRotated, input: Tensor, rois: Tensor) -> Tensor:
    settings = (
        self.output_size,
        self.spatial_scale,
        self.sampling_ratio,
        self.aligned,
        self.clockwise,
    )
    return ops.roi_align_rotated(input, rois, *settings)


def _extract(
    self: RotatedSingleRoIExtractor, feats: Any, rois: Tensor, roi_scale_factor: Any = None
) -> Tensor:
    """The stock extractor rounds RoIs to the features' dtype, where 801.9 can become 800."""
    if feats[0].dtype in (torch.float16, torch.bfloat16):
        return _stock_extract(self, [level.float() for level in feats], rois, roi_scale_factor).to(
            feats[0].dtype
        )
    return _stock_extract(self, feats, rois, roi_scale_factor)


def _is_plain(weight: Tensor, stride: Any, padding: Any, dilation: Any, *groups: int) -> bool:
    """Ours stands in for a square, odd, ungrouped kernel that keeps the map's size."""
    height, width = weight.shape[2:]
    kept = tuple(height // 2 * step for step in _pair(dilation))
    same_size = _pair(stride) == (1, 1) and _pair(padding) == kept
    return same_size and height == width and height % 2 == 1 and set(groups) == {1}


def _deform_conv2d(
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
    kernel, spacing = weight.shape[2], _pair(dilation)
    if not _is_plain(weight, stride, padding, dilation, groups, deform_groups):
        return _stock_deform_conv(
            input, offset, weight, stride, padding, dilation, groups, deform_groups, *rest
        )
    if spacing != (1, 1):
        # Dilation is a fixed offset for each tap.
        steps = torch.arange(kernel, device=offset.device) - kernel // 2
        spread = torch.stack(
            torch.meshgrid(steps * (spacing[0] - 1), steps * (spacing[1] - 1), indexing="ij"), -1
        )
        offset = for_kernel(offset)[0] + spread.view(1, -1, 1, 1)
    return ops.deform_align_conv2d(input, weight.to(input.dtype), offset=offset)


def _replace_everywhere(home: str, name: str, replacement: Any) -> str:
    """Modules that were imported earlier hold references of their own; later ones get ours."""
    original = getattr(import_module(home), name)
    for module_name, module in list(sys.modules.items()):
        if (
            module_name.partition(".")[0] in _HOSTS
            and getattr(module, "__dict__", {}).get(name) is original
        ):
            setattr(module, name, replacement)
    return name


def _replace_method(owner: type, name: str, replacement: Any) -> str:
    setattr(owner, name, functools.wraps(getattr(owner, name))(replacement))
    return owner.__name__


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and the next is faulted in page by page.

    Once the ops are fast, that is a large part of a step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc" and not torch.cuda.is_available():
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        print_log("rs_plugins.accelerate keeps freed memory for reuse.", "current")


_keep_freed_memory()
# These layers can now take bfloat16 and channels-last input.
RoIAlignRotated.accelerated = True
DeformConv2d.accelerated = property(
    lambda conv: _is_plain(
        conv.weight, conv.stride, conv.padding, conv.dilation, conv.groups, conv.deform_groups
    )
)
REPLACED = (
    _replace_method(MaxIoUAssigner, "assign", _assign),
    _replace_method(RoIAlignRotated, "forward", _pool),
    _replace_method(RotatedSingleRoIExtractor, "forward", _extract),
    _replace_everywhere("mmcv.ops.nms", "batched_nms", _batched_nms),
    _replace_everywhere("mmcv.ops.nms", "nms_rotated", ops.nms_rotated),
    _replace_everywhere("mmcv.ops.nms", "nms_quadri", ops.nms_quadri),
    _replace_everywhere("mmcv.ops.box_iou_rotated", "box_iou_rotated", ops.box_iou_rotated),
    _replace_everywhere("mmcv.ops.box_iou_quadri", "box_iou_quadri", ops.box_iou_quadri),
    _replace_everywhere(
        "mmcv.ops.diff_iou_rotated", "diff_iou_rotated_2d", ops.diff_iou_rotated_2d
    ),
    _replace_everywhere("mmcv.ops.roi_align_rotated", "roi_align_rotated", ops.roi_align_rotated),
    _replace_everywhere("mmcv.ops.deform_conv", "deform_conv2d", _deform_conv2d),
)
print_log(f"rs_plugins.accelerate replaced: {', '.join(REPLACED)}", "current")
