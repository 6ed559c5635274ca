"""APE's angle coder, and the regression targets of the cascade's two stages."""

import math

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry.shapes import UNIT_CORNERS
from rs_plugins.models.common.boxes import (
    MAX_LOG_RATIO,
    MIN_SIDE,
    clockwise_corners,
    from_frame,
    to_frame,
)

# Decoded angles lie within 180 degrees of these. For `oc`, that range is centred on its 90.
_RANGE_STARTS = {"le90": -math.pi / 2, "le135": -math.pi / 4, "oc": -3 * math.pi / 4}


class APECoder:
    """Codes an angle as ``(cos 4t, sin 4t, k cos 2t, k sin 2t)``; fits MMRotate's ``angle_coder``.

    The first vector gives the angle up to a quarter turn. The second tells the long side from the
    short, and fades as the box becomes square.

    Args:
        angle_version: The convention whose range decoded angles fall in.
        square_margin: The second vector has full length once ``w >= (1 + square_margin) * h``.
    """

    encode_size = 4

    def __init__(self, angle_version: str = "le90", square_margin: float = 0.5) -> None:
        if angle_version not in _RANGE_STARTS:
            raise InputError(
                f"angle_version must be one of {list(_RANGE_STARTS)}, not {angle_version!r}."
            )
        self.angle_version = angle_version
        self.square_margin = square_margin

    def encode(self, angle_targets: Tensor, sizes: Tensor | None = None) -> Tensor:
        """Code ``(..., 1)`` angles as ``(..., 4)``. ``sizes`` holds the long and the short side."""
        length: Tensor | float = 1.0
        if sizes is not None:
            long, short = sizes.split(1, dim=-1)
            length = ((long - short) / (self.square_margin * short)).clamp(max=1)
        quarter, half = 4 * angle_targets, 2 * angle_targets
        return torch.cat(
            [quarter.cos(), quarter.sin(), length * half.cos(), length * half.sin()], dim=-1
        )

    def decode(self, angle_preds: Tensor, keepdim: bool = False) -> Tensor:
        """The angles of ``(..., 4)`` codes, whose vectors may have any length."""
        codes = angle_preds if angle_preds.dtype == torch.float64 else angle_preds.float()
        cos4, sin4, cos2, sin2 = codes.unbind(-1)
        # atan2 has no gradient at the origin, which is where an untrained head starts.
        angle = torch.atan2(sin4, torch.where(cos4.abs() + sin4.abs() < 1e-6, 1.0, cos4)) / 4
        agrees = (2 * angle).cos() * cos2 + (2 * angle).sin() * sin2 >= 0
        start = _RANGE_STARTS[self.angle_version]
        angle = (torch.where(agrees, angle, angle + math.pi / 2) - start) % math.pi + start
        return angle.unsqueeze(-1) if keepdim else angle


# Targets are divided by these, like MMDetection's `target_stds`, to bring them near unit size.
OFFSET_SCALE, SIZE_SCALE, ANGLE_SCALE = 0.1, 0.2, 0.1
_CYCLIC_ORDERS = [[(start + step) % 4 for step in range(4)] for start in range(4)]


def _sides(proposals: Tensor) -> Tensor:
    return proposals[:, 2:4].clamp(min=MIN_SIDE)


def encode_boxes(proposals: Tensor, targets: Tensor) -> Tensor:
    """``(N, 5)`` deltas of centre, size and angle. The angle's is within 45 degrees of zero."""
    # The target's sides are swapped if its h lies nearer to the direction of the proposal's w.
    turn = targets[:, 4:] - proposals[:, 4:]
    sides = torch.where(
        turn.cos().abs() >= turn.sin().abs(), _sides(targets), _sides(targets).flip(1)
    )
    offsets = to_frame(targets[:, None, :2], proposals)[:, 0] / _sides(proposals)
    scales = (sides / _sides(proposals)).log()
    least_turn = (turn + math.pi / 4) % (math.pi / 2) - math.pi / 4
    return torch.cat([offsets / OFFSET_SCALE, scales / SIZE_SCALE, least_turn / ANGLE_SCALE], dim=1)


def decode_boxes(proposals: Tensor, codes: Tensor) -> Tensor:
    """Invert ``encode_boxes``. Given only four deltas, it keeps the proposal's angle."""
    offsets = codes[:, :2] * OFFSET_SCALE * _sides(proposals)
    centres = from_frame(offsets[:, None], proposals)[:, 0]
    scales = (codes[:, 2:4] * SIZE_SCALE).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
    turn = codes[:, 4:] * ANGLE_SCALE if codes.shape[1] > 4 else 0
    return torch.cat([centres, _sides(proposals) * scales, proposals[:, 4:] + turn], dim=1)


def encode_vertices(proposals: Tensor, quads: Tensor) -> Tensor:
    """Vertices' offsets from the proposal's corners, ``(N, 8)``, in the nearest cyclic order."""
    sides = _sides(proposals)[:, None]
    vertices = to_frame(clockwise_corners(quads).view(-1, 4, 2), proposals)
    offsets = vertices[:, _CYCLIC_ORDERS] - (proposals.new_tensor(UNIT_CORNERS) * sides)[:, None]
    nearest = offsets.square().sum(dim=(2, 3)).argmin(dim=1)
    offsets = offsets[torch.arange(len(quads), device=quads.device), nearest]
    return (offsets / sides).flatten(1) / OFFSET_SCALE


def decode_vertices(proposals: Tensor, codes: Tensor) -> Tensor:
    vertices = proposals.new_tensor(UNIT_CORNERS) + codes.view(-1, 4, 2) * OFFSET_SCALE
    quads = from_frame(vertices * _sides(proposals)[:, None], proposals).flatten(1)
    return clockwise_corners(quads)
