"""The ``Dataset`` record, and how a validation split is made where there is none."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from rs_plugins.errors import InputError
from rs_plugins.formats.labels.dota import tile_of
from rs_plugins.formats.labels.record import LabelKind, LabelledImage, class_key, label_kind
from rs_plugins.frozen import freeze
from rs_plugins.imagery.bands import BandLayout
from rs_plugins.imagery.georeference import Georeference

UNSPLIT = ""
VAL_SHARE = 0.2
Item = TypeVar("Item")


@dataclass(frozen=True)
class ImageInfo:
    """What was learnt about an image by reading all of it."""

    size: tuple[int, int]
    layout: BandLayout
    digest: bytes
    """A hash of its pixels, for finding duplicates."""
    place: Georeference | None
    resolution: float | None


@dataclass(frozen=True)
class Dataset:
    root: Path
    splits: Mapping[str, Sequence[LabelledImage]]
    """The labelled images. The keys are among train, val, trainval, test and ``UNSPLIT``."""
    whole_scenes: Mapping[str, LabelledImage] = field(default_factory=dict)
    """If the images are tiles cut by DOTA's or MMRotate's splitter, the original scenes' labels."""
    formats: Sequence[str] = ()
    splits_from: str = ""
    """A phrase for the summary, which says how the splits were decided."""
    infos: Mapping[Path | None, ImageInfo] = field(default_factory=dict)
    """By image path. It is empty until ``inspect_images`` has read the images."""

    def __post_init__(self) -> None:
        freeze(self, "splits", "whole_scenes", "formats", "infos")

    def __deepcopy__(self, memo: object) -> "Dataset":
        # MMEngine deep-copies configs, which hold this record. It is frozen, so it can be shared.
        return self

    @property
    def scenes(self) -> list[LabelledImage]:
        return [scene for scenes in self.splits.values() for scene in scenes]

    @property
    def label_kind(self) -> LabelKind:
        """The kind of the training labels, or of all labels if there is no training split."""
        return label_kind(self.splits.get("train") or self.scenes)

    def named(self, split: str | None, for_testing: bool = False) -> Sequence[LabelledImage]:
        """A split's images. The default is the only split, or else train (val, for testing)."""
        if split is None and len(self.splits) == 1:
            return self.scenes
        split = split or ("val" if for_testing else "train")
        if split in self.splits and split not in ("train", "trainval"):
            return self.splits[split]
        if split not in ("train", "val", "trainval"):
            raise InputError(
                f"{self.root} has no labelled split {split!r}. It has "
                f"{', '.join(dict.fromkeys(filter(None, ['train', 'val', *self.splits])))}."
            )
        splits = self.with_validation().splits
        parts = ("train", "val") if split == "trainval" else (split,)
        return list({each.image: each for part in parts for each in splits[part]}.values())

    def with_validation(self) -> "Dataset":
        """The dataset with ``train`` and ``val``. Without a ``val``, some scenes are held out."""
        splits = self.splits
        train = splits.get("train") or splits.get("trainval") or splits.get(UNSPLIT)
        if not train:
            raise InputError(
                f"{self.root} has labels for {' and '.join(splits)} only. Add a train/ folder."
            )
        others = {name: splits[name] for name in ("val", "test") if name in splits}
        if "val" in splits:
            return replace(self, splits=dict(train=train, **others))
        held_out = _held_out(train)
        if not held_out:
            raise InputError(
                f"{self.root} has no val/, and too few scenes to set one aside with every class "
                "still in training. Add a scene, or make train/ and val/ folders yourself."
            )
        val = [scene for scene in train if tile_of(scene.name).scene in held_out]
        kept = [scene for scene in train if tile_of(scene.name).scene not in held_out]
        origin = (
            f"{self.splits_from}; with no val, {len(val)} of its {len(train)} images are set "
            "aside by scene, the same in every run"
        )
        return replace(self, splits=dict(train=kept, val=val, **others), splits_from=origin)

    def summary(self, left_out: Sequence[str]) -> list[str]:
        """Three lines for the user: the labels, the splits, and what was left out."""
        objects = sum(len(scene.labels.objects) for scene in self.scenes)
        sizes = ", ".join(f"{len(each)} in {name}" for name, each in self.splits.items() if name)
        return [
            f"Labels: {objects} objects in {len(self.scenes)} images, read as "
            f"{' and '.join(self.formats) or 'empty files'}.",
            f"Splits: {sizes or 'none'}, {self.splits_from}.",
            f"Left out: {'; '.join(left_out) or 'nothing'}.",
        ]


def _held_out(scenes: Sequence[LabelledImage]) -> set[str]:
    """Choose scenes for ``val``. A scene's tiles stay together, and train keeps every class."""
    classes: dict[str, set[str]] = {}
    for scene in scenes:
        names = set(map(class_key, scene.labels.classes))
        classes.setdefault(tile_of(scene.name).scene, set()).update(names)
    in_training = Counter(name for names in classes.values() for name in names)
    # Ordering by a hash means that adding scenes moves few of the others between splits.
    order = sorted(classes, key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest())
    chosen: set[str] = set()
    for name in order:
        if len(chosen) >= max(1, round(VAL_SHARE * len(order))):
            break
        # The first scene chosen must have objects, or there might be nothing to score.
        if (chosen or classes[name]) and all(in_training[each] > 1 for each in classes[name]):
            chosen.add(name)
            in_training.subtract(classes[name])
    return chosen


def evenly(items: Sequence[Item], most: int) -> Sequence[Item]:
    """Every Nth item, with the smallest N that gives no more than ``most``."""
    return items[:: math.ceil(len(items) / most) or 1]
