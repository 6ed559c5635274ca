"""A soft cascade of boosted trees, slid over a map of features. It runs on the CPU."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.ops import kernels


class Trees(NamedTuple):
    """Full trees of depth 3. Node n's child is 2n + 2 above its threshold, and else 2n + 1."""

    features: Tensor
    """``(T, 7)`` indices into a window's ``(rows, columns, channels)``, flattened."""
    thresholds: Tensor
    """``(T, 7)`` uint8."""
    leaves: Tensor
    """``(T, 8)`` scores."""


def soft_cascade(
    features: Tensor, window: int, trees: Trees, rejection: float = -math.inf
) -> Tensor:
    """Sum the trees over each square window of an ``(H, W, C)`` uint8 map.

    The result is indexed by the window's top left cell. A window is rejected, and gets minus
    infinity, as soon as its running sum falls below ``rejection``.
    """
    if features.dtype != torch.uint8 or features.ndim != 3 or window < 1:
        raise InputError("soft_cascade needs (H, W, C) uint8 features and a positive window.")
    (height, width, channels), count = features.shape, len(trees.leaves)
    indices = trees.features.cpu().long()
    is_shaped = [tuple(each.shape) for each in trees] == [(count, 7), (count, 7), (count, 8)]
    if not is_shaped or ((indices < 0) | (indices >= window**2 * channels)).any():
        raise InputError(f"The trees do not fit a window of {window} x {window} x {channels}.")
    shape = max(0, height - window + 1), max(0, width - window + 1)
    scores = torch.empty(shape, dtype=torch.float32)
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
