"""A soft cascade of boosted trees, slid over a map of features. It runs on the CPU."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.ops import kernels


class Trees(NamedTuple):
    """Full trees of depth 3. Node n leads to 2n + 1, or above its threshold to 2n + 2."""

    features: Tensor
    """``(T, 7)`` indices into a window's ``(rows, columns, channels)``, flattened."""
    thresholds: Tensor
    """``(T, 7)`` bytes."""
    leaves: Tensor
    """``(T, 8)``"""


def soft_cascade(
    features: Tensor, window: int, trees: Trees, rejection: float = -math.inf
) -> Tensor:
    """The trees' sum for each square window of ``(H, W, C)`` bytes, by its top left cell.

    A window whose running sum ever falls below ``rejection`` is left, and gets minus infinity.
    """
    if features.dtype != torch.uint8 or features.ndim != 3 or window < 1:
        raise InputError("soft_cascade needs (H, W, C) uint8 features and a positive window.")
    (height, width, channels), count = features.shape, len(trees.leaves)
    indices = trees.features.cpu().long()
    shapes = [tuple(each.shape) for each in trees]
    if (
        shapes != [(count, 7), (count, 7), (count, 8)]
        or ((indices < 0) | (indices >= window**2 * channels)).any()
    ):
        raise InputError(f"The trees do not fit a window of {window} x {window} x {channels}.")
    scores = torch.empty(
        max(0, height - window + 1), max(0, width - window + 1), dtype=torch.float32
    )
    if scores.numel():
        rows, within_row = indices // (window * channels), indices % (window * channels)
        kernels.run(
            "soft_cascade",
            scores,
            features.cpu().contiguous(),
            width * channels,
            channels,
            (rows * width * channels + within_row).contiguous(),
            trees.thresholds.to("cpu", torch.uint8).contiguous(),
            trees.leaves.to("cpu", torch.float32).contiguous(),
            count,
            float(rejection),
            *scores.shape,
            scores,
        )
    return scores
