"""Training ORSIm: rounds of boosting, with hard negative mining between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch

from rs_plugins.errors import InputError
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.imagery.scene import resized
from rs_plugins.models.orsim.boosting import boost
from rs_plugins.models.orsim.channels import CELL
from rs_plugins.models.orsim.detector import FIRST_STEP, LAST_STEP, ORSIm, two_step_nms
from rs_plugins.models.orsim.pyramid import STEPS, PyramidLevel, calibrate
from rs_plugins.ops import box_iou_quadri
from rs_plugins.progress import progress, say, tracked

MIN_EXAMPLES = 10
# A window that overlaps an object by more than this is not used as a negative.
_NEGATIVE_IOU = 0.25
_CALIBRATION_TILES, _CALIBRATION_SIDE = 8, 384


class BoostingTile(NamedTuple):
    read: Callable[[], np.ndarray]
    objects: Objects
    """In the tile's pixels. Difficult objects are neither positives nor negatives."""


@dataclass(frozen=True)
class BoostingOptions:
    rounds: Sequence[int] = (32, 128, 512)
    """The number of trees in each mining round. A last round fits the model's full number."""
    views: int = 4000
    """The total number of rotated and mirrored positive windows for each class."""
    any_angle: bool = True
    """If false, examples are only mirrored and rotated by multiples of 90 degrees."""
    max_examples: int | None = None
    tiles_a_round: int = 100
    negatives_a_round: int = 5000
    max_negatives: int = 12000


def check_examples(objects: Objects, classes: Sequence[str]) -> None:
    usable = objects.labels[~objects.difficult & (objects.areas > 0)]
    for name, count in zip(classes, np.bincount(usable, minlength=len(classes)), strict=True):
        if count < MIN_EXAMPLES:
            raise InputError(
                f"The class {name!r} has {count} examples to train on, and ORSIm needs "
                f"{MIN_EXAMPLES}. Label more, or choose classes with --cfg-options classes=A,B."
            )


def fit_calibration(model: ORSIm, tiles: Sequence[BoostingTile], rng: np.random.Generator) -> None:
    """Calibrate the channels on crops round objects, where they vary more than on background."""

    def crops() -> Iterator[np.ndarray]:
        busy = [tile for tile in tiles if len(tile.objects)]
        for index in rng.permutation(len(busy))[:_CALIBRATION_TILES]:
            image, centre = busy[index].read(), busy[index].objects.centres[0]
            limit = np.maximum(0, np.subtract(image.shape[1::-1], _CALIBRATION_SIDE))
            left, top = (centre - _CALIBRATION_SIDE / 2).clip(0, limit).astype(int)
            yield image[top : top + _CALIBRATION_SIDE, left : left + _CALIBRATION_SIDE]

    for name, values in calibrate(model.channels, crops())._asdict().items():
        getattr(model, name).copy_(torch.from_numpy(values))


class ClassTrainer:
    def __init__(
        self,
        model: ORSIm,
        label: int,
        tiles: Sequence[BoostingTile],
        options: BoostingOptions,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.label, self.options, self.rng = model, label, options, rng
        self.tiles = [
            tile._replace(objects=tile.objects[tile.objects.labels == label]) for tile in tiles
        ]
        examples = [
            (index, corners)
            for index, tile in enumerate(self.tiles)
            for corners in tile.objects.points[~tile.objects.difficult & (tile.objects.areas > 0)]
        ]
        chosen = np.sort(rng.permutation(len(examples))[: options.max_examples])
        self.examples = [examples[row] for row in chosen]

    def fit(self, name: str) -> None:
        model, options = self.model, self.options
        self._fit_scales()
        counts = [*options.rounds, model.leaves.shape[1]]
        examples = tracked(self._positives(), name, len(self.examples), "examples")
        positives = np.concatenate(list(examples))
        negatives = positives[:0]
        for number, count in enumerate(counts, start=1):
            title = f"{name}: round {number} of {len(counts)}"
            order = self._mining_order()
            mined = [
                self._negatives(self.tiles[index], len(order), number > 1)
                for index in tracked(order, title, len(order), "tiles")
            ]
            room = max(0, options.max_negatives - sum(map(len, mined)))
            earlier = negatives[self.rng.permutation(len(negatives))[:room]]
            negatives = np.concatenate([*mined, earlier])
            if not len(negatives):
                raise InputError(
                    f"The images hold no background to tell {name!r} from. Add larger ones."
                )
            with progress(title, count, "trees") as advance:
                trees = boost(positives, negatives, count, self.rng, advance)
            for field, values in trees._asdict().items():
                stored = getattr(model, field)[self.label].zero_()
                stored[: len(values)] = values[: len(stored)]
            say(
                f"{title}: {count} trees on {len(positives)} positive and "
                f"{len(negatives)} negative windows, {sum(map(len, mined))} of them new.",
            )

    def _fit_scales(self) -> None:
        """Choose the pyramid levels to scan: those of the examples' sizes, with a margin."""
        sides = np.ptp(np.array([corners for _, corners in self.examples]), axis=1)
        steps = STEPS * np.log2(np.sqrt(sides.prod(axis=1)) / self.model.object_size)
        first, last = np.percentile(steps, [1, 99]) + np.array([-1, 1])
        limits = torch.tensor([math.floor(first), math.ceil(last)])
        self.model.steps[self.label] = limits.clamp(FIRST_STEP, LAST_STEP)
        # Examples are rotated by multiples of 90 degrees, so the typical box is square.
        self.model.box_sides[self.label] = self.model.object_size

    def _positives(self) -> Iterator[np.ndarray]:
        """Each example's windows. As the channels are invariant, ``rot90`` of them is exact."""
        repeats = max(2, round(self.options.views / 4 / len(self.examples)))
        loaded, image = None, np.empty(0)
        for index, corners in self.examples:
            if index != loaded:
                loaded, image = index, self.tiles[index].read()
            windows = np.array([self._positive(image, corners, each) for each in range(repeats)])
            turned = [np.rot90(windows, turns, (1, 2)) for turns in range(4)]
            yield np.concatenate(turned).reshape(4 * repeats, -1)

    def _positive(self, image: np.ndarray, corners: np.ndarray, repeat: int) -> np.ndarray:
        """One window, resampled like a pyramid level so that it has the negatives' artefacts."""
        model, context = self.model, self.model.channels.reach // CELL + 1
        cells = model.window // CELL + 2 * context
        offset = self.rng.integers(1 - STEPS // 2, STEPS // 2 + 1) * model.fast_pyramid
        computed = round(cells * 2 ** (offset / STEPS))
        angle = self.rng.uniform(0, math.pi / 2) if self.options.any_angle and repeat else 0.0
        size = model.object_size * computed / cells
        crop = self._window_on(image, corners, angle, bool(repeat % 2), computed * CELL, size)
        values = model.calibration.quantise(model.channels(crop))
        window = model.calibration.resampled(values, [cells, cells], cells / computed)
        return window[context:-context, context:-context]

    def _window_on(
        self,
        image: np.ndarray,
        corners: np.ndarray,
        angle: float,
        mirrored: bool,
        side: int,
        size: float,
    ) -> np.ndarray:
        """Crop the object at ``size``, jittered by up to half a step of the scan and pyramid."""
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[cos, -sin], [sin, cos]]) * (-1 if mirrored else 1, 1)
        turned = corners @ turn.T
        scale_jitter = 2 ** (self.rng.uniform(-0.5, 0.5) / STEPS)
        zoom = size / np.sqrt(np.ptp(turned, axis=0).prod()) * scale_jitter
        centre = (turned.min(axis=0) + turned.max(axis=0)) / 2
        shift = side / 2 - zoom * centre + self.rng.uniform(-0.4, 0.4, 2) * CELL
        linear = zoom * turn
        if zoom < 0.5:
            # Warping alone would alias.
            small = np.maximum(1, np.rint(np.multiply(image.shape[1::-1], zoom))).astype(int)
            linear, image = linear * (image.shape[1::-1] / small), resized(image, small.tolist())
        warp = np.column_stack([linear, shift + linear @ (0.5, 0.5) - 0.5])
        return cv2.warpAffine(image, warp, (side, side), borderMode=cv2.BORDER_REPLICATE)

    def _mining_order(self) -> list[int]:
        """The tiles to mine. A third hold this class, since the hardest negatives are near it."""
        order = self.rng.permutation(len(self.tiles)).tolist()
        own = [index for index in order if len(self.tiles[index].objects)]
        count = self.options.tiles_a_round
        return list(dict.fromkeys(own[: count // 3] + order))[:count]

    def _negatives(self, tile: BoostingTile, tile_count: int, hard: bool) -> np.ndarray:
        """A tile's highest-scoring background windows if ``hard``, and otherwise random ones."""
        model, side = self.model, self.model.window // CELL
        # Many tiles have few hard windows, so the others may give more than their share.
        wanted = math.ceil(self.options.negatives_a_round / tile_count) * (2 if hard else 1)
        pyramid = list(model.pyramid(tile.read(), [self.label]))
        # A row holds a box, its score, its window's row and column, and its level's index.
        tables: list[np.ndarray] = [np.empty((0, 8))]
        for place, level in enumerate(pyramid):
            cells, sums = (
                model.scan(level, self.label) if hard else self._random_cells(level, wanted)
            )
            best = np.argsort(-sums)[: 50 * wanted]
            boxes = model.boxes_at(level, cells[best], self.label)
            places = np.full(len(best), place)
            tables.append(np.column_stack([boxes, sums[best], cells[best], places]))
        table = np.concatenate(tables)
        if len(tile.objects):
            quads = torch.from_numpy(upright_quads(table[:, :4]))
            iou = box_iou_quadri(quads, torch.from_numpy(tile.objects.upright().quads))
            table = table[iou.amax(dim=1).numpy() < _NEGATIVE_IOU]
        table = table[np.argsort(-table[:, 4])[: 20 * wanted]]
        kept = two_step_nms(table[:, :4], table[:, 4].copy(), 0.5, 1.0)[:wanted]
        windows = [
            pyramid[place].cells[row : row + side, column : column + side]
            for row, column, place in table[kept, 5:].astype(int)
        ]
        return np.array(windows, np.uint8).reshape(len(windows), side * side * model.channels.count)

    def _random_cells(self, level: PyramidLevel, count: int) -> tuple[np.ndarray, np.ndarray]:
        room = np.array(level.cells.shape[:2]) - self.model.window // CELL + 1
        count *= bool(room.min() > 0)
        return self.rng.integers(0, room.clip(min=1), (count, 2)), self.rng.random(count)
