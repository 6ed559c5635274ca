"""A table of where a model and a dataset's labels disagree, for finding label mistakes."""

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
    """The names of the images."""
    images: np.ndarray
    """Each case's index into ``names``."""
    kinds: np.ndarray
    """``found``, ``missed``, ``false``, ``wrong_class``, ``duplicate`` or ``loose``."""
    detections: Objects
    """Each case's detection, and in ``labels`` its label. The class is -1 where it has none."""
    labels: Objects
    iou: np.ndarray
    """The IoU of each case's detection and label."""
    suspicion: np.ndarray
    """From 0 to 1: how likely it is that the label, and not the model, is wrong."""
    remarks: Sequence[str] = ()
    """Sentences on what the model has already seen of these images."""
    has_sizes: bool = True
    """False where points were matched, whose squares only show how far a match may lie."""

    @property
    def totals(self) -> dict[str, int]:
        """The number of cases of each kind."""
        return {kind: int((self.kinds == kind).sum()) for kind in KINDS}

    @property
    def subjects(self) -> Objects:
        """Each case's label, or else its detection."""
        has_label = self.labels.labels >= 0
        rows = np.arange(len(has_label)) + len(has_label) * ~has_label
        return Objects.joined([self.labels, self.detections])[rows]

    @property
    def confusion(self) -> np.ndarray:
        """The confusion matrix: labels in rows, detections in columns, and background last."""
        matrix = np.zeros((len(self.classes) + 1,) * 2, int)
        labelled = np.where(self.kinds == kinds.DUPLICATE, -1, self.labels.labels)
        np.add.at(matrix, (labelled, self.detections.labels), 1)
        return matrix

    def by_class(self) -> list[list[str]]:
        """A table, with a header, of each class's cases, precision, recall and F1."""
        return self._scores(self.classes, self.labels.labels, self.detections.labels, "class")

    def by_image(self) -> list[list[str]]:
        """The same table as ``by_class``, with a row for each image."""
        return self._scores(self.names, self.images, self.images, "image")

    def by_size(self) -> list[list[str]]:
        """The same table as ``by_class``, grouped by the length of the objects."""
        sizes = np.digitize(lengths_and_widths(self.subjects.points)[0], SIZE_EDGES)
        between = [f"{low} to {high}" for low, high in pairwise(SIZE_EDGES)]
        names = [f"under {SIZE_EDGES[0]}", *between, f"{SIZE_EDGES[-1]} and more"]
        return self._scores(names, sizes, sizes, "length in pixels")

    def _scores(
        self, names: Sequence[str], of_label: np.ndarray, of_detection: np.ndarray, title: str
    ) -> list[list[str]]:
        is_label = (self.labels.labels >= 0) & (self.kinds != kinds.DUPLICATE)
        owners = np.where(is_label, of_label, of_detection)
        columns = [of_label[is_label], of_detection[self.detections.labels >= 0]]
        columns += (owners[self.kinds == kind] for kind in KINDS)
        table = np.transpose([np.bincount(each, minlength=len(names)) for each in columns]).tolist()
        kind_names = [each.replace("_", " ") for each in KINDS]
        rows = [[title, "labels", *kind_names, "precision", "recall", "F1"]]
        for name, (labelled, detected, *counts) in zip(names, table, strict=True):
            denominators = detected, labelled, (labelled + detected) / 2
            shares = [f"{counts[0] / each:.3f}" if each else "" for each in denominators]
            if labelled or detected:
                rows.append([name, str(labelled), *map(str, counts), *shares])
        return rows


def build_review(
    images: Mapping[str, tuple[Matching, Objects]], classes: Sequence[str], thresholds: np.ndarray
) -> Review:
    """Build a review from each image's matching of confident detections, and all its detections."""
    none, parts, detections, labels = Objects.of(np.zeros(8), -1, 0), [], [], []
    for number, (matching, unthresholded) in enumerate(images.values()):
        found, truth, cases = matching.found, matching.truth, kinds.classify_errors(matching)
        detections.append(Objects.joined([found, none])[cases.detections])
        labels.append(Objects.joined([truth, none])[cases.labels])
        support = kinds.best_match_scores(labels[-1], unthresholded)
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
    """``support`` is the score of the detection on each label, divided by its class's threshold."""
    # Scores are ranked among those of the true positives, so that their scale does not matter.
    right = np.sort(detected.scores[kind == kinds.FOUND])
    confidence = 0.3 + 0.7 * np.searchsorted(right, detected.scores) / max(len(right), 1)
    # A missed label under a confident, matched detection is probably a duplicate label.
    missed = np.where(support >= 1, 0.6, 0.4 * (1 - support))
    by_kind = {
        kinds.WRONG_CLASS: confidence,
        kinds.FALSE: confidence,
        kinds.LOOSE: confidence * (1 - iou / 2),
        kinds.MISSED: missed,
        kinds.DUPLICATE: np.full(len(kind), 0.001),
    }
    return np.select([kind == each for each in by_kind], list(by_kind.values())).round(3)
