"""IoU, non-maximum suppression (NMS) and matching on numpy arrays, by the CPU kernels."""

import ctypes
import enum
import math

import numpy as np

from rs_plugins import native


class Geometry(enum.IntEnum):
    ROTATED = 0
    QUADRILATERAL = 1
    LENGTH_INDEPENDENT = 2
    HORIZONTAL = 3

    @property
    def columns(self) -> int:
        return (5, 8, 5, 4)[self]


class Divisor(enum.IntEnum):
    """What the area of the intersection is divided by: the union for IoU, or one shape's area."""

    UNION = 0
    FIRST = 1
    SECOND = 2


class MatchAddresses(ctypes.Structure):
    """The output buffers of the ``match`` kernel."""

    _names = "prior_overlap", "prior_object", "object_overlap", "object_prior", "assigned_to"
    _fields_ = tuple((name, ctypes.c_void_p) for name in _names)


def _contiguous(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows, np.float64)


def _run(kernel: str, *arguments: np.ndarray | ctypes.Structure | float) -> None:
    launch = native.Launch(native.default_threads(), native.vector_bits())
    values = (each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments)
    native.call(native.library(), "cpu", kernel, launch, native.FLOAT64, *values)


def overlaps(first: np.ndarray, second: np.ndarray, divisor: Divisor = Divisor.UNION) -> np.ndarray:
    """The overlap of each of the ``(N, 8)`` quadrilaterals with the same row of ``second``."""
    if first.shape != second.shape or first.shape[1:] != (8,):
        raise ValueError(f"The shapes {first.shape} and {second.shape} are not both (N, 8).")
    out, rows = np.empty(len(first)), len(first)
    if rows:
        measure = Geometry.QUADRILATERAL, divisor, True
        _run("overlaps", *measure, _contiguous(first), rows, _contiguous(second), rows, out)
    return out


def nms(
    shapes: np.ndarray, scores: np.ndarray, iou_threshold: float, groups: np.ndarray | None = None
) -> np.ndarray:
    """The rows that NMS keeps in each group, best first. Shapes are ``(N, 8)`` or ``(N, 5)``."""
    geometry = {8: Geometry.QUADRILATERAL, 5: Geometry.ROTATED}[shapes.shape[1]]
    groups = np.zeros(len(shapes), np.int64) if groups is None else groups.astype(np.int64)
    best_first = np.argsort(-scores, kind="stable")
    by_group = best_first[np.argsort(groups[best_first], kind="stable")]
    keep, kept = np.ones(len(shapes), bool), np.empty(len(shapes), bool)
    if len(shapes):
        ranked = _contiguous(shapes[by_group]), groups[by_group], len(shapes)
        _run("nms", geometry, *ranked, float(iou_threshold), 0, keep)
    kept[by_group] = keep
    return best_first[kept[best_first]]


def best_matches(
    first: np.ndarray, first_groups: np.ndarray, second: np.ndarray, second_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of ``first``, its best match in its group of ``second`` (or -1), and the IoU."""
    if not len(first) or not len(second):
        return np.full(len(first), -1), np.zeros(len(first))
    # Each group moves to its own cell of a grid, so that groups cannot touch.
    groups, cells = np.unique(np.concatenate([first_groups, second_groups]), return_inverse=True)
    quads = _contiguous(np.concatenate([first, second]))
    side = 2 * math.ceil(np.abs(quads[np.isfinite(quads)]).max(initial=0) + 1)
    quads += np.tile(np.stack(np.divmod(cells, math.isqrt(len(groups)) + 1), axis=1), 4) * side
    best, nearest = np.zeros(len(first)), np.zeros(len(first), np.int64)
    others_best = np.zeros(len(second))
    out = MatchAddresses(*(each.ctypes.data for each in (best, nearest, others_best)))
    rows = quads[: len(first)], len(first), quads[len(first) :], len(second)
    _run("match", Geometry.QUADRILATERAL, Divisor.UNION, *rows, math.inf, out)
    # The shift rounded the corners, so the IoU is measured again at the true positions.
    touching, iou = best > 0, np.zeros(len(first))
    iou[touching] = overlaps(first[touching], second[nearest[touching]])
    return np.where(touching, nearest, -1), iou


def connected_groups(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the connected components of ``count`` nodes, with edges ``first[i]``-``second[i]``.

    scipy has this, but importing it takes longer than merging the tiles of a scene.
    """
    group = np.arange(count)
    while (group[first] != group[second]).any():
        lower = np.minimum(group[first], group[second])
        for ends in (group[first], group[second]):
            np.minimum.at(group, ends, lower)
        while (group[group] != group).any():
            group = group[group]
    return np.unique(group, return_inverse=True)[1]
