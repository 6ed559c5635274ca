"""``TrainingPlan``: every decision that is taken from the config and the data before training."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from mmengine.config import Config

from rs_plugins.datasets.dataset import Dataset, evenly
from rs_plugins.datasets.inspection import thread_map
from rs_plugins.engine import configs, stock_pipelines
from rs_plugins.engine.model_file import card_for, configured_preprocessing
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import digest
from rs_plugins.formats.labels.record import LabelKind, LabelledImage, classes_of, matching_name
from rs_plugins.imagery import radiometry
from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.imagery.pixel_reader import inspect_raster
from rs_plugins.imagery.radiometry import Radiometry
from rs_plugins.imagery.raster import open_raster
from rs_plugins.inference.card import ACCELERATE, ModelCard
from rs_plugins.inference.tasks import task_of
from rs_plugins.tiling.preprocessing import Preprocessing
from rs_plugins.training.data import wanted_classes


@dataclass(frozen=True)
class TrainingPlan:
    user_config: Config
    """The config file with the command's options applied, before it is adapted to the data."""
    dataset: Dataset
    card: ModelCard
    """The card of the model to be trained. Calibration completes it afterwards."""
    view_size: int | None
    """The side of the training crops in pixels, if it was chosen from the objects' sizes."""
    data_is_given: bool
    """Whether ``--data`` replaces the datasets that the config names."""
    steps: int | None
    """The number of iterations, if ``--steps`` overrides the config's schedule."""
    device: str
    amp: bool
    remarks: Sequence[str] = ()

    @property
    def fingerprint(self) -> dict[str, dict[str, str]]:
        """For each split, a digest of each image's pixels and labels."""
        infos = self.dataset.infos
        return {
            split: {
                scene.name: digest(
                    infos[scene.image].digest,
                    scene.labels.names,
                    scene.labels.objects.quads.round(3).tobytes(),
                    scene.labels.objects.difficult.tobytes(),
                    [each and each.wkb for each in (scene.labels.area, scene.labels.holes)],
                )
                for scene in scenes
            }
            for split, scenes in self.dataset.splits.items()
        }

    def lines(self) -> list[str]:
        """A summary for the user."""
        card, preprocessing = self.card, self.card.preprocessing
        numbers, levels = preprocessing.bands or (), preprocessing.levels
        names = zip(numbers, preprocessing.band_names or [None] * len(numbers), strict=True)
        bands = ", ".join(name or str(number) for number, name in names)
        depth = levels and f"values from {min(levels.black):.4g} to {max(levels.white):.4g}"
        pixels = [f"the bands {bands}" if bands else "colour or grey", depth or "8-bit"]
        pixels.append(f"at {preprocessing.zoom:g} times their size")
        if self.view_size:
            pixels.append(f"in views of {self.view_size} pixels")
        classes = ", ".join(card.classes[:12]) + ", and more" * (len(card.classes) > 12)
        return [f"Classes: {classes}.", f"Images: {', '.join(pixels)}.", *self.remarks]


def make_plan(
    config: Config,
    dataset: Dataset,
    *,
    from_labels: bool,
    bands: Choice | None = None,
    earlier: ModelCard | None = None,
    steps: int | None = None,
    device: str = "cpu",
    amp: bool = False,
) -> TrainingPlan:
    """Choose the classes, bands, radiometry, scale and tiling.

    Args:
        from_labels: Take the classes from the labels, even if the config names some.
        earlier: A model being resumed or fine-tuned, whose choices are kept.
    """
    train = dataset.splits["train"]
    classes = _classes(config, dataset, from_labels, earlier)
    squaring = [getattr(dataset.infos[each.image].place, "squaring", 1) for each in train]
    images = [each.objects(classes).scaled(by) for each, by in zip(train, squaring, strict=True)]

    fields = _image_settings(config, dataset, bands, earlier)
    fields |= configured_preprocessing(config, "val")
    card = card_for(config, ModelCard(classes, preprocessing=Preprocessing(**fields)))
    view, views = None, configs.parts_in(config.train_dataloader, "RandomView")
    if config.get("fit_to_data") and views:
        zoom = earlier.preprocessing.zoom if earlier else None
        fields["zoom"], view = task_of(card).choose_scale(images, views[0]["size"], zoom)
    resolutions = [each for scene in train if (each := dataset.infos[scene.image].resolution)]
    card = replace(
        card,
        preprocessing=Preprocessing(**fields),
        # In half precision, stock heads need `accelerate`'s float32 losses and exact RoIs.
        imports=list(dict.fromkeys([*card.imports, *[ACCELERATE] * (amp and device != "cpu")])),
        ground_resolution=statistics.median(resolutions) if resolutions else None,
        score_thresholds=earlier.score_thresholds if earlier else {},
        object_length=earlier.object_length if earlier else None,
        train_images=earlier.train_images if earlier else "",
        only_own_classes=bool(wanted_classes(config, "val")),
    )
    card = task_of(card).fitted_to(images, _label_kind_to_learn(config, dataset, earlier))
    if card.object_length and "tile_overlap" not in fields:
        # With this overlap, some tile sees each object whole.
        overlap = int(np.clip(32 * math.ceil((1.1 * card.object_length + 16) / 32), 64, 512))
        fields["tile_overlap"] = min(overlap, card.preprocessing.tile_size // 2)
        card = replace(card, preprocessing=Preprocessing(**fields))
    remarks: tuple[str, ...] = ()
    if view and card.object_length and card.object_length > 1.4 * view:
        remarks = ("The longest objects do not fit a view, and are seldom learnt from.",)
    card.as_data()  # Fail now, not after training, if the card cannot be stored.
    _check_images(card.preprocessing, dataset)
    return TrainingPlan(config, dataset, card, view, from_labels, steps, device, amp, remarks)


def _label_kind_to_learn(config: Config, dataset: Dataset, earlier: ModelCard | None) -> LabelKind:
    """The labels' kind, unless a stock pipeline or an earlier oriented model overrides it."""
    kind = dataset.label_kind
    if kind is not LabelKind.POINTS and stock_pipelines.learns_upright_boxes(config):
        return LabelKind.HORIZONTAL
    stays_oriented = kind is LabelKind.HORIZONTAL and earlier and not earlier.upright
    return LabelKind.ORIENTED if stays_oriented else kind


def _classes(
    config: Config, dataset: Dataset, from_labels: bool, earlier: ModelCard | None
) -> list[str]:
    named = [] if from_labels else configs.classes_in(configs.dataset_of(config, "train"))
    labelled = classes_of([*dataset.splits["train"], *dataset.splits["val"]])
    known = list(earlier.classes) if earlier else []
    return named or known + [name for name in labelled if matching_name(known, name) not in known]


def _image_settings(
    config: Config, dataset: Dataset, choice: Choice | None, earlier: ModelCard | None
) -> dict[str, Any]:
    """The fields of ``Preprocessing`` that the images decide."""
    train = dataset.splits["train"]
    infos = [dataset.infos[scene.image] for scene in train]
    choice = choice or configs.dataset_of(config, "train").get("bands")
    before = earlier.preprocessing if earlier else None
    bands = Bands.learnt_from([info.layout for info in infos], choice)
    bands = before.band_choice if before and not choice else bands
    levels = _fit_radiometry(train, bands, before.levels if before else None)
    resolutions = [info.resolution for info in infos if info.resolution]
    # If fewer than half of the images state a resolution, it says little about the dataset.
    resolutions = resolutions if 2 * len(resolutions) >= len(infos) else []
    resolutions += (before and before.resolutions) or ()
    return dict(
        bands=bands.numbers,
        band_names=bands.names,
        band_layouts=bands.layouts,
        radiometry=levels and asdict(levels),
        resolutions=(min(resolutions), max(resolutions)) if resolutions else None,
    )


def _check_images(preprocessing: Preprocessing, dataset: Dataset) -> None:
    """An image that the model would refuse should stop the run now, not at its end."""
    for scene in (*dataset.splits["train"], *dataset.splits["val"]):
        info = dataset.infos[scene.image]
        preprocessing.band_choice.chosen(info.layout)
        try:
            preprocessing.zoom_for(info.size, info.resolution)
        except InputError as error:
            raise InputError(f"{scene.image}: {error}") from None


_SAMPLED_SCENES, _SAMPLED_OBJECTS = 300, 50


def _fit_radiometry(
    scenes: Sequence[LabelledImage], bands: Bands, earlier: Radiometry | None = None
) -> Radiometry | None:
    """How to scale deep images' values, or None if most images are 8-bit.

    An ``earlier`` model's scaling is kept if it suits these images.
    """

    def sample_of(scene: LabelledImage) -> tuple[np.ndarray, np.ndarray] | None:
        with open_raster(scene.image_path) as raster:
            if not raster.is_deep:
                return None
            reader, sample = inspect_raster(raster, bands.chosen(raster.layout))
            if sample is None or not sample.size:
                return None
            objects = scene.labels.objects
            points = objects.points[:: len(objects) // _SAMPLED_OBJECTS + 1]
            return sample, reader.values_on(raster, points)

    sampled = evenly(scenes, _SAMPLED_SCENES)
    found = [each for each in thread_map(sample_of, sampled) if each]
    if 2 * len(found) <= len(sampled):
        return None
    samples, on_objects = zip(*found, strict=True)
    values = np.hstack([each[0] for each in samples])
    if earlier and earlier.suits(values) and len(earlier.black) == len(values):
        return earlier
    return radiometry.fitted(samples, on_objects)
