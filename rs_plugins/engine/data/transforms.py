"""Pipeline transforms: loading a tile, cropping an augmented view of it, and ignoring objects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmrotate.structures import QuadriBoxes

from rs_plugins.engine.data.dataset import annotations
from rs_plugins.engine.data.images import TrainingImage
from rs_plugins.engine.torch_runner import as_input
from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import matching_name
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import Divisor, overlaps
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.imagery.bands import Bands
from rs_plugins.imagery.scene import warped
from rs_plugins.models.common.boxes import as_quads
from rs_plugins.tiling.sampling import inside

# ImageNet's mean colour, in BGR. It normalises to the zeros that pad an image at test time.
PADDING = (104, 116, 124)
# An object with less of its area in the view is ignored, as DOTA's splitters do.
MIN_VISIBLE = 0.7


class LoadScene(BaseTransform):
    """Loads any image that ``predict`` can, on the 8-bit scale. Three channels are BGR.

    For a sample of a ``SceneDataset`` it loads only the tile. An object that the tile's edge cuts
    to 70% of its area or less is marked as ignored.

    Args:
        enlarge: If false, a zoom above 1 is left to ``RandomView``, which resamples anyway.
    """

    def __init__(self, enlarge: bool = True) -> None:
        self.enlarge = enlarge

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        window, zoom = results.pop("window", None), results.pop("zoom", 1.0)
        if not self.enlarge and np.min(zoom) > 1:
            results["enlargement"], zoom = np.min(zoom), np.divide(zoom, np.min(zoom))
        source = results.pop("image", None)
        source = source or TrainingImage.of(Path(results["img_path"]), Bands(), None, None, False)
        tile = source.read(window, zoom)
        height, width = shape = tile.shape[:2]
        if window:
            objects, upright = results["instances"].objects, results["instances"].upright
            in_tile = _share_inside(objects.quads, window)
            in_scene = _share_inside(objects.quads, (0, 0, results["width"], results["height"]))
            is_cut = in_tile <= MIN_VISIBLE * in_scene
            objects = replace(objects, difficult=objects.difficult | is_cut)
            factors = np.divide((width, height), np.subtract(window[2:], window[:2]))
            objects = objects[(in_tile > 0) | inside(objects.centres, window)]
            objects = objects.shifted(-window[0], -window[1]).scaled(factors)
            results |= annotations(objects, upright)
        # MMDetection 3.0 packs these whether or not a step has resized or flipped.
        unchanged = dict(scale_factor=(1.0, 1.0), flip=False, flip_direction=None)
        size = dict(img_shape=shape, ori_shape=shape, height=height, width=width)
        return results | unchanged | size | dict(img=as_input(tile))


def _share_inside(quads: np.ndarray, window: Sequence[float]) -> np.ndarray:
    return overlaps(quads, upright_quads(window).repeat(len(quads), axis=0), Divisor.FIRST)


class RandomView(BaseTransform):
    """A random square crop, or *view*, that is rotated, flipped and zoomed in one affine warp.

    Boxes become quadrilaterals. An object with under 70% of its area in the view is marked as
    ignored.

    Args:
        size: The view's side in pixels.
        zoom: The range of magnifications, drawn evenly on a log scale.
        zoom_prob: The chance of zooming at all. Zooming smooths noise, which prediction does not.
        flip_prob: The chance of a mirror image.
        quarter_turns: Rotate by a random multiple of 90 degrees.
        any_angle_prob: The chance of rotating by any angle instead.
        object_prob: The chance of placing the view on an object instead of anywhere.
        gain: The range of factors on brightness.
        tilt: A fixed angle in degrees, which replaces the random one with the chance ``tilt_prob``.
        upright: Give the horizontal box round each object, clipped to the view.
        point_side: Give an axis-aligned square of this side round each object's centre.
        rarity: Favours rare classes when the view is placed on an object. An object's weight is
            ``count ** -rarity``, where ``count`` is the number of objects of its class.
    """

    def __init__(
        self,
        size: int,
        zoom: Sequence[float] = (1.0, 1.0),
        zoom_prob: float = 1.0,
        flip_prob: float = 0.5,
        any_angle_prob: float = 0.0,
        object_prob: float = 0.0,
        gain: Sequence[float] = (1.0, 1.0),
        tilt: float = 0.0,
        tilt_prob: float = 0.0,
        upright: bool = False,
        point_side: float | None = None,
        rarity: float = 0.0,
        quarter_turns: bool = True,
    ) -> None:
        if size < 1 or min(*zoom, *gain) <= 0:
            raise InputError("RandomView needs a positive size, zoom and gain.")
        self.size, self.zoom, self.zoom_prob, self.gain = size, zoom, zoom_prob, gain
        self.tilt, self.tilt_prob, self.upright = tilt, tilt_prob, upright
        self.flip_prob, self.any_angle_prob = flip_prob, any_angle_prob
        self.quarter_turns = quarter_turns
        self.object_prob, self.point_side, self.rarity = object_prob, point_side, rarity

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        height, width = results["img"].shape[:2]
        window = results.pop("window", None)
        if window is None or (height, width) != (results["height"], results["width"]):
            window = (0, 0, width, height)
        points = as_quads(results["gt_bboxes"]).double().numpy().reshape(-1, 4, 2)
        ignored = results["gt_ignore_flags"].astype(bool)

        zoom = _log_uniform(self.zoom) if np.random.rand() < self.zoom_prob else 1.0
        zoom *= results.pop("enlargement", 1.0)
        linear = zoom * self._turn()
        eligible = ignored if ignored.all() else ~ignored
        weights = np.ones(eligible.sum())
        if self.rarity:
            counts = np.array(list(results["class_counts"].values()), float)
            weights = counts[results["gt_bboxes_labels"][eligible]] ** -self.rarity
        targets = points[eligible].mean(axis=1)
        centre = self._centre(np.array(window, float), self.size / zoom / 2, targets, weights)
        # A whole-pixel shift lets quarter turns at zoom 1 copy pixels without blurring them.
        shift = np.rint(self.size / 2 - linear @ centre)

        warp, padding = np.column_stack([linear, shift]), _padding_for(results["img"])
        image = warped(results["img"], warp, (self.size,) * 2, padding)
        gain = _log_uniform(self.gain)
        points = points @ linear.T + shift
        if self.point_side:
            points = Objects.of(points).as_squares(self.point_side).points
        quads = torch.from_numpy(points).flatten(1)
        visible = _share_inside(quads.numpy(), (0, 0, self.size, self.size))
        # An object with no area stays, as ignored, because a counting model still counts it.
        centres = quads.view(-1, 4, 2).mean(dim=1).numpy()
        seen = (visible > 0) | inside(centres, (0, 0, self.size, self.size))
        cut_off = visible < (0.25 if self.point_side else MIN_VISIBLE)
        boxes = QuadriBoxes(quads[torch.from_numpy(seen)].float())
        if self.upright:
            boxes = boxes.convert_to("hbox")
            boxes.clip_((self.size, self.size))
        return results | dict(
            img=cv2.convertScaleAbs(image, alpha=gain) if image.dtype == np.uint8 else image * gain,
            img_shape=(self.size, self.size),
            gt_bboxes=boxes,
            gt_bboxes_labels=results["gt_bboxes_labels"][seen],
            gt_ignore_flags=(ignored | cut_off)[seen],
        )

    def _turn(self) -> np.ndarray:
        quarters = np.random.uniform(0, 4)
        is_free = np.random.rand() < self.any_angle_prob
        angle = math.pi / 2 * (quarters if is_free else int(quarters) * self.quarter_turns)
        if self.tilt_prob and np.random.rand() < self.tilt_prob:
            angle = math.radians(self.tilt)
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[cos, -sin], [sin, cos]]).round(12)
        return turn * (-1, 1) if np.random.rand() < self.flip_prob else turn

    def _centre(
        self, window: np.ndarray, reach: float, objects: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        # The view stays in the window, or, if it is the larger, the window stays in the view.
        low, high = np.sort([window[:2] + reach, window[2:] - reach], axis=0)
        weights = weights * inside(objects, window.tolist())
        if weights.any() and np.random.rand() < self.object_prob:
            chosen = objects[np.random.choice(len(objects), p=weights / weights.sum())]
            return (chosen + np.random.uniform(-0.6, 0.6, 2) * reach).clip(low, high)
        return np.random.uniform(low, high, 2)


class HideIgnored(BaseTransform):
    """Paints over ignored objects, for a model whose assigner would use them as negatives."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        ignored = np.asarray(results.get("gt_ignore_flags", ()), bool)
        if not ignored.any():
            return results
        corners = as_quads(results["gt_bboxes"]).view(-1, 4, 2).numpy()
        corners = np.rint(corners - 0.5).astype(np.int32)
        image, hidden = results["img"].copy(), np.zeros(results["img"].shape[:2], np.uint8)
        # The other objects are drawn last, so that their pixels are never hidden.
        for value, outlines in ((1, corners[ignored]), (0, corners[~ignored])):
            for outline in outlines:
                cv2.fillPoly(hidden, [outline], (value,))
        image[hidden > 0] = _padding_for(image)
        return results | dict(img=image)


def _padding_for(image: np.ndarray) -> Any:
    return PADDING if image.shape[2] == 3 else round(sum(PADDING) / 3)


def _log_uniform(bounds: Sequence[float]) -> float:
    return math.exp(np.random.uniform(math.log(bounds[0]), math.log(bounds[1])))


class RandomUndersample(BaseTransform):
    """Marks objects as ignored at random, so that frequent classes weigh less.

    A stock ``MaxIoUAssigner`` would use them as negatives. ``rs-plugins train`` replaces it. Under
    other tools, use ``SparseMaxIoUAssigner`` with ``spare_ignored=True``.

    Args:
        drop_prob: The chance of ignoring an object: a list with one for each class, or a dict by
            label. With a ``SceneDataset``, the dict's keys may also be class names.
        max_share: Used without ``drop_prob``. A class with more than this share of a
            ``SceneDataset``'s objects is kept with probability ``sqrt(max_share / share)``.
    """

    def __init__(
        self,
        drop_prob: Sequence[float] | Mapping[str | int, float] | None = None,
        max_share: float = 0.05,
    ) -> None:
        self.drop_prob: Mapping[Any, float] | None = (
            dict(enumerate(drop_prob)) if isinstance(drop_prob, Sequence) else drop_prob
        )
        chances = (self.drop_prob or {}).values()
        if not (all(0 <= each <= 1 for each in chances) and 0 < max_share <= 1):
            raise InputError("RandomUndersample's drop_prob and max_share must be between 0 and 1.")
        self.max_share = max_share

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if "gt_bboxes_labels" not in results:
            raise InputError("RandomUndersample must come after the labels are loaded.")
        labels = results["gt_bboxes_labels"]
        chances = np.zeros(len(labels))
        for label, chance in self._by_label(results.get("class_counts", {})).items():
            chances[labels == label] = chance
        dropped = np.random.rand(len(labels)) < chances
        ignored = np.asarray(results.get("gt_ignore_flags", 0), bool)
        return results | dict(gt_ignore_flags=dropped | ignored)

    def _by_label(self, counts: Mapping[str, int]) -> dict[int, float]:
        if self.drop_prob is None:
            if not counts:
                raise InputError("Without a SceneDataset, RandomUndersample needs drop_prob.")
            shares = np.array(list(counts.values())) / max(1, sum(counts.values()))
            return dict(enumerate(1 - np.sqrt(self.max_share / shares.clip(min=self.max_share))))
        names, chances = list(counts), {}
        for key, chance in self.drop_prob.items():
            if isinstance(key, str) and matching_name(names, key) not in names:
                raise InputError(
                    f"RandomUndersample names the class {key!r}, which is not among {names}."
                )
            label = names.index(matching_name(names, key)) if isinstance(key, str) else key
            chances[label] = chance
        return chances
