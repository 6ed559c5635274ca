"""Each shape's best partner within its group, for thousands of groups in one native call."""

import math

import numpy as np
import torch

from rs_plugins.ops import box_iou_quadri
from rs_plugins.ops.matching import match
from rs_plugins.ops.measures import Geometry


def overlaps(first: np.ndarray, second: np.ndarray, mode: str = "iou") -> np.ndarray:
    """Of ``(N, 8)`` quadrilaterals, row by row."""
    return box_iou_quadri(torch.from_numpy(first), torch.from_numpy(second), mode, True).numpy()


def best_partners(
    first: np.ndarray, first_groups: np.ndarray, second: np.ndarray, second_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of ``first``, the row of ``second`` that it overlaps most, or -1, and the IoU."""
    if not len(first) or not len(second):
        return np.full(len(first), -1), np.zeros(len(first))
    # Each group moves to its own cell of a grid, so that groups cannot touch.
    groups, cells = np.unique(np.concatenate([first_groups, second_groups]), return_inverse=True)
    quads = np.concatenate([first, second])
    side = 2 * math.ceil(np.abs(quads[np.isfinite(quads)]).max(initial=0) + 1)
    quads += np.tile(np.stack(np.divmod(cells, math.isqrt(len(groups)) + 1), axis=1), 4) * side
    priors, objects = torch.from_numpy(quads).split([len(first), len(second)])
    best = match(priors, objects, Geometry.QUADRILATERAL)
    touching, partners = best.prior_overlap.numpy() > 0, best.prior_object.numpy()
    # Measured again where they really are, since moving them rounded their corners.
    iou = np.zeros(len(first))
    iou[touching] = overlaps(first[touching], second[partners[touching]])
    return np.where(touching, partners, -1), iou
