"""Density maps in which every object adds exactly 1."""

from collections.abc import Sequence

import torch
from torch import Tensor

_POINTS_AT_ONCE = 4096


def cell_edges(length: int, stride: int, cells: int, like: Tensor) -> Tensor:
    """In pixels. Cells past the image's end are empty, and the last one in it may be narrow."""
    return (stride * torch.arange(cells + 1, dtype=like.dtype, device=like.device)).clamp(
        max=length
    )


def _shares(positions: Tensor, edges: Tensor, sigma: float) -> Tensor:
    """``(N, cells)``: each point's Gaussian in each cell, as a share of what is in the image."""
    below = torch.special.ndtr((edges - positions.clamp(0, edges[-1].item())[:, None]) / sigma)
    return below.diff(dim=1) / (below[:, -1:] - below[:, :1])


def density_target(
    points: Tensor,
    labels: Tensor,
    shape: Sequence[int],
    image_shape: Sequence[int],
    stride: int,
    sigma: float,
) -> Tensor:
    """A ``(classes, rows, columns)`` map of ``(N, 2)`` points. Shapes give height first."""
    points = points.float()
    down, across = (
        cell_edges(*each, points)
        for each in zip(image_shape[:2], (stride,) * 2, shape[1:], strict=True)
    )
    target = points.new_zeros(tuple(shape))
    # A Gaussian is a product of two, so the sum over points is a matrix product.
    with torch.autocast(points.device.type, enabled=False):
        for label in labels.unique().tolist():
            for some in points[labels == label].split(_POINTS_AT_ONCE):
                target[label] += _shares(some[:, 1], down, sigma).T @ _shares(
                    some[:, 0], across, sigma
                )
    return target
