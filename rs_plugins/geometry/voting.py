"""Moving each box that NMS kept to the mean of those that agree with it."""

import numpy as np

from rs_plugins.geometry.overlap import best_partners
from rs_plugins.geometry.shapes import signed_areas

_ORDERS = [[(start + way * step) % 4 for step in range(4)] for way in (1, -1) for start in range(4)]


def voted(
    quads: np.ndarray, scores: np.ndarray, labels: np.ndarray, kept: np.ndarray, least_iou: float
) -> np.ndarray:
    """The ``kept`` rows of ``quads``. A row votes for the nearest of them in its class, by IoU."""
    winners, iou = best_partners(quads, labels, quads[kept], labels[kept])
    winners[kept], iou[kept] = np.arange(len(kept)), 1
    voters = iou >= least_iou
    winners, weights = winners[voters], np.square(scores[voters], dtype=float)
    points = quads.reshape(-1, 4, 2).astype(float)
    orders = points[voters][:, _ORDERS]
    gaps = np.square(orders - points[kept][winners, None]).sum(axis=(2, 3))
    ballots = orders[np.arange(len(orders)), gaps.argmin(axis=1)]
    weights /= np.bincount(winners, weights)[winners]
    means = np.zeros_like(points[kept])
    np.add.at(means, winners, ballots * weights[:, None, None])
    # Squares at different angles, as round objects get, have a smaller mean than any of them.
    areas = np.bincount(winners, weights * np.abs(signed_areas(ballots)), len(kept))
    growth = np.sqrt((areas + 1e-9) / (np.abs(signed_areas(means)) + 1e-9))[:, None, None]
    centres = means.mean(axis=1, keepdims=True)
    return (centres + growth * (means - centres)).reshape(-1, 8).astype(quads.dtype)
