"""Training ORSIm, which is fitted by boosting and needs neither an optimiser nor a runner."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.registry import MODELS

from rs_plugins.engine.checkpoints import load_weights, read_checkpoint, write_checkpoint
from rs_plugins.engine.data.images import TrainingImage
from rs_plugins.engine.trainer import CHECKPOINT_VERSION
from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.card import ModelCard
from rs_plugins.models.orsim import training
from rs_plugins.models.orsim.detector import ORSIm
from rs_plugins.tiling.plan import tile_cores, tile_windows
from rs_plugins.tiling.sampling import inside
from rs_plugins.training.plan import TrainingPlan

CHECKPOINT = "classes_done.pth"


def _tiles(
    scene: LabelledImage, card: ModelCard, squaring: tuple[float, float]
) -> list[training.BoostingTile]:
    """Cut a scene into tiles, with each object a positive example in exactly one of them.

    In the other tiles it is marked as difficult, so that no negatives are sampled from it.
    """
    classes, settings = card.classes, card.preprocessing
    image = TrainingImage.of(scene.image_path, settings.band_choice, None, settings.levels, True)
    windows = tile_windows(image.size, settings.tiling, squaring)
    part = scene.labels.labelled_part(*image.size)
    image = replace(image, part=part, uses_disk_cache=image.uses_disk_cache and len(windows) > 1)
    objects, tiles = scene.objects(classes), []
    for window, core in zip(windows, tile_cores(windows), strict=True):
        bounds = objects.bounds
        seen = objects[((bounds[:, 2:] > window[:2]) & (bounds[:, :2] < window[2:])).all(axis=1)]
        seen = replace(seen, difficult=seen.difficult | ~inside(seen.centres, core))
        read = functools.partial(image.read, window.tolist(), squaring)
        tiles.append(training.BoostingTile(read, seen.shifted(*-window[:2]).scaled(squaring)))
    return tiles


def boost(plan: TrainingPlan, config: Config, folder: Path, resume: bool) -> ORSIm:
    """Train the classes one after another, saving after each so that the run can be resumed."""
    classes, infos = list(plan.card.classes), plan.dataset.infos
    options = training.BoostingOptions(**config.boosting)
    if plan.card.preprocessing.band_choice.channels != 3:
        raise InputError("ORSIm reads three bands or one. Choose them with --bands.")
    tiles = [
        tile
        for scene in plan.dataset.splits["train"]
        for tile in _tiles(scene, plan.card, getattr(infos[scene.image].place, "squaring", (1, 1)))
    ]
    training.check_examples(Objects.joined([tile.objects for tile in tiles]), classes)
    model, seed = MODELS.build(config.model), config.get("randomness", {}).get("seed") or 0
    path, done = folder / CHECKPOINT, 0
    if resume and path.exists():
        saved = read_checkpoint(path)
        if saved.get("checkpoint_version") != CHECKPOINT_VERSION or saved.get("classes") != classes:
            raise InputError(
                f"{path} is of other classes or another version. Use another --work-dir."
            )
        load_weights(model, saved["state_dict"], path)
        done = saved["done"]
    else:
        training.fit_calibration(model, tiles, np.random.default_rng(seed))
    for label in range(done, len(classes)):
        rng = np.random.default_rng([seed, label])
        training.ClassTrainer(model, label, tiles, options, rng).fit(classes[label])
        state = dict(classes=classes, done=label + 1, state_dict=model.state_dict())
        write_checkpoint(path, dict(checkpoint_version=CHECKPOINT_VERSION, **state))
    return model
