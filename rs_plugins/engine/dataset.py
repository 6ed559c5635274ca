"""A folder of whole scenes and their labels, in any format that we read, as an MMEngine dataset."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmengine.dataset.base_dataset import force_full_init
from mmrotate.structures import QuadriBoxes

from rs_plugins.errors import InputError
from rs_plugins.formats import tile_cache
from rs_plugins.formats.labels import Findings, Scene, classes_of
from rs_plugins.formats.layout import read_dataset
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.raster import open_raster
from rs_plugins.formats.splits import Splits
from rs_plugins.formats.survey import (
    decoded_digest,
    for_each_scene,
    note_case_twins,
    note_odd_objects,
)
from rs_plugins.scenes import sampling
from rs_plugins.scenes.tiling import source_windows

_remembered: ContextVar[dict[str, Splits]] = ContextVar("remembered")


@contextmanager
def reading_labels_once() -> Iterator[None]:
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def splits_at(root: str | Path) -> Splits:
    known = _remembered.get({})
    if str(root) not in known:
        findings = Findings()
        dataset = read_dataset(Path(root), findings)
        note_case_twins(dataset.scenes, findings)
        findings.log()
        known[str(root)] = Splits(dataset)
    return known[str(root)]


class SceneDataset(BaseDataset):
    """Cuts training tiles from whole scenes as it goes.

    Every label and every image is read once when the dataset is built, so a bad file stops a run
    before it starts. A sample holds ``gt_bboxes`` (quadrilaterals), ``gt_bboxes_labels`` and
    ``gt_ignore_flags``, and also what MMDetection's ``LoadAnnotations`` reads.

    Args:
        data_root: A dataset, or the folder of one split.
        split: ``train``, ``val`` or ``trainval``. By default all of a folder that has one split,
            and otherwise ``train``, or ``val`` in test mode.
        classes: The class names, in the model's order. By default those of ``metainfo``, or else
            the names in the labels, sorted. A label of any other class is an error.
        only: Leave out the objects of all classes but these.
        bands: Those to read as red, green and blue, or one as grey, counted from 1.
        tile_size: Makes each tile of a larger scene a sample, at a fresh position each time.
            ``LoadScene`` then reads only that tile.
        tile_overlap: Pixels that neighbouring tiles share.
        whole_size: Scenes up to this size are not tiled.
        scales: Every scene is tiled at each of these magnifications.
        max_repeats: A tile is a sample once for every two of its objects, up to this many times.
            Crowded tiles hold most of the hard objects, and a small view shows only part of one.
        balance: The tiles of a class that is in a smaller share of the samples than this are
            repeated, by the square root of its shortfall.
        background: The share of samples that are empty tiles, drawn afresh each time. By default
            each is a sample once.
        ignore_difficult: Teach difficult objects neither as objects nor as background.
        upright: Give ``LoadAnnotations`` horizontal boxes.
    """

    def __init__(
        self,
        data_root: str,
        classes: Sequence[str] | None = None,
        tile_size: int | None = None,
        tile_overlap: int = 0,
        max_repeats: int = 1,
        ignore_difficult: bool = True,
        metainfo: dict[str, Any] | None = None,
        *,
        split: str | None = None,
        only: Sequence[str] | None = None,
        bands: Sequence[int] | None = None,
        whole_size: int | None = None,
        scales: Sequence[float] = (1.0,),
        balance: float = 0.0,
        background: float | None = None,
        upright: bool = False,
        **kwargs: Any,
    ) -> None:
        if not (scales and min(scales) > 0 and 0 <= (background or 0) < 1 and 0 <= balance <= 1):
            raise InputError("SceneDataset needs positive scales, and shares between 0 and 1.")
        splits = splits_at(data_root)
        self.scenes = splits.named(split, kwargs.get("test_mode", False))
        self.scenes = [scene.only(only) for scene in self.scenes] if only else self.scenes
        self.whole_scenes = splits.dataset.whole_scenes
        self.tile_size, self.tile_overlap, self.whole_size = tile_size, tile_overlap, whole_size
        self.max_repeats, self.balance, self.background = max_repeats, balance, background
        self.bands, self.scales = bands, scales
        self.ignore_difficult, self.upright = ignore_difficult, upright
        self.classes = tuple(
            configured_classes(classes or only, metainfo) or classes_of(splits.dataset.scenes)
        )
        self.objects = [scene.objects(self.classes) for scene in self.scenes]
        counts = np.bincount(Objects.joined(self.objects).labels, minlength=len(self.classes))
        self.class_counts = dict(zip(self.classes, counts.tolist(), strict=True))
        super().__init__(
            data_root=str(data_root),
            metainfo={**(metainfo or {}), "classes": self.classes},
            **kwargs,
        )

    def load_data_list(self) -> list[dict[str, Any]]:
        self._images, findings = for_each_scene(self._prepared, self.scenes), Findings()
        self._bounds = [objects.bounds for objects in self.objects]
        tiles = []
        for index, (scene, image) in enumerate(zip(self.scenes, self._images, strict=True)):
            width, height = image["width"], image["height"]
            note_odd_objects(scene, (width, height), findings)
            for zoom in (1.0,) if self.test_mode else self.scales:
                windows = np.array([[0, 0, width, height]])
                if self.tile_size and not self.test_mode:
                    windows = source_windows(
                        width, height, self.tile_size, self.tile_overlap, zoom, self.whole_size
                    )
                tiles += sampling.tiles_of(index, self.objects[index], windows, zoom)
        findings.log()
        tile_cache.forget_unused(
            [
                tile_cache.tiled_copy(scene.image_path, self.bands)
                for scene, image in zip(self.scenes, self._images, strict=True)
                if image["reading"]["from_copy"]
            ]
        )
        self._tiles = tiles
        self._empty_tiles = np.flatnonzero([not len(tile.labels) for tile in tiles])
        settings = (
            (1, 0, None) if self.test_mode else (self.max_repeats, self.balance, self.background)
        )
        samples = np.repeat(np.arange(len(tiles)), sampling.repeats(tiles, *settings))
        return [dict(tile=tile, scene=tiles[tile].scene) for tile in samples.tolist()]

    def _prepared(self, scene: Scene) -> dict[str, Any]:
        """Read the image through, and note what reading a tile of it needs."""
        with open_raster(scene.image_path, self.bands) as raster:
            from_copy = bool(
                self.tile_size and not self.test_mode and tile_cache.needs_copy(raster)
            )
            levels = None if from_copy else raster.levels
            if from_copy:
                tile_cache.tiled_copy(scene.image_path, self.bands)
            else:
                decoded_digest(raster)
            reading = dict(bands=self.bands, levels=levels, from_copy=from_copy)
            return dict(width=raster.width, height=raster.height, reading=reading)

    @force_full_init
    def get_data_info(self, idx: int) -> dict[str, Any]:
        info = super().get_data_info(idx)
        return info | self._sample(self._tiles[info["tile"]])

    def prepare_data(self, idx: int) -> Any:
        info = super().get_data_info(idx)
        tile = self._tiles[info["tile"]]
        if not self.test_mode:
            if self.background is not None and not len(tile.labels):
                tile = self._tiles[np.random.choice(self._empty_tiles)]
            size = [self._images[tile.scene][side] for side in ("width", "height")]
            window = sampling.moved_window(tile.window, size, self._objects_on(tile))
            tile = tile._replace(window=tuple(window))
        return self.pipeline(info | self._sample(tile))

    def _objects_on(self, tile: sampling.Tile) -> Objects:
        bounds = self._bounds[tile.scene]
        touching = (bounds[:, 2:] >= tile.window[:2]) & (bounds[:, :2] <= tile.window[2:])
        return self.objects[tile.scene][touching[:, 0] & touching[:, 1]]

    def _sample(self, tile: sampling.Tile) -> dict[str, Any]:
        scene, objects = self.scenes[tile.scene], self._objects_on(tile)
        objects = replace(objects, difficult=objects.difficult & self.ignore_difficult)
        return dict(
            scene=tile.scene,
            img_id=scene.name,
            img_path=str(scene.image),
            window=tile.window,
            zoom=tile.zoom,
            class_counts=self.class_counts,
            **self._images[tile.scene],
            **annotations(objects, self.upright),
        )

    def get_cat_ids(self, idx: int) -> list[int]:
        """The classes in a sample, for class-balanced resampling."""
        return np.unique(self._tiles[super().get_data_info(idx)["tile"]].labels).tolist()


def configured_classes(classes: Sequence[str] | None, metainfo: dict[str, Any] | None) -> list[str]:
    names = classes or (metainfo or {}).get("classes") or []
    return [names] if isinstance(names, str) else list(names)


def annotations(objects: Objects, upright: bool) -> dict[str, Any]:
    """A sample's entries for its objects, of which the difficult ones are ignored."""
    return dict(
        gt_bboxes=QuadriBoxes(torch.from_numpy(objects.quads).float()),
        gt_bboxes_labels=objects.labels.copy(),
        gt_ignore_flags=objects.difficult.copy(),
        instances=Instances(objects, upright),
    )


class Instances:
    """The dict for each object that stock transforms expect, made only if one of them asks."""

    def __init__(self, objects: Objects, upright: bool) -> None:
        self.objects, self.upright = objects, upright

    def __len__(self) -> int:
        return len(self.objects)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        objects = self.objects
        columns = (
            objects.bounds if self.upright else objects.quads,
            objects.labels,
            objects.difficult,
        )
        for box, label, ignored in zip(*(column.tolist() for column in columns), strict=True):
            yield dict(bbox=box, bbox_label=label, ignore_flag=int(ignored))
