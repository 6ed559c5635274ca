"""A folder of whole scenes and their labels, in any format that we read, as an MMEngine dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmengine.dataset.base_dataset import force_full_init
from mmrotate.structures import QuadriBoxes

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.datasets.inspection import inspect_images, thread_map
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import scenes_of
from rs_plugins.engine.configs import as_names
from rs_plugins.engine.data.images import ImageCache, TrainingImage
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import LabelledImage, classes_of
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery import tile_cache
from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.tiling import sampling
from rs_plugins.tiling.plan import tile_windows
from rs_plugins.tiling.preprocessing import Preprocessing, Tiling
from rs_plugins.tiling.regions import Region

# The size of the cache of small images, in each data-loading process.
CACHE_BYTES = 1 << 30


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
        bands: The bands to read, by name or by number from 1.
        tile_size: Makes each tile of a larger scene a sample, at a fresh position each time.
            ``LoadScene`` then reads only that tile.
        tile_overlap: Pixels that neighbouring tiles share.
        whole_size: Scenes up to this size are not tiled.
        scales: Every scene is tiled at each of these magnifications.
        max_repeats: A tile is repeated once for every two of its objects, up to this many times.
            Crowded tiles hold most of the hard objects, and a small crop shows only part of one.
        times: Multiplies the length of an epoch. It need not be a whole number.
        balance: The threshold of repeat factor sampling (Gupta et al. 2019). If a class is in a
            smaller share of the samples, its tiles are repeated ``sqrt(balance / share)`` times.
        background: The share of samples that are empty tiles, drawn at random. By default each
            empty tile is one sample.
        ignore_difficult: Mark difficult objects as ignored: neither positives nor background.
        upright: Give ``LoadAnnotations`` horizontal boxes.
        point_side: Make each object a square of this side round its centre.
        preprocessing: The model's ``Preprocessing``, which gives the bands and their scaling.
        source: The ``Dataset`` at ``data_root``, if the caller has read it already.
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
        bands: Choice | None = None,
        whole_size: int | None = None,
        scales: Sequence[float] = (1.0,),
        balance: float = 0.0,
        background: float | None = None,
        upright: bool = False,
        point_side: float | None = None,
        preprocessing: Mapping[str, Any] | None = None,
        source: Dataset | None = None,
        times: float = 1,
        **kwargs: Any,
    ) -> None:
        are_shares = 0 <= (background or 0) < 1 and 0 <= balance <= 1
        if not (scales and min(*scales, times) > 0 and are_shares):
            raise InputError(
                "SceneDataset needs positive scales and times, and shares from 0 to 1."
            )
        findings = Findings()
        self.source = source or read_dataset(Path(data_root), findings)
        scenes = scenes_of(self.source, split, kwargs.get("test_mode", False))
        self.scenes = [scene.only(only) if only else scene for scene in scenes]
        self.infos = self.source.infos or inspect_images(self.scenes, findings)
        findings.log()
        self.tiling = tile_size and Tiling(tile_size, tile_overlap, whole_size or 0).checked()
        self.preprocessing = Preprocessing(**(preprocessing or {}))
        self.max_repeats, self.balance, self.background = max_repeats, balance, background
        self.bands, self.scales, self.times = bands, scales, times
        self.ignore_difficult, self.upright = ignore_difficult, upright
        named = as_names(classes or only or (metainfo or {}).get("classes"))
        self.classes = tuple(named or classes_of(self.source.scenes))
        self.objects = [scene.objects(self.classes) for scene in self.scenes]
        if point_side:
            self.objects = [each.as_squares(point_side) for each in self.objects]
        counts = np.bincount(Objects.joined(self.objects).labels, minlength=len(self.classes))
        self.class_counts = dict(zip(self.classes, counts.tolist(), strict=True))
        metainfo = {**(metainfo or {}), "classes": self.classes}
        super().__init__(data_root=str(data_root), metainfo=metainfo, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        cache = ImageCache(CACHE_BYTES)
        self._images = [replace(each, cache=cache) for each in thread_map(self._image, self.scenes)]
        large = [image for image in self._images if image.uses_disk_cache]
        copies = thread_map(lambda image: tile_cache.copy_of(image.location, image.reading), large)
        tile_cache.forget_unused(copies)
        self._bounds = [objects.bounds for objects in self.objects]
        tiles = []
        for index, (scene, image) in enumerate(zip(self.scenes, self._images, strict=True)):
            # These factors make the pixels square on the ground.
            squaring = getattr(self.infos[scene.image].place, "squaring", (1, 1))
            for scale in (1.0,) if self.test_mode else self.scales:
                zoom, windows = np.multiply(squaring, scale), np.array([[0, 0, *image.size]])
                if self.tiling and not self.test_mode:
                    windows = tile_windows(image.size, self.tiling, zoom)
                if image.part is not None and not self.test_mode:
                    windows = windows[Region(np.array([image.part])).touches(windows)]
                tiles += sampling.tiles_of(
                    index, self.objects[index], windows, tuple(zoom.tolist())
                )
        self._tiles = tiles
        self._empty_tiles = np.flatnonzero([not len(tile.labels) for tile in tiles])
        settings = self.max_repeats, self.balance, self.background, self.times
        settings = (1, 0, None, 1) if self.test_mode else settings
        samples = np.repeat(np.arange(len(tiles)), sampling.repeats(tiles, *settings))
        return [dict(tile=tile, scene=tiles[tile].scene) for tile in samples.tolist()]

    def _image(self, scene: LabelledImage) -> TrainingImage:
        bands = Bands(self.bands) if self.bands else self.preprocessing.band_choice  # type: ignore[arg-type]
        tiled = bool(self.tiling) and not self.test_mode
        image = TrainingImage.of(
            scene.image_path, bands, self.bands, self.preprocessing.levels, tiled
        )
        return replace(image, part=scene.labels.labelled_part(*image.size))

    @force_full_init
    def sampled_scenes(self) -> list[LabelledImage]:
        """The scenes that have samples. MMEngine's ``indices`` option may leave some out."""
        infos = (BaseDataset.get_data_info(self, index) for index in range(len(self)))
        return [self.scenes[index] for index in sorted({info["scene"] for info in infos})]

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
            size = self._images[tile.scene].size
            window = sampling.moved_window(tile.window, size, self._objects_on(tile))
            tile = tile._replace(window=tuple(window))
        return self.pipeline(info | self._sample(tile))

    def _objects_on(self, tile: sampling.TrainingTile) -> Objects:
        bounds = self._bounds[tile.scene]
        touching = (bounds[:, 2:] >= tile.window[:2]) & (bounds[:, :2] <= tile.window[2:])
        return self.objects[tile.scene][touching[:, 0] & touching[:, 1]]

    def _sample(self, tile: sampling.TrainingTile) -> dict[str, Any]:
        scene, objects = self.scenes[tile.scene], self._objects_on(tile)
        objects = replace(objects, difficult=objects.difficult & self.ignore_difficult)
        return dict(
            scene=tile.scene,
            img_id=scene.name,
            img_path=str(scene.image),
            window=tile.window,
            zoom=tile.zoom,
            class_counts=self.class_counts,
            image=self._images[tile.scene],
            width=self._images[tile.scene].size[0],
            height=self._images[tile.scene].size[1],
            **annotations(objects, self.upright),
        )

    def get_cat_ids(self, idx: int) -> list[int]:
        """The classes in a sample, for class-balanced resampling."""
        return np.unique(self._tiles[super().get_data_info(idx)["tile"]].labels).tolist()


def annotations(objects: Objects, upright: bool) -> dict[str, Any]:
    """A sample's entries for its objects, of which the difficult ones are ignored."""
    return dict(
        gt_bboxes=QuadriBoxes(torch.from_numpy(objects.quads).float()),
        gt_bboxes_labels=objects.labels.copy(),
        gt_ignore_flags=objects.difficult.copy(),
        instances=LazyInstances(objects, upright),
    )


class LazyInstances:
    """MMDetection's ``instances``, a dict for each object. They are built only if iterated."""

    def __init__(self, objects: Objects, upright: bool) -> None:
        self.objects, self.upright = objects, upright

    def __len__(self) -> int:
        return len(self.objects)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        boxes = self.objects.bounds if self.upright else self.objects.quads
        columns = boxes, self.objects.labels, self.objects.difficult
        for box, label, ignored in zip(*(column.tolist() for column in columns), strict=True):
            yield dict(bbox=box, bbox_label=label, ignore_flag=int(ignored))
