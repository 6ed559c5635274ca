"""One scene's detections, which know their classes and their place."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rs_plugins.errors import InstallError
from rs_plugins.formats.results import layers, pictures
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.card import POINTS, ModelCard
from rs_plugins.inference.selection import confident
from rs_plugins.inference.sources import Source

_SHOWN_SIDE = 1280


@dataclass(frozen=True)
class Detected(Objects):
    card: ModelCard = field(repr=False)
    source: Source = field(repr=False)
    min_score: float | None = field(default=None, repr=False)
    """What stands in for the model's thresholds, once they have been passed."""

    @property
    def shown(self) -> Objects:
        """As a map layer holds them."""
        sure = confident(self, self.card, self.min_score)
        return sure.as_points() if self.card.kind == POINTS else sure

    def to_geodataframe(self) -> Any:
        """What a map layer would hold, in the scene's coordinate system."""
        return geodataframe({"": self}).drop(columns="image")

    def picture(self, side: int = _SHOWN_SIDE) -> np.ndarray:
        """RGB, with what a map layer would hold drawn on the scene."""
        zoom = min(1, side / max(self.source.size))
        with self.source.open() as scene:
            image = scene.picture(zoom=zoom)
        return pictures.draw_objects(image, self.shown.scaled(zoom), self.card.classes, scores=True)

    def _repr_png_(self) -> bytes:
        return as_png(self.picture())


def contact_sheet(scenes: Sequence[Detected]) -> np.ndarray:
    """The first few, side by side."""
    across = min(len(scenes), 3)
    drawn = [each.picture(_SHOWN_SIDE // across) for each in scenes[: 2 * across]]
    height, width = np.max([each.shape[:2] for each in drawn], axis=0) + 4 * (across > 1)
    sheet = np.full((height * -(-len(drawn) // across), width * across, 3), 255, np.uint8)
    for place, each in enumerate(drawn):
        top, left = place // across * height, place % across * width
        sheet[top : top + each.shape[0], left : left + each.shape[1]] = each
    return sheet


def as_png(image: np.ndarray) -> bytes:
    from PIL import Image

    Image.fromarray(image).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def geodataframe(by_image: Mapping[str, Detected]) -> Any:
    """In the coordinate system of the first scene."""
    try:
        import geopandas
    except ImportError:
        raise InstallError("This needs GeoPandas. Run `pip install geopandas`.") from None

    parts = [(each.shown, each.source.placed()) for each in by_image.values()]
    classes = next(iter(by_image.values())).card.classes
    shapes, columns = layers.on_map(parts, classes)
    images = np.repeat(list(by_image), [len(objects) for objects, _ in parts])
    return geopandas.GeoDataFrame(
        dict(image=images, **columns), geometry=shapes, crs=parts[0][1].crs
    )
