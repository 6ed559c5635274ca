"""One scene's detections, which know their classes and their place."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rs_plugins.errors import InstallError
from rs_plugins.formats.results import layers
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.drawing import draw_objects
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.tasks.detection import DetectionTask

PREVIEW_SIDE = 1280


@dataclass(frozen=True)
class Detected(Objects):
    """The arrays of :class:`Objects`, in the scene's pixels. In a notebook it shows a picture."""

    task: DetectionTask = field(repr=False)
    source: SceneSource = field(repr=False)

    @property
    def shown(self) -> Objects:
        """The objects that a map layer would hold."""
        return self.task.shown(Objects(**self.columns))

    def to_geodataframe(self) -> Any:
        """What a map layer would hold, in the scene's coordinate system."""
        return geodataframe({"": self}).drop(columns="image")

    def picture(self, side: int = PREVIEW_SIDE) -> np.ndarray:
        """RGB, with what a map layer would hold drawn on the scene.

        Args:
            side: The most pixels along the picture's longer side.
        """
        zoom, resolution = min(1, side / max(self.source.size)), self.source.resolution
        with self.source.open() as scene:
            image = scene.picture(zoom=zoom)
        return draw_objects(
            image,
            self.shown.scaled(zoom),
            self.task.card.classes,
            True,
            resolution and resolution / zoom,
        )

    def _repr_png_(self) -> bytes:
        return as_png(self.picture())


def as_png(image: np.ndarray) -> bytes:
    from PIL import Image

    Image.fromarray(image).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def geodataframe(by_image: Mapping[str, Detected]) -> Any:
    """A row for each counted object, in the coordinate system of the first scene."""
    try:
        import geopandas
    except ImportError:
        raise InstallError("This needs GeoPandas. Run `pip install geopandas`.") from None

    parts = [
        layers.Part(it.shown, it.source.placed(), it.task.measured_at(it.source.resolution))
        for it in by_image.values()
    ]
    classes = next(iter(by_image.values())).task.card.classes
    shapes, columns, crs = layers.on_map(parts, classes)
    images = np.repeat(list(by_image), [len(each.objects) for each in parts])
    return geopandas.GeoDataFrame(dict(image=images, **columns), geometry=shapes, crs=crs)
