"""Moving each box that NMS kept to the mean of those that agree with it."""

import numpy as np

from rs_plugins.geometry.overlap import best_partners
from rs_plugins.geometry.shapes import signed_areas, untangled


def voted(
    quads: np.ndarray, scores: np.ndarray, labels: np.ndarray, kept: np.ndarray, least_iou: float
) -> np.ndarray:
    """The ``kept`` rows of ``quads``, with the votes of all that overlap them by so much."""
    party, iou = parties(quads, labels, kept)
    voters = iou >= least_iou
    return means(quads[voters], scores[voters] ** 2, party[voters], quads[kept])


def parties(
    quads: np.ndarray, labels: np.ndarray, leaders: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, which of the ``leaders`` of its class it overlaps most, and their IoU."""
    party, iou = best_partners(quads, labels, quads[leaders], labels[leaders])
    # A box with no area overlaps nothing, not even itself.
    party[leaders], iou[leaders] = np.arange(len(leaders)), 1
    return party, iou


def means(
    quads: np.ndarray, weights: np.ndarray, party: np.ndarray, leaders: np.ndarray
) -> np.ndarray:
    """Each party's mean quadrilateral. ``leaders`` holds one of each party's."""
    points, targets = (untangled(each.reshape(-1, 4, 2).astype(float)) for each in (quads, leaders))
    # Corners are averaged, each with the leader's nearest: unlike angles, they do not wrap round.
    misfit = [
        np.square(np.roll(points, -turn, axis=1) - targets[party]).sum(axis=(1, 2))
        for turn in range(4)
    ]
    corners = (np.argmin(misfit, axis=0)[:, None] + np.arange(4)) % 4
    points = np.take_along_axis(points, corners[..., None], axis=1)
    weights = weights.astype(float).clip(min=1e-12)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(party, weights * values) / np.bincount(party, weights)

    fused = np.stack([mean(column) for column in points.reshape(-1, 8).T], axis=1).reshape(-1, 4, 2)
    # The mean of squares at different angles is smaller than any of them.
    area, wanted = signed_areas(fused), mean(signed_areas(points))
    growth = np.sqrt(np.divide(wanted, area, out=np.ones_like(area), where=area > 1e-9))
    centres = fused.mean(axis=1, keepdims=True)
    return (centres + (fused - centres) * growth[:, None, None]).reshape(-1, 8)
