"""Noticing imagery that is unlike what a model knows, on which its counts may be far off.

There are two signs. The model hesitates more than it did in validation, or the pixels' statistics
lie outside those of every training image, as they do when the bands are in the wrong order.
"""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.card import ModelCard

# A detection is doubtful from this share of its class's threshold up to the threshold.
_DOUBTFUL = 0.6
# For a model of an earlier release, whose card has no profile.
_USUAL_PROFILE = dict(doubt=0.7, dispersion=3.0)
# The doubt must be this many times validation's, and then so many standard errors more.
_MAX_DOUBT_GROWTH, _STANDARD_ERRORS = 1.25, 2.0
# The range of each statistic in training is widened by this share of it, and by this much.
_RELATIVE_MARGIN, _MARGIN = 0.15, 0.03
# Even on familiar ground, a model hesitates over an odd small image among many.
_MIN_DETECTIONS_OF_PART = 200
_SAMPLED_ROWS = 48


class Doubt(NamedTuple):
    doubtful: int
    counted: int

    @classmethod
    def of(cls, found: Objects, card: ModelCard) -> "Doubt":
        found = found[found.labels >= 0]
        shares = found.scores / np.array(list(card.thresholds.values()))[found.labels]
        counted = int((shares >= 1).sum())
        return cls(int((shares >= _DOUBTFUL).sum()) - counted, counted)

    @classmethod
    def total(cls, parts: Iterable["Doubt"]) -> "Doubt":
        return cls(*map(sum, zip((0, 0), *parts, strict=True)))

    @property
    def ratio(self) -> float:
        return (self.doubtful + 0.5) / (self.counted + 0.5)


def statistics_of(values: np.ndarray, valid: np.ndarray | None) -> np.ndarray | None:
    """A tile's brightness, contrast and sharpness as logarithms, and then each band's share.

    None for a tile that is mostly no-data.
    """
    rows = np.s_[:: len(values) // _SAMPLED_ROWS + 1]
    bands = values[rows].astype(np.float32)
    known = np.ones(bands.shape[:2], bool) if valid is None else valid[rows]
    if known.mean() < 0.5 or bands.shape[1] < 16:
        return None
    grey = bands @ np.full(bands.shape[2], 1 / bands.shape[2], np.float32)
    means, contrast = bands[known].mean(axis=0).clip(min=0) + 20, grey[known].std() + 1
    steps = np.abs(np.diff(grey))[known[:, 1:]].mean() + 0.1
    return np.append(np.log([means.mean(), contrast, steps]), means / means.mean())


def profile_of(doubts: Sequence[Doubt], statistics: Sequence[np.ndarray]) -> dict[str, Any]:
    """For a card, from each validation image's doubt and from windows of the training images."""
    profile: dict[str, Any] = {}
    if (total := Doubt.total(doubts)).counted:
        doubtful, counted = np.transpose([each for each in doubts if sum(each)])
        sums, share = doubtful + counted, total.ratio / (1 + total.ratio)
        # Images differ by more than chance would have them. This is by how much, in variance.
        excess = np.square(doubtful - share * sums).sum() / (share * (1 - share) * sums.sum())
        dispersion = max(float(excess), _USUAL_PROFILE["dispersion"])
        profile |= dict(
            doubt=round(total.ratio, 4), dispersion=round(dispersion, 2), detections=sum(total)
        )
    if statistics:
        low, high = np.min(statistics, axis=0), np.max(statistics, axis=0)
        profile |= dict(
            low=low.round(4).tolist(), high=high.round(4).tolist(), windows=len(statistics)
        )
    return profile


class Watch:
    """Collects both signs while a run goes, by the labels of its scenes."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        self.profile: Mapping[str, Any] = card.profile or (
            _USUAL_PROFILE if card.score_thresholds else {}
        )
        self.statistics: dict[object, list[np.ndarray]] = {}
        self.doubts: dict[object, Doubt] = {}

    def add(self, label: object, result: object, statistics: Iterable[np.ndarray]) -> None:
        if "low" in self.profile:
            self.statistics[label] = [each for each in statistics if each.size]
        self.doubts[label] = (
            Doubt.of(result, self.card)
            if isinstance(result, Objects) and "doubt" in self.profile
            else Doubt(0, 0)
        )

    def _hesitation(self, labels: Sequence[object], tests: int) -> str | None:
        doubt, usual = Doubt.total(self.doubts[each] for each in labels), self.profile.get("doubt")
        if not usual or sum(doubt) < (_MIN_DETECTIONS_OF_PART if tests > 1 else 1):
            return None
        samples = 1 / sum(doubt) + 1 / self.profile.get("detections", math.inf)
        error = math.sqrt(self.profile["dispersion"] * samples * (1 + usual) ** 2 / usual)
        # The more parts of a run are tested, the more one of them may stray by chance.
        limit = (_STANDARD_ERRORS + math.sqrt(math.log(tests))) * error
        if math.log(doubt.ratio / usual / _MAX_DOUBT_GROWTH) < limit:
            return None
        return f"it doubts {doubt.ratio:.2f} detections for each that it counts, not {usual:.2f}"

    def _strangeness(self, labels: Sequence[object], tests: int) -> str | None:
        tiles = [tile for each in labels for tile in self.statistics.get(each, ())]
        if not (tiles and "low" in self.profile and len(tiles[0]) == len(self.profile["low"])):
            return None
        low, high = np.array(self.profile["low"]), np.array(self.profile["high"])
        # A few training windows show little of the range, and a few tiles may be of anything.
        few = 3 / self.profile["windows"] + math.log(1 + tests) / len(tiles) / 4
        # The three logarithms vary more than the bands' shares do, and get a wider margin.
        margin = (_RELATIVE_MARGIN + few) * (high - low) + _MARGIN * np.append(
            [5] * 3, [1] * (len(low) - 3)
        )
        median = np.median(tiles, axis=0)
        if not (is_out := (median < low - margin) | (median > high + margin)).any():
            return None
        if is_out[3:].any():
            return (
                "the colours are not those of any training image, so check the order of the bands"
            )
        name = ("brightness", "contrast", "sharpness")[is_out.argmax()]
        return f"the {name} is not that of any training image"

    def warn(self) -> None:
        """Of the whole run, or else of its folders or scenes, so that one odd flight shows."""
        folders: dict[object, list[object]] = {}
        for label in (labels := list(self.doubts)):
            folders.setdefault(label.parent if isinstance(label, Path) else label, []).append(label)
        whole = {labels[0] if len(labels) == 1 else "This imagery": labels} if labels else {}
        for parts in (whole, folders, {label: [label] for label in labels}):
            signs = {
                name: sign
                for name, own in parts.items()
                if (sign := self._strangeness(own, len(parts)) or self._hesitation(own, len(parts)))
            }
            if signs:
                name, sign = next(iter(signs.items()))
                others = f", as are {len(signs) - 1} more" * (len(signs) > 1)
                logging.getLogger(__name__).warning(
                    f"{name} is unfamiliar to the model{others}: {sign}. Counts may be far off. "
                    "`rs-plugins sample` can correct them."
                )
                return
