"""From a sensor's numbers to the range of 8-bit images, which networks are pretrained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

QUANTILES = np.linspace(0, 1, 2001)
_DARKEST, _BRIGHTEST = 0.001, 0.999
# White lies between these multiples of the median, counted from black.
_LEAST_RANGE, _MOST_RANGE = 1.5, 3.0
# Nor is a featureless scene's noise stretched: the range is at least this share of the median.
_LEAST_CONTRAST = 0.6
_HOT = 4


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
        _mend_hot_pixels(scaled)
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


def _mend_hot_pixels(scaled: np.ndarray) -> None:
    """One that is far past white, among neighbours that are not, takes their value."""
    if not (hot := scaled > _HOT * 255).any():
        return
    bands, rows, columns = np.nonzero(hot)
    limits = np.subtract(scaled.shape[1:], 1)
    steps = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))
    around = np.sort(
        [
            scaled[bands, (rows + y).clip(0, limits[0]), (columns + x).clip(0, limits[1])]
            for y, x in steps
        ],
        axis=0,
    )
    alone = around[-3] <= 255
    scaled[bands[alone], rows[alone], columns[alone]] = around[3, alone]


def _levels(values: np.ndarray) -> tuple[float, float]:
    """Clouds, hot pixels and a few bright objects move them little."""
    values = np.sort(values, axis=None).astype(np.float64)
    black, low = np.quantile(values, [_DARKEST, 0.25])
    if not black < values[-1]:
        return black - abs(black) / 2, black + abs(black)
    # Cloud is far brighter than even the darker ground, however much of it there is.
    ground = values[values <= black + 6 * max(low - black, _LEAST_CONTRAST * low)]
    median = float(np.median(ground))
    if median <= black:
        high = float(np.quantile(values, _BRIGHTEST))
        return black, high if high > black else float(values[-1])
    high = float(np.quantile(values, _BRIGHTEST))
    span = np.clip(high - black, _LEAST_RANGE * (median - black), _MOST_RANGE * (median - black))
    if span < _LEAST_CONTRAST * median:
        span = _LEAST_CONTRAST * median
        black = min(black, median - span / _MOST_RANGE)
    return float(black), float(black + span)


def estimated(values: np.ndarray) -> Radiometry:
    """One stretch for all of a scene's bands, which keeps their colours."""
    if not values.size:
        return Radiometry([0.0], [1.0])
    if values.min() >= 0 and 64 <= np.quantile(values, _BRIGHTEST) <= values.max() <= 255:
        # Eight-bit numbers in a deeper type.
        return Radiometry([0.0], [255.0])
    black, white = _levels(values)
    return Radiometry([float(black)], [float(white)])


def fitted(scenes: Sequence[np.ndarray]) -> Radiometry:
    """By band, to the ``(C, N)`` values of each training scene, less any of another range."""
    typical = sorted(scenes, key=np.median)[len(scenes) // 2]
    usual = estimated(typical)
    pooled = np.hstack([each for each in scenes if each is typical or usual.suits(each)])
    black, white = np.transpose([_levels(band) for band in pooled]).tolist()
    return Radiometry(tuple(black), tuple(white))
