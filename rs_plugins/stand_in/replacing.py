"""Patches mmcv's ops with ours."""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from rs_plugins import ops
from rs_plugins.stand_in import functions, in_use

_HOSTS = ("mmcv", "mmdet", "mmrotate")


def _stock(module: str, name: str) -> Any:
    return getattr(import_module(f"mmcv.ops.{module}"), name)


def replace_function(module: str, name: str, replacement: Callable[..., Any]) -> str:
    """Replace an op in mmcv, and in every OpenMMLab module that has imported it already."""
    original = _stock(module, name)
    for module_name, holder in list(sys.modules.items()):
        is_host = module_name.partition(".")[0] in _HOSTS
        if is_host and getattr(holder, "__dict__", {}).get(name) is original:
            setattr(holder, name, replacement)
    return name


def replace_method(owner: type, name: str, replacement: Callable[..., Any]) -> str:
    setattr(owner, name, functools.wraps(getattr(owner, name))(replacement))
    return owner.__name__


@functools.cache
def replace_native_ops() -> list[str]:
    """Replace the ops for which we have kernels of our own, and return their names."""
    general = functions.any_deform_conv2d if in_use() else _stock("deform_conv", "deform_conv2d")
    by_class = functools.partial(functions.batched_nms, _stock("nms", "batched_nms"))
    convolution = functools.partial(functions.deform_conv2d, general)
    layer = _stock("roi_align_rotated", "RoIAlignRotated")
    return [
        replace_method(layer, "forward", functions.pool_rotated),
        replace_function("nms", "batched_nms", by_class),
        replace_function("nms", "nms_rotated", ops.nms_rotated),
        replace_function("nms", "nms_quadri", ops.nms_quadri),
        replace_function("box_iou_rotated", "box_iou_rotated", ops.box_iou_rotated),
        replace_function("box_iou_quadri", "box_iou_quadri", ops.box_iou_quadri),
        replace_function("diff_iou_rotated", "diff_iou_rotated_2d", ops.diff_iou_rotated_2d),
        replace_function("roi_align_rotated", "roi_align_rotated", ops.roi_align_rotated),
        replace_function("deform_conv", "deform_conv2d", convolution),
    ]


def replace_other_ops() -> None:
    """Replace the remaining ops that we can. A compiled mmcv keeps its own for these."""
    for module, name in (
        ("roi_align", "roi_align"),
        ("roi_pool", "roi_pool"),
        ("focal_loss", "sigmoid_focal_loss"),
        ("modulated_deform_conv", "modulated_deform_conv2d"),
        ("active_rotated_filter", "active_rotated_filter"),
        ("rotated_feature_align", "rotated_feature_align"),
    ):
        replace_function(module, name, getattr(functions, name))
