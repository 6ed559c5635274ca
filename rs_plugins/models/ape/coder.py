"""The angle as two periodic vectors."""

import math

import torch
from torch import Tensor

from rs_plugins.errors import InputError

# Each convention's half turn of angles starts here. That of `oc` is centred on its quarter turn.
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
