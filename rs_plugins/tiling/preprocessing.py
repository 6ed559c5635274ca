"""How a scene reaches a model: its bands, its radiometry, its scale and its tiles."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rs_plugins.errors import InputError
from rs_plugins.frozen import freeze
from rs_plugins.imagery.bands import MAX_BANDS, PLAIN_LAYOUT, Bands
from rs_plugins.imagery.radiometry import Radiometry

MAX_TILE_SIZE = 16384
# Resampling blurs, so a scene within this factor of the training resolutions is left as it is.
RESOLUTION_TOLERANCE = 1.03
MAX_ENLARGEMENT, MAX_REDUCTION = 8, 128


class Tiling(NamedTuple):
    """The size and the overlap of tiles, in the network's pixels."""

    size: int
    overlap: int
    whole_size: int = 0
    """A larger scene than a tile may still go through in one piece, up to this size."""

    def checked(self) -> "Tiling":
        if not (isinstance(self.size, int) and 32 <= self.size <= MAX_TILE_SIZE):
            raise InputError(f"Tile sizes must be whole numbers from 32 to {MAX_TILE_SIZE}.")
        if not 0 <= self.overlap < self.size:
            raise InputError(
                f"The tile overlap ({self.overlap}) must be from 0 to below the tile size "
                f"({self.size})."
            )
        return self


@dataclass(frozen=True)
class Preprocessing:
    """What is done before the network's own preprocessor, which normalises and pads."""

    tile_size: int = 2048
    tile_overlap: int = 512
    whole_size: int | None = None
    """Scenes up to this size, or else up to ``tile_size``, go through in one piece."""
    fit: Sequence[int] | None = None
    """Resize such a scene to fit these two sides. Tiles are not resized."""
    keep_ratio: bool = True
    """If False, the scene is stretched to ``fit`` as a width and a height."""
    pad_to: Sequence[int] | None = None
    """The least width and height of an image that goes through in one piece."""
    pad_divisor: int = 1
    pad_value: Sequence[float] = (0,)
    zoom: float = 1.0
    """Training magnified every image by this."""
    resolutions: Sequence[float] | None = None
    """The finest and the coarsest of the training images, in metres a pixel."""
    bands: Sequence[int] | None = None
    band_names: Sequence[str | None] | None = None
    band_layouts: Sequence[str] = (PLAIN_LAYOUT,)
    """The band counts of the training images."""
    radiometry: Mapping[str, Sequence[float]] | None = None
    """Each band's ``black`` and ``white``. None for a model of 8-bit images."""

    def __post_init__(self) -> None:
        freeze(self, *vars(self))
        for size in (*(self.fit or ()), *(self.pad_to or ()), self.whole_size or 32):
            Tiling(size, 0).checked()
        self.tiling.checked()
        if not 1 / MAX_REDUCTION <= self.zoom <= MAX_ENLARGEMENT:
            raise InputError(f"The zoom must be from 1/{MAX_REDUCTION} to {MAX_ENLARGEMENT}.")
        if not 1 <= self.pad_divisor <= 1024 or len(self.bands or ()) > MAX_BANDS:
            raise InputError(f"A model may pad to multiples of 1024, and read {MAX_BANDS} bands.")

    @property
    def tiling(self) -> Tiling:
        whole = max(self.whole_size or 0, *(self.fit or (0,)))
        return Tiling(self.tile_size, self.tile_overlap, whole)

    @property
    def band_choice(self) -> Bands:
        return Bands(self.bands, self.band_names, self.band_layouts)

    @property
    def levels(self) -> Radiometry | None:
        return Radiometry(**self.radiometry) if self.radiometry else None

    def zoom_for(
        self,
        size: Sequence[int],
        resolution: float | None,
        squaring: Sequence[float] = (1, 1),
        factor: float | None = None,
    ) -> tuple[float, float]:
        """The zoom across and down. ``squaring`` makes the scene's pixels square on the ground.

        A ``factor`` takes the place of the one that follows from the resolution.
        """
        across, down = squaring
        width, height = size[0] * across, size[1] * down
        factor = factor or self.resampling(
            resolution, RESOLUTION_TOLERANCE if across == down else 1
        )
        if factor == 1 and self.fit and max(width, height) <= (self.whole_size or self.tile_size):
            if not self.keep_ratio:
                return self.fit[0] / size[0], self.fit[1] / size[1]
            zoom = min(max(self.fit) / max(width, height), min(self.fit) / min(width, height))
        else:
            zoom = self.zoom * factor
        return zoom * across, zoom * down

    def resampling(
        self, resolution: float | None, tolerance: float = RESOLUTION_TOLERANCE
    ) -> float:
        """The factor that brings a scene into the range of the training resolutions."""
        if resolution is not None and not 0 < resolution < math.inf:
            raise InputError(f"A ground resolution must be a positive number, not {resolution}.")
        if not (resolution and self.resolutions):
            return 1
        finest, coarsest = self.resolutions
        factor = resolution / min(max(resolution, finest), coarsest)
        if not 1 / MAX_REDUCTION <= factor <= MAX_ENLARGEMENT:
            raise InputError(
                f"The scene has {resolution:.3g} m a pixel, and the model learnt from "
                f"{finest:.3g} to {coarsest:.3g}: too far to resample. If its resolution is "
                "recorded wrongly, give the right one with --gsd."
            )
        return factor if max(factor, 1 / factor) > tolerance else 1
