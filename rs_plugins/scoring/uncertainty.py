"""What a score is worth: thresholds by cross-fitting, and intervals by resampling groups."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.error_kinds import Matching
from rs_plugins.scoring.report import DEFAULT_THRESHOLD, Report, Tally, fit_thresholds

_FOLDS, _RESAMPLES = 10, 200
# With fewer groups or objects than these, even the interval is a guess.
_MIN_GROUPS, _MIN_OBJECTS = 5, 50
# A score whose interval is wider than this cannot tell a good model from a fair one.
_MAX_WIDTH = 0.3

Pairs = Sequence[tuple[Objects, Objects]]
"""The detections and the labels of each image."""
AnyReport = TypeVar("AnyReport", Report, CountReport)


def cross_fitted(
    pairs: Pairs, report: Report, groups: np.ndarray, score: Callable[[Pairs], Report]
) -> list[Objects]:
    """Each image's detections that pass thresholds fitted to the other groups' images.

    A lone group is divided by its images, and a lone image into strips, which ``score`` scores.
    """
    if len(pairs) == 1:
        truth = pairs[0][1]
        across = truth.centres[:, 0] if len(truth) else [0]
        edges = np.quantile(across, np.arange(1, _FOLDS) / _FOLDS)
        parts = (it.grouped(np.searchsorted(edges, it.centres[:, 0]), _FOLDS) for it in pairs[0])
        strips = list(zip(*parts, strict=True))
        return [Objects.joined(cross_fitted(strips, score(strips), np.arange(_FOLDS), score))]
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    if not folds.any():
        folds = np.arange(len(pairs)) * _FOLDS // len(pairs)
    thresholds = {}
    for fold in np.unique(folds):
        others = (folds != fold).astype(int)
        fitted = fit_thresholds({name: it.resampled(others) for name, it in report.curves.items()})
        thresholds[fold] = np.array(
            [fitted.get(name, DEFAULT_THRESHOLD) for name in report.classes]
        )
    return [
        found[found.scores >= thresholds[fold][found.labels]]
        for (found, _), fold in zip(pairs, folds, strict=True)
    ]


def with_tally(report: Report, matchings: Iterable[Matching]) -> Report:
    counts = np.stack([each.counts(len(report.classes)) for each in matchings], axis=1)
    return replace(report, tally=Tally(*counts))


def _figures(report: Report | CountReport, repeats: np.ndarray) -> dict[str, float]:
    """The main figures of a set in which each image occurs so many times."""
    if isinstance(report, CountReport):
        errors = np.abs((report.counted - report.labelled).sum(axis=1))
        return dict(MAE=float(np.average(errors, weights=repeats)))
    curves = (each.resampled(repeats) for each in report.curves.values())
    by_class = [each.average_precision for each in curves if each.objects]
    figures = dict(mAP=float(np.mean(by_class)) if by_class else np.nan)
    assert report.tally
    return figures | Tally(*(each * repeats[:, None] for each in report.tally)).figures()


def with_intervals(report: AnyReport, groups: np.ndarray) -> AnyReport:
    """Add 95% intervals by the bootstrap over groups of images, and say what they mean."""
    from scipy.special import stdtrit

    names, groups = np.unique(groups, return_inverse=True)
    count, intervals = len(names), {}
    remarks: list[str] = []
    is_count = isinstance(report, CountReport)
    objects = report.as_dict().get("objects", 0)
    if count > 1 and objects:
        draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
        samples = [_figures(report, each[groups]) for each in draws]
        # Student's t widens the interval where the groups are few.
        factor = stdtrit(count - 1, 0.975) * np.sqrt(count / (count - 1))
        for name, value in _figures(report, np.ones(len(groups), int)).items():
            margin = factor * np.nanstd([each[name] for each in samples])
            # Resampling a set with no mistakes shows none, though 3 in N may be wrong unseen.
            margin = margin if is_count else max(margin, 3 / objects * (value in (0, 1)))
            low, high = np.clip([value - margin, value + margin], 0, np.inf if is_count else 1)
            intervals[name] = round(float(low), 4), round(float(high), 4)
        listed = ", ".join(
            f"{name} {low:.3f} to {high:.3f}" for name, (low, high) in intervals.items()
        )
        remarks.append(f"95% intervals, from resampling {count} groups of images: {listed}.")
    is_wide = not is_count and any(high - low > _MAX_WIDTH for low, high in intervals.values())
    if count < _MIN_GROUPS or objects < _MIN_OBJECTS or is_wide:
        remarks.append(
            f"This set is too small to tell how good the model is: it has {objects} objects in "
            f"{count} independent group{'s' * (count > 1)} of images. Label more, from elsewhere."
        )
    return replace(report, intervals=intervals, remarks=[*remarks, *report.remarks])
