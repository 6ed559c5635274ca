"""A fast feature pyramid (Dollár et al. 2014) of uint8 channels, at eight scales an octave.

Channels are computed once an octave. The levels between are resampled from those, and corrected
by a power law.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from rs_plugins.imagery.scene import resized
from rs_plugins.models.orsim.channels import CELL, Channels

STEPS = 8
# Pixels added round the image, so that a window can hold an object at its edge.
_MARGIN = 4 * CELL


class PyramidLevel(NamedTuple):
    step: int
    """The level shows the image at ``2 ** (-step / 8)`` times its size."""
    cells: np.ndarray
    origin: np.ndarray
    """The corner of its first cell, in the image's pixels."""
    cell_size: np.ndarray


class ChannelCalibration(NamedTuple):
    """Each channel's range, which is quantised to uint8, and the exponent of its power law."""

    low: np.ndarray
    high: np.ndarray
    exponents: np.ndarray
    """A channel at scale ``s`` is about its resampling times ``s ** -exponent``."""

    def quantise(self, values: np.ndarray) -> np.ndarray:
        values = values - self.low
        values *= 255 / (self.high - self.low)
        return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)

    def resampled(self, cells: np.ndarray, size: Sequence[int], scale: float) -> np.ndarray:
        """Resize uint8 channels, and apply the power law through a lookup table."""
        shares = np.linspace(0, 1, 256, dtype=np.float32)[:, None, None]
        table = self.quantise((self.low + shares * (self.high - self.low)) * scale**-self.exponents)
        return cv2.LUT(cv2.resize(cells, size), table)


def _padded(image: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    size = np.maximum(1, np.rint(np.multiply(image.shape[1::-1], scale))).astype(int)
    right, bottom = (_MARGIN + -size % CELL).tolist()
    padded = cv2.copyMakeBorder(
        resized(image, size.tolist()), _MARGIN, bottom, _MARGIN, right, cv2.BORDER_REPLICATE
    )
    return padded, size / image.shape[1::-1]


def calibrate(channels: Channels, images: Iterable[np.ndarray]) -> ChannelCalibration:
    """Measure each channel's range, and fit its power law by least squares on a log scale."""
    scales = 2 ** np.array([-0.5, 0, 0.5])
    samples, energies = [], np.full((len(scales), channels.count), 1e-9)
    for image in images:
        for index, scale in enumerate(scales):
            margin = _MARGIN // CELL
            values = channels(_padded(image, scale)[0])[margin:-margin, margin:-margin]
            energies[index] += np.abs(values).mean(axis=(0, 1))
            samples.append(values[::3, ::3].reshape(-1, channels.count))
    low, high = np.percentile(np.concatenate(samples), [0.01, 99.99], axis=0)
    exponents = -np.polyfit(np.log(scales), np.log(energies), 1)[0]
    high = np.maximum(high, low + 1e-6)
    return ChannelCalibration(*(each.astype(np.float32) for each in (low, high, exponents)))


def levels(
    image: np.ndarray,
    steps: Sequence[int],
    channels: Channels,
    calibration: ChannelCalibration,
    fast: bool = True,
) -> Iterator[PyramidLevel]:
    """``steps`` must be in order. Without ``fast``, every level is computed from the image."""
    computed = None
    for step in steps:
        # The nearest octave, or at a tie the finer one.
        source = (step + STEPS // 2 - 1) // STEPS * STEPS if fast else step
        if computed is None or computed.step != source:
            padded, scale = _padded(image, 2 ** (-source / STEPS))
            cells = calibration.quantise(channels(padded))
            computed = PyramidLevel(source, cells, -_MARGIN / scale, CELL / scale)
        if step == source:
            yield computed
            continue
        ratio, before = 2 ** ((source - step) / STEPS), np.array(computed.cells.shape[1::-1])
        after = np.rint(before * ratio).astype(int)
        cells = calibration.resampled(computed.cells, after.tolist(), ratio)
        yield PyramidLevel(step, cells, computed.origin, computed.cell_size * before / after)
