"""The two stages' regression targets, both in the proposal's own frame."""

import math

import torch
from torch import Tensor

from rs_plugins.geometry.shapes import UNIT_CORNERS
from rs_plugins.models.common.boxes import (
    MAX_LOG_RATIO,
    MIN_SIDE,
    clockwise_corners,
    from_frame,
    to_frame,
)

# Targets are divided by these, to bring them near unit size.
OFFSET_SCALE, SIZE_SCALE, ANGLE_SCALE = 0.1, 0.2, 0.1
_CYCLIC_ORDERS = [[(start + step) % 4 for step in range(4)] for start in range(4)]


def _sides(proposals: Tensor) -> Tensor:
    return proposals[:, 2:4].clamp(min=MIN_SIDE)


def encode_boxes(proposals: Tensor, targets: Tensor) -> Tensor:
    """Centre, size and the least turn that aligns the sides, ``(N, 5)``."""
    # So w is whichever side of the target lies along the proposal's w.
    turn = targets[:, 4:] - proposals[:, 4:]
    sides = torch.where(
        turn.cos().abs() >= turn.sin().abs(), _sides(targets), _sides(targets).flip(1)
    )
    offsets = to_frame(targets[:, None, :2], proposals)[:, 0] / _sides(proposals)
    growth = (sides / _sides(proposals)).log()
    least = (turn + math.pi / 4) % (math.pi / 2) - math.pi / 4
    return torch.cat([offsets / OFFSET_SCALE, growth / SIZE_SCALE, least / ANGLE_SCALE], dim=1)


def decode_boxes(proposals: Tensor, codes: Tensor) -> Tensor:
    """With only four codes, the angle stays the proposal's."""
    offsets = codes[:, :2] * OFFSET_SCALE * _sides(proposals)
    centres = from_frame(offsets[:, None], proposals)[:, 0]
    growth = (codes[:, 2:4] * SIZE_SCALE).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
    turn = codes[:, 4:] * ANGLE_SCALE if codes.shape[1] > 4 else 0
    return torch.cat([centres, _sides(proposals) * growth, proposals[:, 4:] + turn], dim=1)


def encode_vertices(proposals: Tensor, quads: Tensor) -> Tensor:
    """Vertices' offsets from the proposal's corners, ``(N, 8)``, in the nearest cyclic order."""
    sides = _sides(proposals)[:, None]
    vertices = to_frame(clockwise_corners(quads).view(-1, 4, 2), proposals)
    offsets = vertices[:, _CYCLIC_ORDERS] - (proposals.new_tensor(UNIT_CORNERS) * sides)[:, None]
    nearest = offsets.square().sum(dim=(2, 3)).argmin(dim=1)
    return (offsets[torch.arange(len(quads), device=quads.device), nearest] / sides).flatten(
        1
    ) / OFFSET_SCALE


def decode_vertices(proposals: Tensor, codes: Tensor) -> Tensor:
    vertices = proposals.new_tensor(UNIT_CORNERS) + codes.view(-1, 4, 2) * OFFSET_SCALE
    return clockwise_corners(
        from_frame(vertices * _sides(proposals)[:, None], proposals).flatten(1)
    )
