"""Training a model that is boosted, not descended: it needs no optimiser and no runner."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.registry import MODELS
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from rs_plugins.engine.checkpoints import load_weights, read_checkpoint, write_checkpoint
from rs_plugins.engine.runner import CHECKPOINT_VERSION
from rs_plugins.errors import InputError
from rs_plugins.formats.labels import Scene
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.raster import open_raster
from rs_plugins.formats.tile_cache import needs_copy, read_tile
from rs_plugins.models.orsim.detector import ORSIm
from rs_plugins.models.orsim.training import (
    ClassTrainer,
    Recipe,
    Tile,
    check_examples,
    fit_calibration,
)
from rs_plugins.scenes.preprocessing import Preprocessing
from rs_plugins.scenes.sampling import inside
from rs_plugins.scenes.tiling import tile_cores, tile_windows

CHECKPOINT = "classes_done.pth"


def _tiles(scene: Scene, classes: Sequence[str], preprocessing: Preprocessing) -> list[Tile]:
    """Each object is an example in one tile. In the others it only keeps negatives away."""
    with open_raster(scene.image_path, preprocessing.bands) as raster:
        windows = tile_windows(
            raster.width, raster.height, preprocessing.tile_size, preprocessing.tile_overlap
        )
        reading = dict(
            bands=preprocessing.bands,
            levels=raster.levels,
            from_copy=len(windows) > 1 and needs_copy(raster),
        )
    objects, tiles = scene.objects(classes), []
    for window, core in zip(windows, tile_cores(windows), strict=True):
        bounds = objects.bounds
        seen = objects[((bounds[:, 2:] > window[:2]) & (bounds[:, :2] < window[2:])).all(axis=1)]
        seen = replace(seen, difficult=seen.difficult | ~inside(seen.centres, core))
        read = functools.partial(read_tile, scene.image_path, window.tolist(), **reading)  # type: ignore[arg-type]
        tiles.append(Tile(read, seen.shifted(*-window[:2])))
    return tiles


def fit(
    config: Config, classes: list[str], scenes: Sequence[Scene], folder: Path, resume: bool
) -> ORSIm:
    """One class after another. Each finished class is saved, for ``resume``."""
    preprocessing, recipe = Preprocessing(**config.val_cfg.preprocessing), Recipe(**config.boosting)
    tiles = [tile for scene in scenes for tile in _tiles(scene, classes, preprocessing)]
    check_examples(Objects.joined([tile.objects for tile in tiles]), classes)
    model, seed, path = (
        MODELS.build(config.model),
        config.get("randomness", {}).get("seed") or 0,
        folder / CHECKPOINT,
    )
    done = 0
    if resume and path.exists():
        saved = read_checkpoint(path)
        if saved.get("checkpoint_version") != CHECKPOINT_VERSION or saved.get("classes") != classes:
            raise InputError(
                f"{path} is of other classes or another version. Use another --work-dir."
            )
        load_weights(model, saved["state_dict"], path)
        done = saved["done"]
    else:
        path.unlink(missing_ok=True)
        fit_calibration(model, tiles, np.random.default_rng(seed))
    with Progress(console=Console(stderr=True), transient=True) as bar:
        for label in range(done, len(classes)):
            ClassTrainer(model, label, tiles, recipe, np.random.default_rng([seed, label])).fit(
                bar, escape(classes[label])
            )
            state = dict(classes=classes, done=label + 1, state_dict=model.state_dict())
            write_checkpoint(path, dict(checkpoint_version=CHECKPOINT_VERSION, **state))
    return model
