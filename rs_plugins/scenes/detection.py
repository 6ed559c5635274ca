"""The one path from a scene's pixels to its objects, for validation and prediction alike."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from rs_plugins.formats.objects import Objects
from rs_plugins.formats.raster import Pixels
from rs_plugins.scenes.preprocessing import Preprocessing
from rs_plugins.scenes.seams import join_tiles
from rs_plugins.scenes.tiling import source_windows
from rs_plugins.scenes.views import View
from rs_plugins.scenes.voting import vote

Detect = Callable[[list[np.ndarray]], list[Objects]]
"""From equally large ``(H, W, 3)`` RGB images to the objects in each."""


def detect_scene(
    scene: Pixels,
    detect: Detect,
    preprocessing: Preprocessing,
    *,
    resolution: float | None = None,
    views: Sequence[View] = (View(),),
    batch_pixels: int = 0,
    advance: Callable[[float], object] = lambda share: None,
) -> Objects:
    """Tile, detect and join for each view, and let the views vote. Best first.

    Args:
        resolution: The scene's, in metres a pixel.
        batch_pixels: Tiles go to ``detect`` together up to this many pixels.
        advance: Is told each share of the work as it is done.
    """
    zoom = preprocessing.zoom_for(scene.width, scene.height, resolution)
    largest = max(preprocessing.whole_size or 0, *(preprocessing.fit or (0,)))
    opinions = []
    for scale in dict.fromkeys(view.scale for view in views):
        windows = source_windows(
            scene.width,
            scene.height,
            preprocessing.tile_size,
            preprocessing.tile_overlap,
            zoom * scale,
            largest,
        )
        parts = {view: [Objects.of()] * len(windows) for view in views if view.scale == scale}
        share = len(parts) / len(views) / len(windows)
        for batch in _batches(scene, windows, zoom * scale, batch_pixels, partial(advance, share)):
            for view, found in parts.items():
                results = detect([view.of(tile) for tile in batch.values()])
                for (index, tile), objects in zip(batch.items(), results, strict=True):
                    found[index] = _in_scene(objects, view, tile.shape, windows[index])
        opinions += [join_tiles(found, windows) for found in parts.values()]
    objects = vote(opinions).best_first()
    # As the files will hold them, so that their score is exactly validation's.
    return objects.at(objects.quads.round(2))


def _batches(
    scene: Pixels, windows: np.ndarray, zoom: float, pixels: int, done: Callable[[], object]
) -> Iterator[dict[int, np.ndarray]]:
    batch, shown = {}, False
    for index, window in enumerate(windows.tolist()):
        tile = scene.read(window, zoom)
        if not scene.has_no_data or tile.any():
            batch[index], shown = tile, True
        if batch and ((len(batch) + 1) * tile[..., 0].size > pixels or index == len(windows) - 1):
            yield batch
            batch = {}
        done()
    if not shown:
        logging.getLogger(__name__).warning(f"{getattr(scene, 'path', 'A scene')} is all no-data.")


def _in_scene(objects: Objects, view: View, shape: Sequence[int], window: np.ndarray) -> Objects:
    objects = objects[np.isfinite(objects.quads).all(axis=1) & np.isfinite(objects.scores)]
    height, width = shape[:2]
    points = view.undone(objects.points, width, height)
    return objects.at(points * (window[2:] - window[:2]) / (width, height) + window[:2])
