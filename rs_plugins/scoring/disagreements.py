"""Where detections and labels disagree, and in what way."""

from dataclasses import dataclass

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_partners

KINDS = FOUND, MISSED, FALSE, WRONG_CLASS, DUPLICATE, LOOSE = (
    "found", "missed", "false", "wrong_class", "duplicate", "loose",
)  # fmt: skip
MATCH_IOU = 0.5
# With less overlap than this, two boxes are of different things.
LEAST_IOU = 0.1


@dataclass(frozen=True)
class Cases:
    """A row for each detection, and one for each label that no detection answers."""

    kinds: np.ndarray
    detections: np.ndarray
    """A row of the detections, or -1."""
    labels: np.ndarray
    """A row of the labels, or -1."""
    iou: np.ndarray


def _partners(found: Objects, truth: Objects, by_class: bool) -> tuple[np.ndarray, np.ndarray]:
    return best_partners(found.quads, found.labels * by_class, truth.quads, truth.labels * by_class)


def sort_out(found: Objects, truth: Objects, match_iou: float = MATCH_IOU) -> Cases:
    """One image's. A label is in one case only, unless a duplicate also lies on it.

    A difficult label is never missed, and a detection of one is in no case.
    """
    kinds = np.full(len(found), FALSE, object)
    partners, overlap = np.full(len(found), -1), np.zeros(len(found))
    is_free, best_first = np.ones(len(truth), bool), np.argsort(-found.scores, kind="stable")

    def pair(kind: str, by_class: bool, least: float, wanted: np.ndarray) -> None:
        rows, among = best_first[kinds[best_first] == FALSE], np.flatnonzero(wanted)
        nearest, iou = _partners(found[rows], truth[among], by_class)
        rows, chosen, iou = rows[iou > least], among[nearest[iou > least]], iou[iou > least]
        first = slice(None) if kind == DUPLICATE else np.unique(chosen, return_index=True)[1]
        kinds[rows[first]], partners[rows[first]], overlap[rows[first]] = (
            kind,
            chosen[first],
            iou[first],
        )
        is_free[chosen] = False

    pair(FOUND, True, match_iou, is_free)
    pair(WRONG_CLASS, False, match_iou, is_free)
    pair(DUPLICATE, False, match_iou, ~is_free)
    pair(LOOSE, True, LEAST_IOU, is_free)
    pair(DUPLICATE, True, LEAST_IOU, ~is_free)

    rows = np.flatnonzero(~np.append(truth.difficult, False)[partners])
    missed = np.flatnonzero(is_free & ~truth.difficult)
    return Cases(
        np.append(kinds[rows], [MISSED] * len(missed)),
        np.append(rows, np.full(len(missed), -1)),
        np.append(partners[rows], missed),
        np.append(overlap[rows], np.zeros(len(missed))),
    )


def support_for(truth: Objects, everything: Objects) -> np.ndarray:
    """For each label, the score of the box of its class that lies best on it, however doubtful."""
    nearest, iou = _partners(truth, everything, True)
    return np.where(iou > LEAST_IOU, np.append(everything.scores, 0)[nearest], 0)
