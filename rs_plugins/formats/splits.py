"""Which scenes train, and which validate."""

import hashlib
import logging
from collections import Counter
from functools import cached_property

from rs_plugins.errors import InputError
from rs_plugins.formats.dota import tile_of
from rs_plugins.formats.inventory import UNSPLIT
from rs_plugins.formats.labels import Scene
from rs_plugins.formats.layout import Dataset

VAL_SHARE = 0.2


class Splits:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    @cached_property
    def _pair(self) -> dict[str, list[Scene]]:
        return _train_and_val(self.dataset)

    def named(self, split: str | None, for_testing: bool = False) -> list[Scene]:
        """With no name: all of a folder that has one split, and otherwise the one that suits."""
        if split is None and len(self.dataset.splits) == 1:
            return self.dataset.scenes
        split = split or ("val" if for_testing else "train")
        if split == "val" and "val" in self.dataset.splits:
            return self.dataset.splits["val"]
        if split == "trainval":
            return self._pair["train"] + self._pair["val"]
        if split not in self._pair:
            raise InputError(f"The split must be train, val or trainval, not {split!r}.")
        return self._pair[split]


def _train_and_val(dataset: Dataset) -> dict[str, list[Scene]]:
    """The dataset's own two splits, or a seeded split by scene if it has no ``val``."""
    splits = dataset.splits
    train = splits.get("train") or splits.get("trainval") or splits.get(UNSPLIT)
    if not train:
        raise InputError(
            f"{dataset.root} has labels for {' and '.join(splits)} only. Add a train/ folder."
        )
    if "val" in splits:
        return dict(train=train, val=splits["val"])
    held_out = _held_out(train)
    if not held_out:
        raise InputError(
            f"{dataset.root} has no val/, and too few scenes to set one aside with every class "
            "still in training. Add a scene, or make train/ and val/ folders yourself."
        )
    val = [scene for scene in train if tile_of(scene.name).scene in held_out]
    logging.getLogger(__name__).warning(
        f"{dataset.root} has no labelled val split, so {len(val)} of its {len(train)} images are "
        "set aside for validation, by scene. The split is the same in every run."
    )
    return dict(
        train=[scene for scene in train if tile_of(scene.name).scene not in held_out], val=val
    )


def _held_out(scenes: list[Scene]) -> set[str]:
    """Tiles of one scene stay together, and no class leaves training altogether."""
    classes: dict[str, set[str]] = {}
    for scene in scenes:
        names = {name.casefold() for name in scene.labels.classes}
        classes.setdefault(tile_of(scene.name).scene, set()).update(names)
    in_training = Counter(name for names in classes.values() for name in names)
    # By a hash, so that adding scenes moves few of the others.
    order = sorted(classes, key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest())
    chosen: set[str] = set()
    for name in order:
        if len(chosen) >= max(1, round(VAL_SHARE * len(order))):
            break
        # The first must have objects, or there would be nothing to score.
        if (chosen or classes[name]) and all(in_training[each] > 1 for each in classes[name]):
            chosen.add(name)
            in_training.subtract(classes[name])
    return chosen
