"""Setting ``val`` aside where a dataset has none, and keeping it out of training."""

import hashlib
import json
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from rs_plugins.datasets.dataset import UNSPLIT, Dataset
from rs_plugins.datasets.groups import RelatedImages, Relation, natural_order, source_of
from rs_plugins.datasets.inspection import inspected
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import digest, staged, user_data_folder
from rs_plugins.formats.labels.record import LabelledImage, class_key, classes_of
from rs_plugins.imagery.georeference import LONGITUDE_LATITUDE

VAL_SHARE = 0.2
# Groups are added to `val` until it has the first share of the images, and not past the second.
_MIN_VAL_SHARE, _MAX_VAL_SHARE = 0.08, 0.4
# The limit where nothing else would give a `val` at all.
_LAST_RESORT_SHARE = 0.7
# Images that are only likely to be related stay in training if less than this would be left.
_MIN_TRAIN_SHARE = 0.25
# A training image that a held-out one overlaps by less than this loses only that part.
_MAX_HIDDEN_SHARE = 0.25
_RECORD_VERSION = 1
_ADJACENT = (
    "The score is of ground next to that which was trained on, and will be lower elsewhere. Label "
    "images of other ground to learn the model's true worth."
)

Scenes = Sequence[LabelledImage]


def scenes_of(dataset: Dataset, split: str | None, for_testing: bool = False) -> Scenes:
    """A split's images. By default they are train's, or for testing val's, test's or all."""
    splits = dataset.splits
    if split is None and (len(splits) == 1 or for_testing):
        return splits.get("val") or splits.get("test") or dataset.scenes
    split = split or "train"
    if split in splits and split not in ("train", "trainval"):
        return splits[split]
    if split not in ("train", "val", "trainval"):
        raise InputError(
            f"{dataset.root} has no labelled split {split!r}. It has "
            f"{', '.join(dict.fromkeys(filter(None, ['train', 'val', *splits])))}."
        )
    made = with_validation(dataset)
    if split == "train" and "val" not in splits:
        made = without_leaks(made, Findings())
    parts = ("train", "val") if split == "trainval" else (split,)
    return list({each.image: each for part in parts for each in made.splits[part]}.values())


def with_validation(dataset: Dataset) -> Dataset:
    """The dataset with ``train`` and ``val``. Without a ``val``, related images are set aside."""
    splits = dataset.splits
    scenes = splits.get("train") or splits.get("trainval") or splits.get(UNSPLIT)
    if not scenes:
        raise InputError(
            f"{dataset.root} has labels for {' and '.join(splits)} only. Add a train/ folder."
        )
    others = {name: splits[name] for name in ("val", "test") if name in splits}
    if "val" in splits:
        return replace(dataset, splits=dict(train=scenes, **others))
    dataset = inspected(dataset, Findings())
    related, how = RelatedImages(scenes, dataset.infos), "in whole groups of related images"
    is_val = _whole_groups(scenes, related.groups(with_neighbours=True), _earlier(dataset, scenes))
    if is_val is None:
        is_val, how = _one_end(related), "from one end, since nearly all are related or adjacent"
        dataset = replace(dataset, caveats=[_ADJACENT])
    if is_val is None:
        raise InputError(
            f"{dataset.root} has no val/, and too few scenes to set one aside with every class "
            "still in training. Tiles and Roboflow's copies of one name count as one scene. Add a "
            "scene, or make train/ and val/ folders yourself."
        )
    train, val = (
        [scenes[row] for row in np.flatnonzero(each).tolist()] for each in (~is_val, is_val)
    )
    origin = f"with no val, {len(val)} of its {len(scenes)} images are set aside {how}"
    return replace(
        dataset,
        splits=dict(train=train, val=val, **others),
        splits_from=f"{dataset.splits_from}; {origin}",
        is_split_by_us=True,
    )


class _Selection:
    """The images of ``val`` so far. It takes no group that would leave training without a class."""

    def __init__(self, scenes: Scenes) -> None:
        self.classes = [set(map(class_key, each.labels.classes)) for each in scenes]
        self.in_training = Counter(name for each in self.classes for name in each)
        self.is_val, self.size, self.has_objects = np.zeros(len(scenes), bool), 0, False

    def add(self, rows: Sequence[int], max_share: float) -> None:
        taken = Counter(name for row in rows for name in self.classes[row])
        fits = self.size + len(rows) <= max_share * len(self.classes)
        if fits and all(self.in_training[name] > count for name, count in taken.items()):
            self.in_training.subtract(taken)
            self.is_val[rows] = True
            self.size, self.has_objects = self.size + len(rows), self.has_objects or bool(taken)

    def reaches(self, share: float) -> bool:
        return self.has_objects and self.size >= share * len(self.classes)


def _members(groups: Sequence[object]) -> list[list[int]]:
    members: dict[object, list[int]] = {}
    for row, group in enumerate(groups):
        members.setdefault(group, []).append(row)
    return list(members.values())


def _whole_groups(scenes: Scenes, groups: np.ndarray, earlier: np.ndarray) -> np.ndarray | None:
    """Flags for ``val``, or None if no choice of groups will do.

    A group goes by a hash of its first name, so that adding others does not move it. ``earlier``
    is 1 for an image that an earlier run set aside, -1 for one that it trained on, and else 0.
    """
    chosen, draws = _Selection(scenes), []
    for rows in _members(groups.tolist()):
        if earlier[rows].max() > 0:
            # A new image joins its group, unless it links that to the training images.
            links_sides = earlier[rows].min() < 0
            chosen.add([row for row in rows if earlier[row] > 0] if links_sides else rows, 1)
        elif not earlier[rows].any():
            name = min(source_of(scenes[row]) for row in rows).encode(errors="replace")
            draws.append((int.from_bytes(hashlib.sha256(name).digest()[:8], "big") / 2**64, rows))
    has_earlier = chosen.has_objects
    for draw, rows in sorted(draws):
        if draw < VAL_SHARE or not chosen.reaches(_MIN_VAL_SHARE):
            chosen.add(rows, _MAX_VAL_SHARE)
    # Of two videos, or two images, one must still be set aside.
    for _, rows in sorted(draws, key=lambda each: (len(each[1]), each[0])):
        if not (chosen.reaches(_MIN_VAL_SHARE / 2) or chosen.is_val[rows[0]]):
            chosen.add(rows, _LAST_RESORT_SHARE)
    return chosen.is_val if has_earlier or chosen.reaches(_MIN_VAL_SHARE / 2) else None


def _one_end(related: RelatedImages) -> np.ndarray | None:
    """Flags for the last fifth of the images, along the map or else by name."""
    scenes, shapes = related.scenes, related.footprints
    order = [natural_order(each.image or each.name) for each in scenes]
    if not shapely.is_missing(shapes).any():
        centres = shapely.get_coordinates(shapely.centroid(shapes))
        ranks = centres[:, np.ptp(centres, axis=0).argmax()].round(7).tolist()
        order = [[rank, *name] for rank, name in zip(ranks, order, strict=True)]
    chosen = _Selection(scenes)
    for rows in sorted(_members(list(map(source_of, scenes))), key=lambda it: order[it[0]])[::-1]:
        if not chosen.reaches(VAL_SHARE):
            chosen.add(rows, _LAST_RESORT_SHARE)
    return chosen.is_val if chosen.has_objects else None


def _record_path(dataset: Dataset) -> Path:
    return user_data_folder() / "splits" / f"{digest(_RECORD_VERSION, dataset.root.resolve())}.json"


def _recorded(dataset: Dataset) -> dict[str, int]:
    path = _record_path(dataset)
    return json.loads(path.read_text()) if os.access(path, os.R_OK) else {}


def _earlier(dataset: Dataset, scenes: Scenes) -> np.ndarray:
    sides = _recorded(dataset)
    return np.array([sides.get(dataset.key_of(each), 0) for each in scenes])


def remember_split(dataset: Dataset) -> None:
    """Record a split that we made, so that images added later can never move an earlier one."""
    if not dataset.is_split_by_us:
        return
    sides, path = dict(train=-1, val=1), _record_path(dataset)
    record = {dataset.key_of(it): sides[name] for name in sides for it in dataset.splits[name]}
    try:
        with staged(path.parent) as scratch:
            (scratch / path.name).write_text(json.dumps(_recorded(dataset) | record))
    except (OSError, InputError):
        logging.getLogger(__name__).warning(
            f"The split cannot be recorded in {path.parent}, so images added later may change it. "
            "Set XDG_DATA_HOME to a folder that can be written."
        )


def without_leaks(
    dataset: Dataset, findings: Findings, trainval: bool = False, keep: bool = False
) -> Dataset:
    """Remove from ``train`` what overlaps ``test`` or, unless ``trainval``, ``val``.

    The dataset must have ``train``, ``val`` and ``infos``. Its ``caveats`` say what had to stay,
    which with ``keep`` is everything but exact copies.
    """
    train, val = dataset.splits["train"], dataset.splits["val"]
    in_val = {dataset.key_of(each) for each in val}
    if trainval:
        train = [*(each for each in train if dataset.key_of(each) not in in_val), *val]
        caveat = "The score is optimistic: val was trained on."
        dataset = replace(dataset, splits={**dataset.splits, "train": train}, caveats=[caveat])
    else:
        if not dataset.is_split_by_us and in_val.issuperset(map(dataset.key_of, train)):
            findings.leave_out("Images in a val that holds all of train", "val", len(val))
            others = {name: part for name, part in dataset.splits.items() if name != "val"}
            dataset = with_validation(replace(dataset, splits=others))
        dataset = _train_without(dataset, "val", dataset.splits["val"], findings, keep)
    # Test images that merely repeat val are skipped, or `trainval` would lose val again.
    test = [each for each in dataset.splits.get("test", ()) if dataset.key_of(each) not in in_val]
    dataset = _train_without(dataset, "test", test, findings, keep) if test else dataset
    learnt = set(map(class_key, classes_of(dataset.splits["train"])))
    for name in classes_of(dataset.splits["val"]):
        findings.note("Classes in val that train lacks", name, class_key(name) not in learnt)
    return dataset


def _train_without(
    dataset: Dataset, split: str, held_out: Scenes, findings: Findings, keep: bool
) -> Dataset:
    train, caveats = list(dataset.splits["train"]), list(dataset.caveats)
    related = RelatedImages([*train, *held_out], dataset.infos)
    kept, others = np.split(related.rows, [len(train)])
    counts = np.array([len(each.labels.objects) for each in train])
    for relation in Relation:
        pairs = related.pairs(relation, kept, others)
        parts = _overlapped_parts(related, pairs, others) if relation is Relation.FOOTPRINT else {}
        leaks = {row: related.scenes[other] for row, other in pairs.T.tolist() if row not in parts}
        left = np.setdiff1d(kept, list(leaks))
        is_certain = relation not in (Relation.PIXELS, Relation.SERIES)
        is_asked = keep and relation is not Relation.COPY
        if is_asked:
            leaks, parts = {row: related.scenes[other] for row, other in pairs.T.tolist()}, {}
        least = 0 if is_certain else _MIN_TRAIN_SHARE * counts.sum()
        if leaks and (is_asked or counts[left].sum() <= least):
            row, other = next(iter(leaks.items()))
            cause = "keep_related is set" if is_asked else f"the data allows no independent {split}"
            caveats = [each for each in caveats if each != _ADJACENT]
            caveats.append(
                f"The score is optimistic, since {cause}: "
                f"{len(leaks)} training images {relation.value} {split}, such as {train[row].name} "
                f"with {other.name}. Label images of other ground to learn the model's true worth."
            )
            break
        for row, other in leaks.items():
            link = "is" if relation is Relation.COPY else "with"
            where = f"{split} {other.name} {link} train {train[row].name}"
            findings.leave_out(f"Training images that {relation.value} {split}", where)
        for row, part in parts.items():
            findings.leave_out(f"Parts of training images that overlap {split}", train[row].name)
            train[row] = replace(train[row], labels=train[row].labels.without(part))
        kept = left
    splits = {**dataset.splits, "train": [train[row] for row in kept]}
    return replace(dataset, splits=splits, caveats=caveats)


def _overlapped_parts(
    related: RelatedImages, pairs: np.ndarray, held_out: np.ndarray
) -> dict[int, shapely.Geometry]:
    """For each image of which only a small part is overlapped, that part in its pixels."""
    parts, outlines = {}, dict(zip(*related.ground_of(held_out), strict=True))
    for columns in _members(pairs[0].tolist()):
        row = int(pairs[0, columns[0]])
        info, outline = (
            related.infos[row],
            shapely.union_all([outlines[it] for it in pairs[1, columns]]),
        )
        assert info and info.place
        part = shapely.transform(outline, partial(info.place.pixels_of, crs=LONGITUDE_LATITUDE))
        whole = shapely.box(0, 0, *info.size)
        if (part := shapely.make_valid(part) & whole).area < _MAX_HIDDEN_SHARE * whole.area:
            parts[row] = part
    return parts
