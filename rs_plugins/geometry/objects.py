"""``Objects``: the arrays that hold one image's labels or detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rs_plugins.geometry.shapes import UNIT_CORNERS, clockwise_corners, signed_areas, upright_quads

_COLUMNS = "quads", "labels", "scores", "difficult"
# The label that marks a region proposal, when a runner reports those beside its detections.
PROPOSAL = -1
SameType = TypeVar("SameType", bound="Objects")


@dataclass(frozen=True)
class Objects:
    """The objects of one image, a row each."""

    quads: np.ndarray
    """``(N, 8)`` float64 corners in pixels: x1, y1, ..., x4, y4."""
    labels: np.ndarray
    """``(N,)`` indices into a list of class names."""
    scores: np.ndarray
    """``(N,)`` confidences, which are 1 for ground truth."""
    difficult: np.ndarray
    """``(N,)`` DOTA's difficult flags."""

    @classmethod
    def of(
        cls,
        quads: ArrayLike = (),
        labels: ArrayLike = 0,
        scores: ArrayLike = 1.0,
        difficult: ArrayLike = False,
    ) -> "Objects":
        """Build the record from anything array-like. A single value applies to every row."""
        corners = np.asarray(quads, np.float64).reshape(-1, 8)
        columns = ((labels, np.int64), (scores, np.float64), (difficult, np.bool_))
        return cls(corners, *(np.full(len(corners), values, dtype) for values, dtype in columns))

    @staticmethod
    def joined(parts: Sequence["Objects"]) -> "Objects":
        parts = parts or [Objects.of()]
        return Objects(
            *(np.concatenate([getattr(each, name) for each in parts]) for name in _COLUMNS)
        )

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _COLUMNS}

    def __len__(self) -> int:
        return len(self.quads)

    def __getitem__(self: SameType, rows: np.ndarray | slice) -> SameType:
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    @property
    def points(self) -> np.ndarray:
        return self.quads.reshape(-1, 4, 2)

    @property
    def bounds(self) -> np.ndarray:
        """``(N, 4)``: left, top, right, bottom."""
        # Far quicker than reducing along a short axis.
        corners = np.ascontiguousarray(self.points.transpose(1, 0, 2))
        return np.hstack([corners.min(axis=0), corners.max(axis=0)])

    @property
    def centres(self) -> np.ndarray:
        return self.points.mean(axis=1)

    def centres_within(self, size: Sequence[int]) -> np.ndarray:
        """The centres, with any that lies outside the image moved onto its edge."""
        return self.centres.clip(0.05, np.subtract(size, 0.05))

    @property
    def areas(self) -> np.ndarray:
        return signed_areas(clockwise_corners(self.points))

    @property
    def are_points(self) -> bool:
        """Whether there are objects and all have zero size, as point labels for counting do."""
        return bool(len(self)) and bool((self.points == self.points[:, :1]).all())

    def at(self, corners: np.ndarray) -> "Objects":
        """The same objects with other corners."""
        return replace(self, quads=corners.reshape(-1, 8))

    def shifted(self, x: float, y: float) -> "Objects":
        return self.at(self.points + np.array([x, y]))

    def scaled(self, factors: ArrayLike) -> "Objects":
        return self.at(self.points * np.asarray(factors))

    def upright(self) -> "Objects":
        """Replace each object with its horizontal bounding box."""
        return self.at(upright_quads(self.bounds))

    def axis_aligned(self) -> "Objects":
        """Rotate each box about its centre to the nearer axis, keeping its sides' lengths."""
        points = clockwise_corners(self.points)
        axes = (points[:, [1, 3]] - points[:, [0, 0]] + points[:, [2, 2]] - points[:, [3, 1]]) / 2
        x, y = np.abs(axes).T
        first_is_level = x[0] * y[1] >= y[0] * x[1]
        sides = np.linalg.norm(axes, axis=2)
        halves = np.where(first_is_level[:, None], sides, sides[:, ::-1]) / 2
        return self.at(upright_quads(np.hstack([self.centres - halves, self.centres + halves])))

    def as_points(self) -> "Objects":
        return self.at(np.tile(self.centres, 4))

    def as_squares(self, side: float) -> "Objects":
        return self.at(self.centres[:, None] + np.multiply(UNIT_CORNERS, side))

    @property
    def ranking(self) -> np.ndarray:
        """The row indices in descending order of score. Ties keep their order."""
        return np.argsort(-self.scores, kind="stable")

    def best_first(self) -> "Objects":
        return self[self.ranking]

    def counts(self, class_count: int) -> np.ndarray:
        return np.bincount(self.labels, minlength=class_count)

    def grouped(self, groups: np.ndarray, count: int) -> list["Objects"]:
        """Split the rows by their group, which is from 0 to ``count - 1``, keeping their order."""
        ordered = self[np.argsort(groups, kind="stable")]
        ends = np.bincount(groups, minlength=count).cumsum().tolist()
        return [ordered[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def relabelled(self, old: Sequence[str], new: Sequence[str]) -> "Objects":
        """The same objects, with labels that index ``new`` instead of ``old``."""
        index_of = {name: index for index, name in enumerate(new)}
        new_labels = np.array([index_of[name] for name in old], np.int64)
        return replace(self, labels=new_labels[self.labels])


def part_indices(parts: Sequence[Objects]) -> np.ndarray:
    """For each row of ``Objects.joined(parts)``, the index of the part that it came from."""
    return np.repeat(np.arange(len(parts)), [len(part) for part in parts])
