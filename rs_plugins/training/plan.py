"""Every decision that a run takes from its config and its data."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from mmengine.config import Config

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.engine import configs, stock_pipelines
from rs_plugins.engine.model_file import card_for, configured_preprocessing
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import digest
from rs_plugins.formats.labels.record import classes_of, spelt_as
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.inference.card import ACCELERATE, BOXES, POINT_SIDE, POINTS, ModelCard
from rs_plugins.scenes.preprocessing import Preprocessing
from rs_plugins.training import fitting
from rs_plugins.training.timm_swap import with_timm_backbone


@dataclass(frozen=True)
class TrainingPlan:
    settings: Config
    """As the user gave them."""
    dataset: Dataset
    card: ModelCard
    """The model to be, but for what validation adds."""
    view: int | None
    """The side of the training views, where the data chose it."""
    upright_labels: bool
    steps: int | None
    """In place of the config's length."""
    device: str
    amp: bool
    remarks: Sequence[str] = ()

    @property
    def is_boosted(self) -> bool:
        return "boosting" in self.settings

    @property
    def fingerprint(self) -> dict[str, dict[str, str]]:
        """For each split, a digest of each image's pixels and labels."""
        looks = self.dataset.looks
        return {
            split: {
                scene.name: digest(
                    looks[scene.image].digest,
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
        card, scale = self.card, self.card.preprocessing
        names = zip(
            scale.bands or (), scale.band_names or [None] * len(scale.bands or ()), strict=True
        )
        bands = ", ".join(name or str(number) for number, name in names)
        levels = scale.levels
        pixels = [
            f"the bands {bands}" if bands else "colour or grey",
            f"values from {min(levels.black):.4g} to {max(levels.white):.4g}"
            if levels
            else "8-bit",
            f"at {scale.zoom:g} times their size"
            + f", in views of {self.view} pixels" * bool(self.view),
        ]
        classes = ", ".join(card.classes[:12]) + ", and more" * (len(card.classes) > 12)
        return [f"Classes: {classes}.", f"Images: {', '.join(pixels)}.", *self.remarks]


def make_plan(
    settings: Config,
    dataset: Dataset,
    *,
    from_labels: bool,
    bands: Choice | None = None,
    earlier: ModelCard | None = None,
    steps: int | None = None,
    device: str = "cpu",
    amp: bool = False,
) -> TrainingPlan:
    """An ``earlier`` model keeps its classes, bands, radiometry and scale.

    ``from_labels`` takes the classes from the labels, whatever the config names.
    """
    settings = with_timm_backbone(settings)
    train, remarks = dataset.splits["train"], []
    classes = _classes(settings, dataset, from_labels, earlier)
    squaring = [getattr(dataset.looks[each.image].place, "squaring", 1) for each in train]
    images = [each.objects(classes).scaled(by) for each, by in zip(train, squaring, strict=True)]
    objects = Objects.joined(images)

    fields = _pixels(settings, dataset, bands, earlier) | configured_preprocessing(settings, "val")
    card = card_for(settings, ModelCard(classes, preprocessing=Preprocessing(**fields)))
    if objects.are_points and card.kind == BOXES:
        raise InputError(
            "These labels are points, which teach no boxes. Use points_quick.py, or a config that "
            "counts."
        )
    view, views = None, configs.parts_in(settings.train_dataloader, "RandomView")
    if settings.get("fit_to_data") and views:
        zoom = earlier.preprocessing.zoom if earlier else None
        if card.kind == POINTS:
            fields["zoom"], view = zoom or fitting.zoom_for_points(images), views[0]["size"]
        else:
            fields["zoom"], view = fitting.choose_scale(objects, views[0]["size"], zoom)
    lengths = lengths_and_widths(objects.points)[0] * fields.get("zoom", 1)
    if view and card.kind == BOXES and (too_long := int((lengths > 1.4 * view).sum())):
        remarks.append(f"{too_long} objects are too long for a view, and are seldom learnt from.")
    length = POINT_SIDE if card.kind == POINTS else float(np.percentile(lengths, 99))
    length = max(length, (earlier and earlier.object_length) or 0)
    if card.kind in (BOXES, POINTS) and "tile_overlap" not in fields:
        fields["tile_overlap"] = min(
            fitting.overlap_for(length), fields.get("tile_size", 2048) // 2
        )

    upright = fitting.are_upright(objects) and not (earlier and not earlier.upright)
    resolutions = [each for scene in train if (each := dataset.looks[scene.image].resolution)]
    card = replace(
        card,
        preprocessing=Preprocessing(**fields),
        # Stock heads need our float32 losses and exact RoIs in half precision.
        imports=list(dict.fromkeys([*card.imports, *[ACCELERATE] * (amp and device != "cpu")])),
        ground_resolution=statistics.median(resolutions) if resolutions else None,
        score_thresholds=earlier.score_thresholds if earlier else {},
        upright=card.kind == BOXES and (upright or stock_pipelines.learns_upright_boxes(settings)),
        nested_classes=fitting.nested_classes(images, classes) if card.kind == BOXES else [],
        object_length=round(length, 1),
    )
    card.as_data()
    _check_images(card.preprocessing, dataset)
    return TrainingPlan(settings, dataset, card, view, upright, steps, device, amp, remarks)


def _classes(
    settings: Config, dataset: Dataset, from_labels: bool, earlier: ModelCard | None
) -> list[str]:
    named = [] if from_labels else configs.classes_in(configs.dataset_of(settings, "train"))
    labelled = classes_of([*dataset.splits["train"], *dataset.splits["val"]])
    known = list(earlier.classes) if earlier else []
    return named or [*known, *(name for name in labelled if spelt_as(known, name) not in known)]


def _pixels(
    settings: Config, dataset: Dataset, choice: Choice | None, earlier: ModelCard | None
) -> dict[str, Any]:
    """The fields of ``Preprocessing`` that the images decide."""
    train = dataset.splits["train"]
    looks = [dataset.looks[scene.image] for scene in train]
    choice = choice or configs.dataset_of(settings, "train").get("bands")
    before = earlier.preprocessing if earlier else None
    bands = Bands.learnt_from([look.layout for look in looks], choice)
    bands = before.band_choice if before and not choice else bands
    levels = fitting.fit_radiometry(train, bands, before.levels if before else None)
    resolutions = [look.resolution for look in looks if look.resolution]
    # A few images that state theirs say little about the rest.
    resolutions = resolutions if 2 * len(resolutions) >= len(looks) else []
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
        look = dataset.looks[scene.image]
        preprocessing.band_choice.chosen(look.layout)
        try:
            preprocessing.zoom_for(look.size, look.resolution)
        except InputError as error:
            raise InputError(f"{scene.image}: {error}") from None
