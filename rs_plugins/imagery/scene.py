"""A scene as a model sees it: any window, at any magnification, on the 8-bit scale."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.imagery.pixel_reader import PixelReader, inspect_raster
from rs_plugins.imagery.radiometry import Radiometry
from rs_plugins.imagery.raster import Raster, Window, open_raster

_STRIP_PIXELS = 1 << 23
# The weight of the Laplacian that undoes the blur of averaging: half that blur's variance of 1/16.
_SHARPENING = 0.03
# Below this, cubic interpolation would skip pixels.
_LEAST_CUBIC_FACTOR = 0.6


class Pixels(NamedTuple):
    values: np.ndarray
    """``(H, W, C)``: bytes for 8-bit data, and otherwise float32. No-data is black."""
    valid: np.ndarray | None
    """``(H, W)`` flags, or None if all of it is."""


def by_four_channels(pixels: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply an OpenCV function to any number of channels. It takes four at most."""
    if pixels.ndim == 2:
        return change(pixels)
    parts = [change(each) for each in np.split(pixels, range(4, pixels.shape[2], 4), axis=2)]
    return np.atleast_3d(parts[0]) if len(parts) == 1 else np.dstack(parts)


def resized(pixels: np.ndarray, size: Sequence[int], cubic: bool = False) -> np.ndarray:
    """Resize to ``(width, height)``. Bilinear is quicker, but skips pixels below half size."""
    if tuple(size) == pixels.shape[1::-1]:
        return pixels
    import cv2  # Here, so that `check` and `score` run without it.

    skips = 4 * size[0] * size[1] < pixels.shape[0] * pixels.shape[1]
    method = cv2.INTER_AREA if skips else cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
    return by_four_channels(pixels, lambda part: cv2.resize(part, size, interpolation=method))


def resized_mask(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return resized(mask * np.uint8(255), size) > 127


def _sharpened(pixels: np.ndarray) -> np.ndarray:
    """Restore the fine detail that shrinking has averaged away, by subtracting a Laplacian."""
    import cv2

    kernel = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]) * _SHARPENING
    kernel[1, 1] += 1
    return by_four_channels(pixels, lambda part: cv2.filter2D(part, -1, kernel))


def warped(
    pixels: np.ndarray, matrix: np.ndarray, size: Any, outside: ArrayLike | None = None
) -> np.ndarray:
    """An affine warp to ``(width, height)``. With no colour for ``outside``, edges are repeated."""
    import cv2

    # OpenCV puts whole coordinates at pixel centres; ours are at pixel corners.
    warp = np.column_stack([matrix[:, :2], matrix @ (0.5, 0.5, 1) - 0.5])
    mode = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
    colour = np.resize(0 if outside is None else outside, 4).tolist()
    shape = int(size[0]), int(size[1])
    return by_four_channels(
        pixels, lambda part: cv2.warpAffine(part, warp, shape, borderMode=mode, borderValue=colour)
    )


def zoomed_size(window: Window, zoom: ArrayLike) -> tuple[int, int]:
    """``zoom`` is one factor, or one across and one down."""
    left, top, right, bottom = window
    across, down = np.broadcast_to(zoom, 2).tolist()
    return max(1, round((right - left) * across)), max(1, round((bottom - top) * down))


class Scene:
    width: int
    height: int
    is_estimated = False
    """Whether its stretch comes from its own pixels, and not from the model."""

    def native(self, window: Window) -> Pixels:
        raise NotImplementedError

    @property
    def whole(self) -> Window:
        return 0, 0, self.width, self.height

    def pixels(self, window: Window | None = None, zoom: ArrayLike = 1.0) -> Pixels:
        """A large window is read in strips, so memory follows the size of the result."""
        left, top, right, bottom = window or self.whole
        width, height = zoomed_size((left, top, right, bottom), zoom)
        strips = min(height, bottom - top, (right - left) * (bottom - top) // _STRIP_PIXELS + 1)
        rows = np.linspace(0, height, strips + 1).round().astype(int).tolist()
        parts, valid = [], None
        for first, last in itertools.pairwise(rows):
            start, end = (top + round(row * (bottom - top) / height) for row in (first, last))
            values, known = self.native((left, min(start, end - 1), right, end))
            parts.append(resized(values, (width, last - first)))
            if known is not None and not known.all():
                valid = np.ones((height, width), bool) if valid is None else valid
                valid[first:last] = resized_mask(known, (width, last - first))
        return Pixels(parts[0] if strips == 1 else np.concatenate(parts), valid)

    def resampled(self, window: Window, zoom: Sequence[float], factor: float) -> Pixels:
        """As :meth:`pixels`, but first brought by ``factor`` to a model's training resolution.

        A model's count rises and falls with sharpness. Going straight to ``zoom`` would leave a
        finer scene sharper than the training images were, and a bilinear first step would blur it.
        """
        if factor == 1:
            return self.pixels(window, zoom)
        if factor < _LEAST_CUBIC_FACTOR:
            values, valid = self.pixels(window, factor)
            values = _sharpened(values)
        else:
            values, valid = self.pixels(window)
            values = resized(values, zoomed_size(window, factor), cubic=True)
        size = zoomed_size(window, zoom)
        return Pixels(resized(values, size), None if valid is None else resized_mask(valid, size))

    def picture(self, window: Window | None = None, zoom: ArrayLike = 1.0) -> np.ndarray:
        """8-bit RGB, of the first three channels."""
        values = self.pixels(window, zoom).values
        if values.shape[2] != 3:
            values = values[..., [0, 1, 2 if values.shape[2] > 2 else 0]]
        return values if values.dtype == np.uint8 else (values.clip(0, 255) + 0.5).astype(np.uint8)


class RasterScene(Scene):
    def __init__(self, raster: Raster, reading: PixelReader) -> None:
        self.raster, self.reading = raster, reading
        self.width, self.height = raster.width, raster.height
        self.is_estimated = reading.is_estimated

    @classmethod
    def for_model(
        cls, raster: Raster, bands: Sequence[int], learnt: Radiometry | None = None
    ) -> "RasterScene":
        reading, sample = inspect_raster(raster, bands)
        return cls(raster, reading.for_model(learnt, sample))

    def native(self, window: Window) -> Pixels:
        return Pixels(*self.reading.pixels(self.raster, window))


def inside_shape(shape: Any, window: Window) -> np.ndarray:
    """``(H, W)``: which of a window's pixels have their centres in a shapely shape."""
    from rasterio import Affine, features

    left, top, right, bottom = window
    size = bottom - top, right - left
    if shape.is_empty:
        return np.zeros(size, bool)
    return features.rasterize([shape], size, transform=Affine.translation(left, top)) > 0


class PartOfScene(Scene):
    """A scene that is no-data outside a mask, which ``inside`` gives for any window."""

    def __init__(self, scene: Scene, inside: Callable[[Window], np.ndarray]) -> None:
        self.scene, self.inside, self.width, self.height = scene, inside, scene.width, scene.height

    def native(self, window: Window) -> Pixels:
        (values, valid), inside = self.scene.native(window), self.inside(window)
        self.is_estimated = self.scene.is_estimated
        return Pixels(values * inside[..., None], inside if valid is None else valid & inside)


@contextmanager
def open_scene(path: Path, choice: Choice | None = None) -> Iterator[RasterScene]:
    """Open an image to look at, with no model. Unmarked bands are read in the file's order."""
    with open_raster(path) as raster:
        any_kind = Bands(layouts=[f"{len(raster.layout.tagged)} bands"])
        bands = raster.layout.numbers(choice) if choice else any_kind.chosen(raster.layout)
        yield RasterScene.for_model(raster, bands)


def read_image(path: Path) -> np.ndarray:
    """The whole image, as 8-bit RGB. The commands never need that, and read by windows."""
    with open_scene(path) as scene:
        return scene.picture()


def shape_of_mask(mask: np.ndarray, window: Window) -> Any:
    """A shapely shape of the true cells of a mask that is stretched over a window."""
    from rasterio import Affine, features

    across, down = np.subtract(window[2:], window[:2]) / mask.shape[::-1]
    grid = Affine(across, 0, window[0], 0, down, window[1])
    parts = features.shapes(mask.view(np.uint8), mask, transform=grid)
    return shapely.union_all([shapely.geometry.shape(each) for each, _ in parts])
