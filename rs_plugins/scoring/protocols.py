"""Average precision by the rules of DOTA's devkit (Tasks 1 and 2) and of xView's scorer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.labels import xview
from rs_plugins.geometry.objects import Objects, part_indices
from rs_plugins.geometry.overlap import best_matches
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.scoring.error_kinds import Matching
from rs_plugins.scoring.report import Curve, Report

PROTOCOLS = ("dota-v1.0", "dota-v1.5", "dota-v2.0", "xview")


@dataclass(frozen=True)
class Protocol:
    name: str = "dota-v1.0"
    """Difficult objects are ignored in v1.0 and count in v1.5. v2.0 is scored as v1.5 is."""
    iou_threshold: float = 0.5
    task: int = 1
    """DOTA's task: 1 for quadrilaterals, 2 for horizontal boxes."""
    forget_unpredicted: bool = False
    """Copy xView's scorer, which skips a class's objects on images with no detection of it."""

    def __post_init__(self) -> None:
        if self.name not in PROTOCOLS:
            raise InputError(f"Unknown protocol {self.name!r}. Choose from {list(PROTOCOLS)}.")
        if self.task not in (1, 2) or not 0 < self.iou_threshold < 1:
            raise InputError("The task must be 1 or 2, and the IoU threshold between 0 and 1.")
        if self.forget_unpredicted and self.name != "xview":
            raise InputError("Only xView's scorer forgets objects. Use the protocol xview.")

    def shapes(self, found: Objects, truth: Objects) -> tuple[np.ndarray, np.ndarray]:
        """The quadrilaterals whose IoU the protocol measures, for detections and for labels."""
        if self.name == "xview":
            return found.upright().quads, truth.upright().quads
        if self.task == 1:
            return found.quads, truth.quads
        # The devkit truncates the labels, and counts the pixels at both ends of each side.
        ends = np.array([0, 0, 1, 1])
        return upright_quads(found.bounds + ends), upright_quads(np.trunc(truth.bounds) + ends)

    def ignores(self, truth: Objects) -> np.ndarray:
        """Which labels count neither as found nor as missed."""
        return truth.difficult & (self.name == "dota-v1.0")

    def partners(
        self, found: Objects, found_groups: np.ndarray, truth: Objects, truth_groups: np.ndarray
    ) -> np.ndarray:
        """For each detection, the row of the label that it matches in its group, or -1."""
        found_shapes, true_shapes = self.shapes(found, truth)
        nearest, iou = best_matches(found_shapes, found_groups, true_shapes, truth_groups)
        target, order = np.where(self.is_match(iou), nearest, -1), found.ranking
        # Only an object's highest-scoring detection is correct. The others are false positives,
        # even if they also overlap an unmatched label.
        keep = np.append(self.ignores(truth), False)[target]
        keep[order[np.unique(target[order], return_index=True)[1]]] = True
        return np.where(keep, target, -1)

    def match(self, found: Objects, truth: Objects) -> Matching:
        """Of one image."""
        partners = self.partners(found, found.labels, truth, truth.labels)
        shapes, true_shapes = self.shapes(found, truth)
        truth = replace(truth.at(true_shapes), difficult=self.ignores(truth))
        return Matching(found.at(shapes), truth, partners, self.iou_threshold)

    def is_match(self, iou: np.ndarray) -> np.ndarray:
        return iou >= self.iou_threshold if self.name == "xview" else iou > self.iou_threshold


def score(
    images: Sequence[tuple[Objects, Objects]],
    classes: Sequence[str],
    protocol: Protocol = Protocol(),
) -> Report:
    """Score ``(detections, labels)`` pairs, one for each whole image.

    Detections with equal scores keep the order in which they are given.
    """
    found, found_groups = _joined([pair[0] for pair in images], len(classes))
    truth, truth_groups = _joined([pair[1] for pair in images], len(classes))
    ignored = protocol.ignores(truth)
    target = protocol.partners(found, found_groups, truth, truth_groups)

    order = found.ranking
    order = order[~np.append(ignored, False)[target[order]]]
    correct = target[order] >= 0

    if protocol.forget_unpredicted:
        ignored = ~np.isin(truth_groups, found_groups)
    counts = np.bincount(truth.labels[~ignored], minlength=len(classes))
    if protocol.forget_unpredicted:
        # A labelled class that is never predicted still scores 0.
        counts[truth.labels] = counts[truth.labels].clip(min=1)
    is_xview = protocol.name == "xview"
    scores, labels_in_order = found.scores[order], found.labels[order]
    found_in = found_groups[order] // max(1, len(classes))
    by_image = np.bincount(truth_groups[~ignored], minlength=len(images) * len(classes))
    curves, unlabelled = {}, {}
    for label, name in enumerate(classes):
        rows = labels_in_order == label
        if counts[label]:
            curves[name] = Curve(
                scores[rows],
                correct[rows],
                int(counts[label]),
                not is_xview,
                found_in[rows],
                by_image[label :: len(classes)],
            )
        elif rows.any():
            unlabelled[name] = int(rows.sum())
    return Report(classes, curves, unlabelled, xview.GROUPS if is_xview else {})


def proposal_outcomes(proposals: Objects, truth: Objects, protocol: Protocol) -> np.ndarray:
    """A ``(2, N)`` array of each scored object's class, and whether any proposal matches it."""
    truth = truth[~protocol.ignores(truth)]
    proposed, wanted = protocol.shapes(proposals, truth)
    _, iou = best_matches(wanted, np.zeros(len(wanted)), proposed, np.zeros(len(proposed)))
    return np.stack([truth.labels, protocol.is_match(iou)])


def proposal_recall(outcomes: Sequence[np.ndarray]) -> dict[str, float]:
    labels, matched = np.hstack(outcomes)
    by_class = [matched[labels == label].mean() for label in np.unique(labels)]
    if not by_class:
        return {}
    return dict(rpn_recall=float(matched.mean()), rpn_mean_recall=float(np.mean(by_class)))


def _joined(parts: Sequence[Objects], class_count: int) -> tuple[Objects, np.ndarray]:
    """All images' objects, and for each a group number that is unique to its image and class."""
    objects = Objects.joined(parts)
    return objects, part_indices(parts) * class_count + objects.labels
