"""Pictures of labels, detections and densities."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import classes_of
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.drawing import draw_objects, write_png
from rs_plugins.imagery.legend import LegendEntry, with_legend
from rs_plugins.imagery.raster import Window
from rs_plugins.imagery.scene import Pixels, Scene, inside_shape, open_scene, resized, zoomed_size
from rs_plugins.inference.detected import PREVIEW_SIDE, Detected

SAMPLE_PICTURES = 12


def draw_samples(dataset: Dataset, folder: Path) -> None:
    """Draw the labels of a few images, chosen to show as many classes as possible."""
    classes = classes_of(scenes := dataset.scenes)
    candidates = list(
        {scene.name: scene for scene in scenes if scene.image and scene.labels.classes}.values()
    )
    if not candidates:
        raise InputError("There is nothing to draw: no image was found beside its labels.")
    unseen = {name for scene in candidates for name in scene.labels.classes}
    candidates = [
        candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))
    ]
    for _ in range(min(SAMPLE_PICTURES, len(candidates))):
        scene = candidates.pop(
            int(np.argmax([len(unseen.intersection(each.labels.classes)) for each in candidates]))
        )
        unseen -= set(scene.labels.classes)
        with open_scene(scene.image_path) as pixels:
            part = scene.labels.labelled_part(pixels.width, pixels.height)
            shown = pixels if part is None else _DimmedOutside(pixels, part)
            objects, resolution = scene.objects(classes), dataset.infos[scene.image].resolution
            write_pictures(folder, scene.name, shown, objects, classes, resolution)


class _DimmedOutside(Scene):
    """A scene that is dark and hatched outside its labelled part."""

    def __init__(self, scene: Scene, part: Any) -> None:
        self.scene, self.part, self.width, self.height = scene, part, scene.width, scene.height

    def native(self, window: Window) -> Pixels:
        (values, valid), (left, top, right, bottom) = self.scene.native(window), window
        pitch = max(12, max(self.width, self.height) // 80)
        is_line = np.add.outer(np.arange(top, bottom), np.arange(left, right)) % pitch < pitch / 8
        dimmed = (0.35 * values + 90 * is_line[..., None]).astype(values.dtype)
        return Pixels(np.where(inside_shape(self.part, window)[..., None], values, dimmed), valid)


MAX_PICTURE_SIDE = 4096


CLOSE_UP_SIDE = 1536


def write_pictures(
    folder: Path,
    name: str,
    scene: Scene,
    objects: Objects,
    classes: Sequence[str],
    resolution: float | None,
    scores: bool = False,
) -> None:
    """Write ``<name>.png``, and if that is shrunk, ``close-ups/<name>.png`` of its busiest part."""
    zoom = min(1, MAX_PICTURE_SIDE / max(scene.width, scene.height))
    overview = draw_objects(
        scene.picture(zoom=zoom),
        objects.scaled(zoom),
        classes,
        scores,
        resolution and resolution / zoom,
    )
    write_png(folder / f"{name}.png", overview, is_result=True)
    if zoom < 1 and len(objects):
        size = np.array([scene.width, scene.height])
        cells, counts = np.unique(objects.centres // CLOSE_UP_SIDE, axis=0, return_counts=True)
        low = (
            np.minimum(cells[counts.argmax()] * CLOSE_UP_SIDE, size - CLOSE_UP_SIDE)
            .clip(0)
            .astype(int)
        )
        high = np.minimum(low + CLOSE_UP_SIDE, size)
        seen = objects[((objects.bounds[:, 2:] > low) & (objects.bounds[:, :2] < high)).all(axis=1)]
        close_up = draw_objects(
            scene.picture([*low.tolist(), *high.tolist()]),
            seen.shifted(*-low),
            classes,
            scores,
            resolution,
        )
        write_png(folder / "close-ups" / f"{name}.png", close_up, is_result=True)


MAX_HEAT_MAP_SIDE = 2048


class HeatMap:
    """The density of all classes together, drawn over the scene."""

    def __init__(self, scene: Scene, cell: np.ndarray, shape: Sequence[int]) -> None:
        self.scene, self.zoom = scene, min(1, MAX_HEAT_MAP_SIDE / max(scene.width, scene.height))
        # Cells too small to see are added up.
        self.block = max(1, round(4 / (cell.min() * self.zoom)))
        self.sides = cell * self.block * self.zoom
        self.sums = np.zeros([-(-cells // self.block) for cells in shape], np.float32)

    def add(self, row: int, column: int, density: np.ndarray) -> None:
        total = density.sum(axis=0)
        rows, columns = np.nonzero(total)
        np.add.at(
            self.sums,
            ((rows + row) // self.block, (columns + column) // self.block),
            total[rows, columns],
        )

    def picture(
        self, counts: np.ndarray, classes: Sequence[str], resolution: float | None
    ) -> np.ndarray:
        import cv2

        width, height = zoomed_size(self.scene.whole, self.zoom)
        smooth = cv2.GaussianBlur(self.sums, (0, 0), 0.7)
        size = np.ceil(self.sides * smooth.shape[::-1]).astype(int) + 1
        heat = resized(smooth, size.tolist())[:height, :width]
        # The floor keeps an empty scene's noise from glowing.
        heat = (heat / max(heat.max(), 0.02)) ** 0.7
        colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
        opacity = (3 * heat).clip(max=0.85)[..., None]
        image = (
            0.8 * self.scene.picture(zoom=self.zoom) * (1 - opacity) + colours * opacity
        ).astype(np.uint8)
        pairs = zip(classes, np.rint(counts).astype(int).tolist(), strict=True)
        legend = [LegendEntry(name, count, None) for name, count in pairs if count]
        return with_legend(image, legend, resolution and resolution / self.zoom)


def contact_sheet(scenes: Sequence[Detected]) -> np.ndarray:
    """The first few scenes side by side, with their detections."""
    across = min(len(scenes), 3)
    drawn = [each.picture(PREVIEW_SIDE // across) for each in scenes[: 2 * across]]
    height, width = np.max([each.shape[:2] for each in drawn], axis=0) + 4 * (across > 1)
    sheet = np.full((height * -(-len(drawn) // across), width * across, 3), 255, np.uint8)
    for place, each in enumerate(drawn):
        top, left = place // across * height, place % across * width
        sheet[top : top + each.shape[0], left : left + each.shape[1]] = each
    return sheet
