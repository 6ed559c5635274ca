"""A total with its interval, from a model's counts and a sample of plots that a person checked.

Plots are drawn by priority sampling (Ohlsson 1998; Duffield et al. 2007), partly in proportion to
the model's count, as in DISCount (Perez et al. 2024), and partly to their area. The total is a
regression estimate on both, so a poor model costs little against counting random plots by hand.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

# This share of the draw goes by the model's counts, and the rest by area.
_BY_COUNT = 0.3
# With fewer checked plots than this, there is no interval.
MIN_PLOTS = 5


def chances(counts: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Each plot's share of the draw. Every class that was found has an equal say in it."""
    found = counts[:, counts.sum(axis=0) > 0]
    by_count = (found / found.sum(axis=0)).mean(axis=1) if found.size else areas / areas.sum()
    return _BY_COUNT * by_count + (1 - _BY_COUNT) * areas / areas.sum()


def empty_chance(areas: np.ndarray) -> float:
    """The share of the draw of a usual plot in which the model found nothing."""
    return float((1 - _BY_COUNT) * np.average(areas, weights=areas) / areas.sum())


def plots_to_halve(checked: int, population: int) -> int:
    """The size of a sample whose interval is half as wide. Variance goes as ``1/n - 1/N``."""
    return math.ceil(4 / (1 / checked + 3 / population) - 1e-9)


def priorities(chance: np.ndarray, seed: int) -> np.ndarray:
    """The plots with the lowest of these are a sample, however many of them are taken."""
    return np.random.default_rng(seed).random(len(chance)) / chance


class Estimate(NamedTuple):
    total: float
    low: float | None = None
    high: float | None = None


def _usual_size(values: np.ndarray) -> float:
    """The size of the cluster in which a typical object lies."""
    return float(np.square(values).sum() / max(np.abs(values).sum(), 1e-9))


@dataclass(frozen=True)
class Sample:
    """The plots that were drawn, in the order of their priorities."""

    true: np.ndarray
    """``(plots, classes)``. It is not a number where nobody has checked."""
    counted: np.ndarray
    areas: np.ndarray
    chances: np.ndarray
    following: np.ndarray
    """The priority of the plot after each, or infinity after the last on all the ground."""
    empty_chance: float
    _fits: dict[int, "_Fit"] = field(default_factory=dict)

    @cached_property
    def _usual_error(self) -> float:
        return _usual_size(np.nan_to_num(self.true - self.counted))

    def estimate(
        self, label: int, count: float, area: float, shares: np.ndarray | None = None
    ) -> Estimate:
        """Of one class, with a 95% interval.

        Args:
            count: The model's count on all the ground, or in one zone.
            area: The area of that ground.
            shares: For a zone, the share of each plot that lies in it.
        """
        from scipy.special import stdtrit

        if label not in self._fits:
            self._fits[label] = self._fit(label)
        rows, true, known, weights, empty_weight, slopes, errors = self._fits[label]
        shares = np.ones(len(rows)) if shares is None else shares[rows]
        seen = float(true[shares > 0.999].sum())
        if empty_weight == 1 and (weights == 1).all() and np.isin(shares.round(3), (0, 1)).all():
            return Estimate(seen, seen, seen)
        correction = (shares * weights) @ (true - known @ slopes)
        total = max(seen, float(slopes @ (count, area) + correction))
        if (inside := np.count_nonzero(shares)) < MIN_PLOTS:
            return Estimate(total)

        errors, factor = shares * errors, stdtrit(inside - 1, 0.975)
        variance = float((weights * (weights - 1)) @ errors**2)
        # Where a zone's border cuts a plot, the model's mistakes may be on either side of it.
        variance += float((weights * shares * (1 - shares)) @ (true - known[:, 0]) ** 2)
        # Errors are often rare and large, so a sample may hold none. As in the interval of Fay and
        # Feuer (1997), allow for one more of each sign, in the total and in its variance. Other
        # classes' errors show how large it may be, and so do this class's clusters.
        error = max(1, _usual_size(errors), self._usual_error, _usual_size(true) / 4)
        missed = error * (empty_weight - 1)
        false_finds = min(count, error * (weights - 1) @ known[:, 0] / max(known[:, 0].sum(), 1))
        low = total - false_finds / 2 - factor * np.sqrt(variance + false_finds**2)
        high = total + missed + factor * np.sqrt(variance + missed**2)
        return Estimate(total, max(seen, float(low)), float(high))

    def _fit(self, label: int) -> "_Fit":
        rows = np.flatnonzero(~np.isnan(self.true[:, label]))
        true, known = (
            self.true[rows, label],
            np.column_stack([self.counted[:, label], self.areas])[rows],
        )
        # Plots after the last checked one count as not drawn, and gaps before it as left at random.
        threshold, checked_share = self.following[rows[-1]], len(rows) / (rows[-1] + 1)
        weights = 1 / (np.minimum(1, self.chances[rows] * threshold) * checked_share)
        empty_weight = 1 / (min(1, self.empty_chance * threshold) * checked_share)
        variance_weights = weights * (weights - 1)
        # Each plot's error is that of a fit to the others, which does not flatter a small sample.
        others = (rows != row for row in rows if len(rows) >= MIN_PLOTS)
        fits = [_slopes(known[it], true[it], variance_weights[it]) for it in others]
        slopes = _slopes(known, true, variance_weights)
        errors = true - (known * np.array(fits or [slopes])).sum(axis=1)
        return _Fit(rows, true, known, weights, empty_weight, slopes, errors)


class _Fit(NamedTuple):
    """One class's regression on its checked plots, which all zones share."""

    rows: np.ndarray
    true: np.ndarray
    known: np.ndarray
    """Each plot's count by the model, and its area."""
    weights: np.ndarray
    """How many plots each stands for."""
    empty_weight: float
    slopes: np.ndarray
    errors: np.ndarray


def _slopes(known: np.ndarray, true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Objects per counted object and per area. One made-up plot says that the model is right."""
    from scipy.optimize import nnls

    roots = np.sqrt(weights + 1e-6)
    prior = roots.mean() * np.sqrt(max(1, known[:, 0].mean()))
    return nnls(np.vstack([known * roots[:, None], (prior, 0)]), np.append(true * roots, prior))[0]
