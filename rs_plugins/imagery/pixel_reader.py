"""Turning a raster's values into a model's input, by settings found once from a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rs_plugins.imagery import radiometry, validity
from rs_plugins.imagery.radiometry import QUANTILES, Radiometry
from rs_plugins.imagery.raster import Raster, Window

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

    def for_model(self, learnt: Radiometry | None, quantiles: np.ndarray | None) -> "PixelReader":
        """``quantiles`` are those that :func:`inspect_raster` gives."""
        if quantiles is None:
            return replace(self, is_estimated=learnt is not None)
        if learnt and (not quantiles.size or learnt.suits(quantiles)):
            return replace(self, levels=learnt)
        return replace(self, levels=radiometry.estimated(quantiles), is_estimated=True)


def inspect_raster(raster: Raster, bands: Sequence[int]) -> tuple[PixelReader, np.ndarray | None]:
    """What is valid in a raster, and for deep data the ``(C, N)`` quantiles of its valid values."""
    reading = PixelReader(bands, _transparency(raster, bands))
    if not raster.is_deep:
        return reading, None
    windows = raster.sample_windows
    parts = [reading.raw(raster, window) for window in windows]
    border, sample = [], []
    for window, (values, valid) in zip(windows, parts, strict=True):
        known = np.ones(values.shape[1:], bool) if valid is None else np.logical_and.reduce(valid)
        edges = (np.s_[..., 0], np.s_[..., 0, :], np.s_[..., -1], np.s_[..., -1, :])
        for edge, outermost in zip(edges, np.equal(window, raster.whole), strict=True):
            border.append(values[edge][:, known[edge] & outermost])
        # An even step could sample only a few columns, so the step is odd.
        step = known.size * len(windows) // _MOST_SAMPLED // 2 * 2 + 1
        sample.append(values.reshape(len(values), -1)[:, ::step][:, known.ravel()[::step]])
    data = np.hstack(sample)
    fills = validity.fill_values(np.hstack(border), data, min(raster.width, raster.height))
    data = data[:, ~validity.at_fill(data, fills)]
    places = np.rint(QUANTILES * (data.shape[1] - 1)).astype(int)
    quantiles = np.sort(data, axis=1)[:, places] if data.size else data
    return replace(reading, fills=fills), quantiles.astype(np.float64)


def _transparency(raster: Raster, bands: Sequence[int]) -> int | None:
    layout = raster.layout
    for band, (tag, name) in enumerate(zip(layout.tagged, layout.described, strict=True), start=1):
        if band not in bands and (name or tag) == "alpha":
            sample = [raster.values([band], window).ravel() for window in raster.sample_windows]
            if validity.is_transparency(np.concatenate(sample)):
                return band
    return None
