"""A dataset's disagreements with a model, as one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.scoring import error_kinds as kinds
from rs_plugins.scoring.error_kinds import KINDS, Matching

# In pixels, along an object's longer side.
SIZE_EDGES = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Review:
    """What :func:`review` returns. It has a row for each case, the likely label mistakes first."""

    classes: Sequence[str]
    names: Sequence[str]
    """Of the images."""
    images: np.ndarray
    kinds: np.ndarray
    detections: Objects
    """With the label -1 where a case has none."""
    labels: Objects
    iou: np.ndarray
    suspicion: np.ndarray
    """From 0 to 1: how likely it is that the label is what is wrong."""

    @property
    def totals(self) -> dict[str, int]:
        return {kind: int((self.kinds == kind).sum()) for kind in KINDS}

    @property
    def subjects(self) -> Objects:
        """Each case's label, or else its detection."""
        has_label = self.labels.labels >= 0
        rows = np.arange(len(has_label)) + len(has_label) * ~has_label
        return Objects.joined([self.labels, self.detections])[rows]

    @property
    def confusion(self) -> np.ndarray:
        """Labelled classes down and detected ones across. The last of each is none."""
        matrix = np.zeros((len(self.classes) + 1,) * 2, int)
        labelled = np.where(self.kinds == kinds.DUPLICATE, -1, self.labels.labels)
        np.add.at(matrix, (labelled, self.detections.labels), 1)
        return matrix

    def by_class(self) -> list[list[str]]:
        """A table of the cases, precision, recall and F1 of each class. It has a header."""
        return self._scores(self.classes, self.labels.labels, self.detections.labels, "class")

    def by_size(self) -> list[list[str]]:
        """The same table by the length of the objects."""
        sizes = np.digitize(lengths_and_widths(self.subjects.points)[0], SIZE_EDGES)
        between = [f"{low} to {high}" for low, high in pairwise(SIZE_EDGES)]
        names = [f"under {SIZE_EDGES[0]}", *between, f"{SIZE_EDGES[-1]} and more"]
        return self._scores(names, sizes, sizes, "length in pixels")

    def _scores(
        self, names: Sequence[str], of_label: np.ndarray, of_detection: np.ndarray, title: str
    ) -> list[list[str]]:
        is_label = (self.labels.labels >= 0) & (self.kinds != kinds.DUPLICATE)
        owners = np.where(is_label, of_label, of_detection)
        rows = [
            [
                title,
                "labels",
                *(each.replace("_", " ") for each in KINDS),
                "precision",
                "recall",
                "F1",
            ]
        ]
        for group, name in enumerate(names):
            counts = [int(((owners == group) & (self.kinds == kind)).sum()) for kind in KINDS]
            labelled = int((is_label & (of_label == group)).sum())
            detected = int(((self.detections.labels >= 0) & (of_detection == group)).sum())
            wholes = detected, labelled, (labelled + detected) / 2
            shares = [f"{counts[0] / each:.3f}" if each else "" for each in wholes]
            if labelled or detected:
                rows.append([name, str(labelled), *map(str, counts), *shares])
        return rows


def reviewed(
    images: Mapping[str, tuple[Matching, Objects]],
    classes: Sequence[str],
    thresholds: np.ndarray,
) -> Review:
    """Each image has the matching of its confident detections, and all of its detections."""
    none, parts, detections, labels = Objects.of(np.zeros(8), -1, 0), [], [], []
    for number, (matching, everything) in enumerate(images.values()):
        found, truth, cases = matching.found, matching.truth, kinds.classify_errors(matching)
        detections.append(Objects.joined([found, none])[cases.detections])
        labels.append(Objects.joined([truth, none])[cases.labels])
        support = kinds.support_for(labels[-1], everything)
        parts.append((np.full(len(support), number), cases.kinds, cases.iou, support))
    numbers, kind, iou, support = map(np.concatenate, zip(*parts, strict=True))
    detected, labelled = Objects.joined(detections), Objects.joined(labels)
    suspicion = _suspicion(kind, detected, iou, support / thresholds[labelled.labels])
    order = np.argsort(-suspicion, kind="stable")
    return Review(
        classes, list(images), numbers[order], kind[order], detected[order], labelled[order],
        iou[order], suspicion[order],
    )  # fmt: skip


def _suspicion(
    kind: np.ndarray, detected: Objects, iou: np.ndarray, support: np.ndarray
) -> np.ndarray:
    """``support`` is for the label, as a share of its class's threshold."""
    # Scores are ranked among those of the right detections, whatever their scale.
    right = np.sort(detected.scores[kind == kinds.FOUND])
    sureness = 0.3 + 0.7 * np.searchsorted(right, detected.scores) / max(len(right), 1)
    # A label that is missed though a sure box lies on it has a twin.
    unseen = np.where(support >= 1, 0.6, 0.4 * (1 - support))
    by_kind = {
        kinds.WRONG_CLASS: sureness,
        kinds.FALSE: sureness,
        kinds.LOOSE: sureness * (1 - iou / 2),
        kinds.MISSED: unseen,
        kinds.DUPLICATE: np.full(len(kind), 0.001),
    }
    return np.select([kind == each for each in by_kind], list(by_kind.values())).round(3)
