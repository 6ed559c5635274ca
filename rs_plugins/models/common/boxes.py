"""Conversions among boxes and quadrilaterals, on whole tensors and on any device."""

import math
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry import shapes as geometry
from rs_plugins.geometry.shapes import UNIT_CORNERS

# Predicted log-scales are clamped to this, as by MMDetection's `wh_ratio_clip`.
MAX_LOG_RATIO = math.log(1000 / 16)
# Sides are clamped to at least this before a logarithm or a division.
MIN_SIDE = 1e-2


def rotated(points: Tensor, angles: Tensor) -> Tensor:
    """Turn ``(..., 2)`` points from +x towards +y."""
    x, y = points.unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)


def to_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """Move ``(N, K, 2)`` points into each box's frame: origin at its centre, x along its w."""
    return rotated(points - boxes[:, None, :2], -boxes[:, None, 4])


def from_frame(points: Tensor, boxes: Tensor) -> Tensor:
    return rotated(points, boxes[:, None, 4]) + boxes[:, None, :2]


def long_side_first(boxes: Tensor) -> Tensor:
    x, y, w, h, angle = boxes.unbind(-1)
    angle = torch.where(w >= h, angle, angle + math.pi / 2)
    return torch.stack([x, y, torch.maximum(w, h), torch.minimum(w, h), angle], dim=-1)


def as_boxes(shapes: Any) -> Tensor:
    """``(N, 5)`` from a tensor or ``BaseBoxes`` of horizontal, rotated or quadrilateral boxes."""
    rows = get_box_tensor(shapes)
    if rows.shape[-1] == 5 or not len(rows):
        return rows.reshape(-1, 5)
    if rows.shape[-1] == 4:
        sides = rows[:, 2:] - rows[:, :2]
        return torch.cat([rows[:, :2] + sides / 2, sides, torch.zeros_like(rows[:, :1])], dim=1)
    if rows.shape[-1] == 8:
        return smallest_rectangles(rows)
    raise InputError(f"Boxes must have 4, 5 or 8 columns, not shape {tuple(rows.shape)}.")


def as_quads(shapes: Any) -> Tensor:
    """``(N, 8)`` corners from anything that ``as_boxes`` takes. Quadrilaterals are unchanged."""
    rows = get_box_tensor(shapes)
    if rows.shape[-1] == 8:
        return rows
    boxes = as_boxes(rows)
    return from_frame(boxes.new_tensor(UNIT_CORNERS) * boxes[:, None, 2:4], boxes).flatten(1)


def smallest_rectangles(quads: Tensor) -> Tensor:
    """The least-area box round each quadrilateral, long side first."""
    origin = quads.view(-1, 4, 2)[:, :1]
    points = quads.view(-1, 4, 2) - origin
    # One side of that box lies along an edge of the hull, so along one of the six pairs of corners.
    edges = points[:, [1, 2, 3, 0, 2, 3]] - points[:, [0, 1, 2, 3, 0, 1]]
    angles = torch.atan2(edges[..., 1], edges[..., 0])
    local = rotated(points[:, None], -angles[..., None])
    low, high = local.amin(dim=2), local.amax(dim=2)
    centres = rotated((low + high) / 2, angles) + origin
    candidates = torch.cat([centres, high - low, angles[..., None]], dim=-1)
    best = (high - low).prod(dim=-1).argmin(dim=1)
    return long_side_first(candidates[torch.arange(len(quads), device=quads.device), best])


def clockwise_corners(quads: Tensor) -> Tensor:
    """Corners clockwise on screen. An outline that crosses itself becomes its convex hull."""
    return geometry.clockwise_corners(quads.view(-1, 4, 2), torch.where).flatten(1)


def in_original_image(quads: Tensor, image_meta: dict[str, Any]) -> Tensor:
    """Undo the pipeline's resizing. It takes corners, as unequal factors skew a rotated box."""
    return quads / quads.new_tensor(image_meta.get("scale_factor", (1.0, 1.0))).repeat(4)
