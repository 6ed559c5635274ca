"""How a scene reaches a model: its bands, its scale and its tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rs_plugins.errors import InputError
from rs_plugins.formats.raster import PLAIN_BANDS, Raster

MAX_TILE_SIZE = 16384
# A scene within this factor of the training resolutions is left as it is.
RESOLUTION_TOLERANCE = 1.5
MAX_ENLARGEMENT, MAX_REDUCTION = 8, 128


@dataclass(frozen=True)
class Preprocessing:
    """The model's own preprocessor then normalises and pads."""

    tile_size: int = 2048
    tile_overlap: int = 512
    whole_size: int | None = None
    """Scenes up to this size, or else up to ``tile_size``, go through in one piece."""
    fit: Sequence[int] | None = None
    """Resize such a scene to fit these two sides, keeping its shape. Tiles are not resized."""
    zoom: float = 1.0
    """Training magnified every image by this."""
    resolutions: Sequence[float] | None = None
    """The finest and the coarsest of the training images, in metres a pixel."""
    bands: Sequence[int] | None = None
    band_layouts: Sequence[str] = (PLAIN_BANDS,)
    """Those of the training images."""

    def __post_init__(self) -> None:
        sizes = [self.tile_size, *(self.fit or ()), self.whole_size or 32]
        if not all(isinstance(size, int) and 32 <= size <= MAX_TILE_SIZE for size in sizes):
            raise InputError(f"Tile sizes must be whole numbers from 32 to {MAX_TILE_SIZE}.")
        if not 0 <= self.tile_overlap < self.tile_size:
            raise InputError(
                f"The tile overlap ({self.tile_overlap}) must be from 0 to below the tile size "
                f"({self.tile_size})."
            )
        if not 1 / MAX_REDUCTION <= self.zoom <= MAX_ENLARGEMENT:
            raise InputError(f"The zoom must be from 1/{MAX_REDUCTION} to {MAX_ENLARGEMENT}.")

    def check_bands(self, raster: Raster) -> None:
        if raster.band_layout not in self.band_layouts:
            raise InputError(
                f"{raster.path} has {raster.file.count} bands, and the model learnt from images of "
                f"{' or '.join(self.band_layouts)}. Say which to read as red, green and blue, as "
                "in --bands 3 2 1, or which one as grey."
            )

    def zoom_for(self, width: int, height: int, resolution: float | None) -> float:
        if resolution is not None and not 0 < resolution < math.inf:
            raise InputError(f"A ground resolution must be a positive number, not {resolution}.")
        if resolution and self.resolutions:
            finest, coarsest = self.resolutions
            factor = resolution / min(max(resolution, finest), coarsest)
            if not 1 / MAX_REDUCTION <= factor <= MAX_ENLARGEMENT:
                raise InputError(
                    f"The scene has {resolution:.3g} m a pixel, and the model learnt from "
                    f"{finest:.3g} to {coarsest:.3g}: too far to resample. If its resolution is "
                    "recorded wrongly, give the right one with --gsd."
                )
            if max(factor, 1 / factor) > RESOLUTION_TOLERANCE:
                return self.zoom * factor
        if self.fit and max(width, height) <= (self.whole_size or self.tile_size):
            return min(max(self.fit) / max(width, height), min(self.fit) / min(width, height))
        return self.zoom
