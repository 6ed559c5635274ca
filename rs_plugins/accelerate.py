"""Importing this module puts our ops under stock MMRotate and MMDetection models.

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
from rs_plugins.ops.library import lifted
from rs_plugins.stand_in.functions import is_plain
from rs_plugins.stand_in.replacing import replace_method, replace_native_ops

# The area of a box of 256 pixels a side is past float16's range.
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
    # A subclass may read the matrix in a way of its own.
    if type(self) is not MaxIoUAssigner or SparseMaxIoUAssigner.unsupported_setting(self):
        return _stock_assign(self, pred_instances, gt_instances, gt_instances_ignore, **kwargs)
    return sparse_assign(self, Geometry.ROTATED, pred_instances, gt_instances, gt_instances_ignore)


def _with_exact_rois(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A stock extractor rounds RoIs to the features' dtype, where 801.9 can become 800."""

    def extract(self: Any, feats: Any, *rest: Any, **options: Any) -> Tensor:
        return stock(self, list(map(lifted, feats)), *rest, **options).to(feats[0].dtype)

    return extract


def _in_float32(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def loss(self: Any, pred: Tensor, *rest: Any, **options: Any) -> Tensor:
        with torch.autocast(pred.device.type, enabled=False):
            return stock(self, lifted(pred), *tree_map(lifted, rest), **tree_map(lifted, options))

    return loss


def _keeping_freed_memory(stock: Callable[..., None]) -> Callable[..., None]:
    """The allocator changes only once a runner takes over the process, not when a model loads."""

    def setup_env(self: Runner, *arguments: Any, **options: Any) -> None:
        stock(self, *arguments, **options)
        if not torch.cuda.is_available():
            native.keep_freed_memory()

    return setup_env


def _replace_ops() -> list[str]:
    # These layers can now take bfloat16 and channels-last input.
    RoIAlignRotated.accelerated = True
    RoIAlign.accelerated = stand_in.in_use()
    DeformConv2d.accelerated = stand_in.in_use() or property(
        lambda conv: is_plain(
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
