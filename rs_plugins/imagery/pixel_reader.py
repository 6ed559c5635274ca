"""Turning a raster's values into a model's input, by settings found once from a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.imagery import radiometry, validity
from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.imagery.radiometry import QUANTILES, Radiometry
from rs_plugins.imagery.raster import ArrayRaster, Raster, Window

_MOST_SAMPLED = 1 << 18


@dataclass(frozen=True)
class PixelReader:
    bands: Sequence[int]
    alpha: int | None = None
    """The band that is transparency."""
    fills: tuple[float, ...] = ()
    """Values that mean no-data, though the file does not declare them."""
    levels: Radiometry | None = None
    """None for 8-bit numbers, which stay as they are."""
    is_estimated: bool = False
    """Whether the levels come from this scene, and not from the model."""

    def masks(self, raster: Raster) -> bool:
        """Whether parts of the raster may be no-data."""
        declared = any(raster.no_data[band - 1] is not None for band in self.bands)
        found = bool(self.alpha or self.fills) or raster.palette is not None
        return declared or found or raster.has_mask or raster.dtype.kind == "f"

    def raw(self, raster: Raster, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """``(C, H, W)`` values, and which of them the file declares valid."""
        values = raster.values([*self.bands, *filter(None, [self.alpha])], window)
        if not self.masks(raster):
            return values, None
        values, alpha = values[: len(self.bands)], values[len(self.bands) :]
        valid = np.isfinite(values)
        for each, band, known in zip(values, self.bands, valid, strict=True):
            if (no_data := raster.no_data[band - 1]) is not None:
                with np.errstate(over="ignore"):
                    known &= each != (
                        each.dtype.type(no_data) if each.dtype.kind == "f" else no_data
                    )
        if not raster.is_deep:
            # In 8 bits, one band at the no-data value is an ordinary colour.
            valid[:] = valid.any(axis=0)
        if self.alpha:
            valid &= alpha > 0
        if raster.has_mask:
            valid &= raster.mask(window)
        return values, valid

    def pixels(self, raster: Raster, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """``(H, W, C)`` on the 8-bit scale, with no-data black; and ``(H, W)`` validity."""
        values, valid = self.raw(raster, window)
        if valid is not None and self.fills:
            valid &= ~validity.fill_in(values, self.fills, np.equal(window, raster.whole))
        if raster.palette is not None and valid is not None:
            colours = raster.palette[values[0]].transpose(2, 0, 1)
            values, valid = colours[:3], valid & (colours[3:] > 0)
        elif self.levels:
            values = self.levels.applied(values, clipped=self.is_estimated)
        elif raster.bits < 8:
            values = (values * (255 / (2**raster.bits - 1)) + 0.5).astype(np.uint8)
        if valid is not None:
            values = np.where(valid, values, values.dtype.type(0))
        channels = list(values) * (3 if len(values) == 1 else 1)
        return np.stack(channels, axis=-1), None if valid is None else np.logical_or.reduce(valid)

    def values_on(self, raster: Raster, outlines: np.ndarray) -> np.ndarray:
        """``(C, N)`` stored values: those on a grid of 5 x 5 points in each ``(4, 2)`` outline."""
        found, size = [np.empty((len(self.bands), 0))], (raster.width, raster.height)
        shares = np.linspace(0.15, 0.85, 5)[:, None]
        for a, b, c, d in outlines:
            near, far = a + shares * (b - a), d + shares * (c - d)
            points = (near + shares[:, None] * (far - near)).reshape(-1, 2)
            places = points[((points >= 0) & (points < size)).all(axis=1)].astype(int)
            if len(places):
                low = places.min(axis=0)
                values, valid = self.raw(raster, (*low, *(places.max(axis=0) + 1)))
                columns, rows = (places - low).T
                values = values[:, rows, columns]
                known = True if valid is None else valid[:, rows, columns].all(axis=0)
                found.append(values[:, known & ~validity.at_fill(values, self.fills)])
        return np.hstack(found)

    def for_model(self, learnt: Radiometry | None, sample: np.ndarray | None) -> "PixelReader":
        """``sample`` is the one that :func:`inspect_raster` gives."""
        if sample is None:
            return replace(self, is_estimated=learnt is not None)
        if learnt and (not sample.size or learnt.suits(sample[0])):
            return replace(self, levels=learnt)
        return replace(self, levels=radiometry.estimated(sample), is_estimated=True)


def inspect_raster(raster: Raster, bands: Sequence[int]) -> tuple[PixelReader, np.ndarray | None]:
    """What is valid in a raster, and for deep data a sample of its valid values."""
    reading = PixelReader(bands, _transparency(raster, bands))
    if not raster.is_deep:
        return reading, None
    windows = raster.sample_windows
    parts = [reading.raw(raster, window) for window in windows]
    border, pairs = [], []
    for window, (values, valid) in zip(windows, parts, strict=True):
        known = np.ones(values.shape[1:], bool) if valid is None else np.logical_and.reduce(valid)
        edges = (np.s_[..., 0], np.s_[..., 0, :], np.s_[..., -1], np.s_[..., -1, :])
        for edge, outermost in zip(edges, np.equal(window, raster.whole), strict=True):
            border.append(values[edge][:, known[edge] & outermost])
        # An even step could sample only a few columns, so the step is odd.
        step = known.size * len(windows) // _MOST_SAMPLED // 2 * 2 + 1
        chosen = np.arange(0, known.size, step)
        chosen = chosen[known.ravel()[chosen] & known.ravel()[chosen - 1]]
        pairs.append(values.reshape(len(values), -1)[:, [chosen, chosen - 1]])
    data, neighbours = np.concatenate(pairs, axis=2).swapaxes(0, 1)
    fills = validity.fill_values(np.hstack(border), data, min(raster.width, raster.height))
    is_data = ~(validity.at_fill(data, fills) | validity.at_fill(neighbours, fills))
    data, neighbours = (each[:, is_data].astype(np.float64) for each in (data, neighbours))
    sample = np.stack([data, np.abs(data - neighbours)])
    if data.size:
        places = np.argsort(data, axis=1)[:, np.rint(QUANTILES * (data.shape[1] - 1)).astype(int)]
        sample = np.take_along_axis(sample, places[None], axis=2)
    return replace(reading, fills=fills), sample


def band_numbers(raster: Raster, learnt: Bands, choice: Choice | None) -> list[int]:
    """The bands to read for a model. A band of transparency is never taken for data."""
    count, is_array = len(raster.layout.tagged), isinstance(raster, ArrayRaster)
    # An array does not name its bands, so one with as many as the model reads is in its order.
    in_order = is_array and count == learnt.channels and not choice
    numbers = list(range(1, count + 1)) if in_order else learnt.chosen(raster.layout, choice)
    for band in numbers if not choice else ():
        is_tagged = raster.layout.tagged[band - 1] == "alpha" or (in_order and band == count == 4)
        if (
            is_tagged
            and (alpha := _sample_of(raster, band)).any()
            and validity.is_transparency(alpha)
        ):
            raise InputError(
                f"Band {band} of {raster.name} is transparency, and the model reads it as data, "
                "such as infrared. Use imagery that has that band, or a model without it."
            )
    return numbers


def _sample_of(raster: Raster, band: int) -> np.ndarray:
    return np.concatenate([raster.values([band], each).ravel() for each in raster.sample_windows])


def _transparency(raster: Raster, bands: Sequence[int]) -> int | None:
    layout = raster.layout
    for band, (tag, name) in enumerate(zip(layout.tagged, layout.described, strict=True), start=1):
        is_alpha = band not in bands and (name or tag) == "alpha"
        if is_alpha and validity.is_transparency(_sample_of(raster, band)):
            return band
    return None
