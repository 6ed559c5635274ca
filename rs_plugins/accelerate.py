"""Importing this module makes stock MMRotate and MMDetection models use our ops.

Add ``'rs_plugins.accelerate'`` to a config's ``custom_imports``. Only functions are replaced, so
models keep their parameters and checkpoints stay interchangeable with stock ones.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from mmcv.ops import DeformConv2d, RoIAlign, RoIAlignRotated
from mmdet import models as mmdet
from mmdet.models.task_modules import MaxIoUAssigner
from mmengine.logging import print_log
from mmengine.runner import Runner
from mmrotate import models as mmrotate
from torch import Tensor
from torch.utils._pytree import tree_map

from rs_plugins import native, stand_in
from rs_plugins.geometry.overlap import Geometry
from rs_plugins.models.common.assigner import SparseMaxIoUAssigner, sparse_assign
from rs_plugins.ops.library import upcast_half
from rs_plugins.stand_in.functions import fits_native_conv
from rs_plugins.stand_in.replacing import replace_method, replace_native_ops

# These losses compute areas, and the area of a box of 256 x 256 pixels overflows float16.
_AREA_LOSSES = (
    mmrotate.GDLoss,
    mmrotate.GDLoss_v1,
    mmrotate.KFLoss,
    mmrotate.RotatedIoULoss,
    mmdet.BoundedIoULoss,
    mmdet.CIoULoss,
    mmdet.DIoULoss,
    mmdet.GIoULoss,
    mmdet.IoULoss,
)
_EXTRACTORS = (mmrotate.RotatedSingleRoIExtractor, mmdet.SingleRoIExtractor)
_stock_assign = MaxIoUAssigner.assign


def _assign(
    self: MaxIoUAssigner,
    pred_instances: Any,
    gt_instances: Any,
    gt_instances_ignore: Any = None,
    **kwargs: Any,
) -> Any:
    # A subclass may use the IoU matrix in other ways, so it keeps the stock code.
    if type(self) is not MaxIoUAssigner or SparseMaxIoUAssigner.unsupported_setting(self):
        return _stock_assign(self, pred_instances, gt_instances, gt_instances_ignore, **kwargs)
    return sparse_assign(self, Geometry.ROTATED, pred_instances, gt_instances, gt_instances_ignore)


def _with_exact_rois(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A stock extractor rounds RoIs to the features' dtype, where 801.9 can become 800."""

    def extract(self: Any, feats: Any, *rest: Any, **options: Any) -> Tensor:
        return stock(self, list(map(upcast_half, feats)), *rest, **options).to(feats[0].dtype)

    return extract


def _in_float32(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def loss(self: Any, pred: Tensor, *rest: Any, **options: Any) -> Tensor:
        with torch.autocast(pred.device.type, enabled=False):
            return stock(
                self,
                upcast_half(pred),
                *tree_map(upcast_half, rest),
                **tree_map(upcast_half, options),
            )

    return loss


def _keeping_freed_memory(stock: Callable[..., None]) -> Callable[..., None]:
    """Tune the allocator when a ``Runner`` starts, and not in a process that only loads a model."""

    def setup_env(self: Runner, *arguments: Any, **options: Any) -> None:
        stock(self, *arguments, **options)
        if not torch.cuda.is_available():
            native.keep_freed_memory()

    return setup_env


def _replace_ops() -> list[str]:
    # `accelerated` tells engine/optim/precision.py that a layer takes bfloat16 and channels-last.
    RoIAlignRotated.accelerated = True
    RoIAlign.accelerated = stand_in.in_use()
    DeformConv2d.accelerated = stand_in.in_use() or property(
        lambda conv: fits_native_conv(
            conv.weight, conv.stride, conv.padding, conv.dilation, conv.groups, conv.deform_groups
        )
    )
    return [replace_method(MaxIoUAssigner, "assign", _assign), *replace_native_ops()]


def _accelerate() -> list[str]:
    replaced = []
    if torch.cuda.is_available() and not native.has_cuda_kernels():
        message = f"rs_plugins.accelerate leaves the ops as they are. {native.NO_CUDA_KERNELS}"
        print_log(message, "current", logging.WARNING)
    else:
        replaced += _replace_ops()
    for kinds, wrapped in ((_EXTRACTORS, _with_exact_rois), (_AREA_LOSSES, _in_float32)):
        replaced += [replace_method(kind, "forward", wrapped(kind.forward)) for kind in kinds]
    replace_method(Runner, "setup_env", _keeping_freed_memory(Runner.setup_env))
    return replaced


REPLACED = _accelerate()
print_log(f"rs_plugins.accelerate replaced: {', '.join(REPLACED)}", "current")
