"""From a sensor's numbers to the range of 8-bit images, which networks are pretrained on.

Levels are found from a *sample*: a ``(2, C, N)`` array of each band's quantiles, and of how much
the pixel at each quantile differs from its neighbour.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

QUANTILES = np.linspace(0, 1, 2001)
_DARKEST, _BRIGHTEST = 0.001, 0.999
# For plain ground, white lies between these multiples of the median, counted from black.
_LEAST_RANGE, _MOST_RANGE = 1.5, 3.0
# The range is at least this share of the median.
_LEAST_CONTRAST = 0.6
# Or, if that is less, this many times the usual step between neighbouring pixels.
_NOISE_LEVELS = 40
# Bright pixels are land if they are this share of a scene, and differ this much from neighbours.
_LEAST_LAND, _TEXTURE = 0.02, 0.08
# This share of the pixels on land, or on labelled objects, stays below white.
_ON_OBJECTS = 0.97


@dataclass(frozen=True)
class Radiometry:
    """The values that become 0 and 255, for each band or for all."""

    black: Sequence[float]
    white: Sequence[float]

    def applied(self, values: np.ndarray, clipped: bool) -> np.ndarray:
        """``(C, H, W)`` float32. Unless ``clipped``, what is past white keeps its order."""
        black, white = (np.reshape(each, (-1, 1, 1)) for each in (self.black, self.white))
        wide = np.float64 if values.dtype.itemsize > 2 else np.float32
        with np.errstate(over="ignore", invalid="ignore"):
            gain = 255 / np.where(white > black, white - black, np.inf)
            scaled = (values - black.astype(wide)) * gain.astype(wide)
        _mend_stuck_pixels(values, scaled)
        scaled = scaled.clip(*((0, 255) if clipped else (-255, 1e5)), out=scaled)
        if not clipped:
            bright = scaled > 255
            scaled[bright] = 255 * (1 + np.log(scaled[bright] / 255))
        return scaled.astype(np.float32, copy=False)

    def suits(self, values: np.ndarray) -> bool:
        """False if a scene's values are plainly of another range. Cloud and shade are not."""
        black, white = float(np.mean(self.black)), float(np.mean(self.white))
        median, high = np.quantile(values, [0.5, _BRIGHTEST])
        span = white - black
        too_dark = high < black - span / 2 or (
            black >= 0 and 0 < high < max(black / 2, white / 100)
        )
        return not (too_dark or median > black + 8 * span)


def _mend_stuck_pixels(values: np.ndarray, scaled: np.ndarray) -> None:
    """Give a sensor's stuck pixels the value of their neighbours.

    Only a lone pixel at its type's very maximum, in one band of several, is surely a defect. Any
    other bright speck may be a small boat, a radar target or a warm animal, and stays.
    """
    if values.dtype.kind == "f" or len(values) < 2:
        return
    bands, rows, columns = np.nonzero(values == np.iinfo(values.dtype).max)
    limits = np.subtract(scaled.shape[1:], 1)
    steps = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))
    around = np.sort(
        [
            scaled[bands, (rows + y).clip(0, limits[0]), (columns + x).clip(0, limits[1])]
            for y, x in steps
        ],
        axis=0,
    )
    is_defect = (around[-3] <= 255) & ((scaled[:, rows, columns] > 255).sum(axis=0) == 1)
    scaled[bands[is_defect], rows[is_defect], columns[is_defect]] = around[3, is_defect]


def _levels(sample: np.ndarray) -> tuple[float, float]:
    """Black and white for a ``(2, ...)`` sample. Clouds and bright specks hardly count."""
    values, steps = sample.reshape(2, -1)
    black, low, high = np.quantile(values, [_DARKEST, 0.25, _BRIGHTEST])
    if not black < values.max():
        return black - abs(black) / 2, black + abs(black)
    # Cloud is far brighter than even the darker ground, however much of it there is.
    median = np.median(values[values <= black + 6 * max(low - black, _LEAST_CONTRAST * low)])
    if median <= black:
        return black, high if high > black else values.max()
    span = np.clip(high - black, _LEAST_RANGE * (median - black), _MOST_RANGE * (median - black))
    # Beside open water, land is as bright as cloud. Unlike cloud, it has texture.
    bright = values > black + span
    if (
        bright.mean() > _LEAST_LAND
        and np.median(steps[bright] / (values[bright] - black)) > _TEXTURE
    ):
        span = np.quantile(values[bright], _ON_OBJECTS) - black
    # The noise of a featureless scene is not stretched into texture.
    least = min(
        _LEAST_CONTRAST * median, _NOISE_LEVELS * steps[steps <= np.quantile(steps, 0.9)].mean()
    )
    if span < least:
        black, span = min(black, median - least / _MOST_RANGE), least
    return float(black), float(black + span)


def estimated(sample: np.ndarray) -> Radiometry:
    """One stretch for all of a scene's bands, which keeps their colours."""
    if not (values := sample[0]).size:
        return Radiometry([0.0], [1.0])
    # Eight-bit numbers in a deeper type, as they are or scaled to its range.
    for step in (1, 256, 257, 1 / 255):
        levels = values / step
        is_whole = step == 1 or np.abs(levels - np.rint(levels)).max() < 1e-3
        is_in_range = 0 <= levels.min() <= levels.max() < 255.001
        if is_whole and is_in_range and np.quantile(levels, _BRIGHTEST) >= 64:
            return Radiometry([0.0], [255.0 * step])
    black, white = _levels(sample)
    return Radiometry([float(black)], [float(white)])


def fitted(samples: Sequence[np.ndarray], on_objects: Sequence[np.ndarray]) -> Radiometry:
    """Levels for each band, at which the labelled objects keep their contrast.

    Each training scene gives a sample and the ``(C, N)`` values on its objects. A scene of another
    range than the rest is left out.
    """
    typical = sorted(samples, key=lambda each: np.median(each[0]))[len(samples) // 2]
    usual = estimated(typical)
    rows = [at for at, each in enumerate(samples) if each is typical or usual.suits(each[0])]
    pooled = np.concatenate([samples[at] for at in rows], axis=2)
    black, white = np.transpose([_levels(band) for band in pooled.swapaxes(0, 1)])
    if (objects := np.hstack([on_objects[at] for at in rows])).size:
        darkest, brightest = np.quantile(objects, [1 - _ON_OBJECTS, _ON_OBJECTS], axis=1)
        black, white = np.minimum(black, darkest), np.maximum(white, brightest)
    spans = (white - black)[:3]
    if spans.max() < _MOST_RANGE * spans.min() and black[:3].max() < white[:3].min():
        # The first three bands are shown as colours. Levels of their own would give them a cast.
        black[:3], white[:3] = black[:3].min(), white[:3].max()
    return Radiometry(tuple(black.tolist()), tuple(white.tolist()))
