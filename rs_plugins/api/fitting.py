"""What training takes from its data: the scale to work at, the bands and the resolutions."""

import logging
import math
import statistics
from collections.abc import Sequence

import numpy as np
from mmengine.config import Config

from rs_plugins.api import configs
from rs_plugins.errors import InputError
from rs_plugins.formats.geometry import lengths_and_widths
from rs_plugins.formats.labels import Scene
from rs_plugins.formats.layout import scene_resolution
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.raster import PLAIN_BANDS, open_raster
from rs_plugins.scenes.preprocessing import Preprocessing

# Pixels across. Thin objects are not shrunk below the first, and are enlarged towards the second.
SAFE_WIDTH, LEAST_WIDTH = 6, 5
MAX_VIEW = 384


def note_images(config: Config, scenes: Sequence[Scene]) -> float | None:
    """Tell the model's preprocessing what it learns from. Returns the median resolution."""
    bands = configs.dataset_of(config, "train").get("bands")
    layouts = set()
    for scene in scenes:
        with open_raster(scene.image_path, bands) as raster:
            layouts.add(raster.band_layout)
    if not bands and (unmarked := sorted(layouts - {PLAIN_BANDS})):
        logging.getLogger(__name__).warning(
            f"Images of {unmarked[0]} do not mark their colours, so the first are read. "
            "--bands chooses others."
        )
    resolutions = [metres for scene in scenes if (metres := scene_resolution(scene))]
    # A few images that state theirs say little about the rest.
    known = len(resolutions) * 2 >= len(scenes)
    found = dict(
        bands=bands,
        band_layouts=sorted(layouts),
        resolutions=(min(resolutions), max(resolutions)) if known else None,
    )
    config.val_cfg.preprocessing = found | config.val_cfg.preprocessing
    return statistics.median(resolutions) if resolutions else None


def check_validation(config: Config, scenes: Sequence[Scene]) -> None:
    """A scene that the finished model would refuse should stop the run now, not at its end."""
    preprocessing = Preprocessing(**config.val_cfg.preprocessing)
    for scene in scenes:
        with open_raster(scene.image_path, preprocessing.bands) as raster:
            preprocessing.check_bands(raster)
            try:
                preprocessing.zoom_for(raster.width, raster.height, scene_resolution(scene))
            except InputError as error:
                raise InputError(f"{scene.image}: {error}") from None


def choose_scale(objects: Objects, view: int) -> tuple[float, int]:
    """A zoom and a view size at which each class's large objects fit and its small ones survive."""
    objects = objects[objects.areas > 0]
    lengths, widths = lengths_and_widths(objects.points)
    classes = [objects.labels == label for label in np.unique(objects.labels)]
    if not classes:
        return 1.0, view
    longest = max(np.percentile(lengths[rows], 90) for rows in classes)
    thinnest = min(np.percentile(widths[rows], 10) for rows in classes)
    least = min(2, max(LEAST_WIDTH / thinnest, min(1, SAFE_WIDTH / thinnest)))
    zoom = max(least, min(1, view / longest), 1 / 16)
    # Resampling by a little blurs for no gain.
    zoom = 1.0 if 0.85 < zoom < 1.25 else round(float(zoom), 2)
    return zoom, max(view, min(MAX_VIEW, 32 * math.ceil(0.9 * longest * zoom / 32)))


def fit_scale(config: Config, objects: Objects) -> None:
    """For a config with ``fit_to_data``. A step keeps its number of pixels, and so its time."""
    views = configs.steps_in(config.train_dataloader, "RandomView")
    if not config.get("fit_to_data") or not views:
        return
    before = views[0]["size"]
    zoom, size = choose_scale(objects, before)
    views[0]["size"] = size
    loader = config.train_dataloader
    loader.batch_size = max(1, round(loader.batch_size * (before / size) ** 2))
    configs.dataset_of(config, "train").scales = (zoom,)
    config.val_cfg.preprocessing.zoom = zoom
    too_long = int((lengths_and_widths(objects.points)[0] * zoom > 1.4 * size).sum())
    logging.getLogger(__name__).warning(
        f"From the objects' sizes: images at {zoom:g} times their size, in views of {size} pixels."
        + f" {too_long} objects are too long for a view, and are seldom learnt from."
        * bool(too_long)
    )
