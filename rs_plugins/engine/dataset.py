"""A folder in DOTA's layout, as an MMEngine dataset."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmengine.dataset.base_dataset import force_full_init
from mmengine.logging import print_log
from mmrotate.structures import QuadriBoxes

from rs_plugins.formats.images import read_image
from rs_plugins.formats.layout import Scene, classes_of, read_split
from rs_plugins.formats.objects import Objects
from rs_plugins.ops import box_iou_quadri
from rs_plugins.scenes.tiling import tile_windows


class SceneDataset(BaseDataset):
    """Reads ``images/`` and ``labelTxt/`` as DOTA publishes them.

    Every label and every image is read once when the dataset is built, so a bad file stops a run
    before it starts. A sample holds ``gt_bboxes`` (quadrilaterals), ``gt_bboxes_labels`` and
    ``gt_ignore_flags``, and also what MMDetection's ``LoadAnnotations`` reads.

    Args:
        data_root: The folder of one split.
        classes: The class names, in the model's order. By default those of ``metainfo``, or else
            the names in the labels, sorted. A label of any other class is an error.
        tile_size: Makes each tile of a larger scene a sample of its own, for ``RandomView``.
        tile_overlap: Pixels that neighbouring tiles share.
        max_repeats: A tile is a sample once for every two of its objects, up to this many times.
            Crowded tiles hold most of the hard objects, and a small view shows only part of one.
        ignore_difficult: Teach difficult objects neither as objects nor as background.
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
        **kwargs: Any,
    ) -> None:
        self.scenes = read_split(Path(data_root))
        self.tile_size, self.tile_overlap, self.ignore_difficult = (
            tile_size,
            tile_overlap,
            ignore_difficult,
        )
        self.max_repeats = max_repeats
        names = classes or (metainfo or {}).get("classes") or classes_of(self.scenes)
        self.classes = (names,) if isinstance(names, str) else tuple(names)
        self.objects = [scene.objects(self.classes) for scene in self.scenes]
        super().__init__(
            data_root=str(data_root),
            metainfo={**(metainfo or {}), "classes": self.classes},
            **kwargs,
        )

    def load_data_list(self) -> list[dict[str, Any]]:
        if unlabelled := [scene.image for scene in self.scenes if scene.label_path is None]:
            message = (
                f"{len(unlabelled)} images have no label file and count as empty, such as "
                f"{unlabelled[0]}."
            )
            print_log(message, "current", logging.WARNING)
        if flat := [scene.label_path for scene in self.scenes if _has_flat_object(scene)]:
            message = (
                f"{len(flat)} label files, such as {flat[0]}, hold an object with no area, "
                "which no detection can match."
            )
            print_log(message, "current", logging.WARNING)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            shapes = list(pool.map(_decoded_shape, self.scenes))
        return [
            dict(scene=index, height=height, width=width, window=tuple(window))
            for index, (height, width) in enumerate(shapes)
            for window in self._windows(width, height)
            for _ in range(
                min(self.max_repeats, max(1, (len(self._labels_in(index, window)) + 1) // 2))
            )
        ]

    def _windows(self, width: int, height: int) -> list[list[int]]:
        if self.tile_size is None or self.test_mode:
            return [[0, 0, width, height]]
        return tile_windows(width, height, self.tile_size, self.tile_overlap).tolist()

    @force_full_init
    def get_data_info(self, idx: int) -> dict[str, Any]:
        info = super().get_data_info(idx)
        scene, objects = self.scenes[info["scene"]], self.objects[info["scene"]]
        ignored = objects.difficult & self.ignore_difficult
        return info | dict(
            img_id=scene.name,
            img_path=str(scene.image),
            gt_bboxes=QuadriBoxes(torch.from_numpy(objects.quads).float()),
            gt_bboxes_labels=objects.labels.copy(),
            gt_ignore_flags=ignored,
            instances=_Instances(objects, ignored),
        )

    def get_cat_ids(self, idx: int) -> list[int]:
        """The classes in a sample, for class-balanced resampling."""
        info = super().get_data_info(idx)
        return np.unique(self._labels_in(info["scene"], info["window"])).tolist()

    def _labels_in(self, scene: int, window: Sequence[int]) -> np.ndarray:
        objects = self.objects[scene]
        centres = objects.points.mean(axis=1)
        return objects.labels[((centres >= window[:2]) & (centres <= window[2:])).all(axis=1)]


def _has_flat_object(scene: Scene) -> bool:
    quads = torch.from_numpy(scene.labels.objects.quads)
    return not box_iou_quadri(quads, quads, aligned=True).all()


def _decoded_shape(scene: Scene) -> tuple[int, ...]:
    return read_image(scene.image).shape[:2]


class _Instances:
    """The dict for each object that stock transforms expect, made only if one of them asks."""

    def __init__(self, objects: Objects, ignored: np.ndarray) -> None:
        self.columns = objects.quads, objects.labels, ignored

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for quad, label, ignored in zip(*(column.tolist() for column in self.columns), strict=True):
            yield dict(bbox=quad, bbox_label=label, ignore_flag=int(ignored))
