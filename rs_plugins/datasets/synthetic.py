"""Generated coastal scenes with ships, trucks and planes, for the demo and the tests."""

import math
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import UNIT_CORNERS
from rs_plugins.imagery.drawing import write_png

Outline = list[tuple[float, float]]

_CORNERS: Outline = list(UNIT_CORNERS)
_HULL: Outline = [
    (-0.5, -0.4), (-0.3, -0.5), (0.25, -0.5), (0.5, 0), (0.25, 0.5), (-0.3, 0.5), (-0.5, 0.4),
]  # fmt: skip
_HALF_PLANE: Outline = [
    (0.5, 0), (0.4, 0.07), (0.15, 0.07), (-0.1, 0.5), (-0.2, 0.5),
    (-0.08, 0.07), (-0.36, 0.05), (-0.44, 0.2), (-0.5, 0.2), (-0.47, 0),
]  # fmt: skip
_PLANE = _HALF_PLANE + [(x, -y) for x, y in _HALF_PLANE[::-1]]


def _strip(start: float, end: float, half_width: float) -> Outline:
    return [(start, -half_width), (end, -half_width), (end, half_width), (start, half_width)]


# class -> whether it is on water, range of lengths, range of aspect ratios, outline, marking
_KINDS = {
    "plane": (False, (26, 44), (1.0, 1.15), _PLANE, _strip(0.33, 0.4, 0.04)),
    "ship": (True, (32, 76), (3.2, 5.0), _HULL, _strip(-0.35, 0.0, 0.28)),
    "truck": (False, (22, 34), (2.4, 3.2), _CORNERS, _strip(0.22, 0.32, 0.5)),
}
CLASSES = tuple(_KINDS)


def _placed(
    outline: Outline, centre: np.ndarray, sides: tuple[float, float], angle: float
) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return (np.array(outline) * sides) @ np.array([[cos, sin], [-sin, cos]]) + centre


def _fill(image: np.ndarray, points: np.ndarray, colour: np.ndarray) -> None:
    # OpenCV takes fixed-point corners, here in sixteenths, with whole numbers at pixel centres.
    corners = np.rint((points - 0.5) * 16).astype(np.int32)
    cv2.fillPoly(image, [corners], colour.tolist(), cv2.LINE_AA, shift=4)


def _smooth_noise(rng: np.random.Generator, size: int, cells: int) -> np.ndarray:
    return cv2.resize(rng.normal(size=(cells, cells)), (size, size), interpolation=cv2.INTER_CUBIC)


def _terrain(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A scene with no objects, and the mask of its water."""
    slope = rng.uniform(0, 2 * math.pi)
    y, x = np.mgrid[:size, :size] / size - 0.5
    height = x * math.cos(slope) + y * math.sin(slope) + 0.06 * _smooth_noise(rng, size, 5) + 0.05
    dryness = (0.5 + 0.3 * _smooth_noise(rng, size, 7)).clip(0, 1)[..., None]
    land = (1 - dryness) * (70, 105, 60) + dryness * (135, 125, 95)
    image = (land + 6 * _smooth_noise(rng, size, 48)[..., None]).astype(np.uint8)
    for _ in range(2):
        centre, width = rng.uniform(0, size, 2), rng.uniform(5, 9)
        road = _placed(_CORNERS, centre, (3 * size, width), rng.uniform(0, math.pi))
        _fill(image, road, np.full(3, rng.uniform(90, 125)))
    for tree in rng.integers(0, size, (30, 2)).tolist():
        cv2.circle(image, tree, int(rng.integers(2, 6)), (35, 70, 40), -1, cv2.LINE_AA)
    image[height < 0.02] = (185, 175, 140)
    water = height < 0
    sea = (30, 70, 100) + (40 * height + 3 * _smooth_noise(rng, size, 64))[..., None]
    image[water] = sea[water].clip(0)
    return image, water


def generate_scene(rng: np.random.Generator, size: int) -> tuple[np.ndarray, Objects]:
    """An RGB scene and its objects, whose labels index ``CLASSES``."""
    image, water = _terrain(rng, size)
    taken = np.zeros((size, size), np.uint8)
    quads, labels = [], []
    for label in rng.integers(len(CLASSES), size=size * size // 1200):
        floats, lengths, ratios, body, detail = _KINDS[CLASSES[label]]
        length, centre = rng.uniform(*lengths), rng.uniform(0, size, 2)
        angle = rng.uniform(-math.pi, math.pi)
        sides = (length, length / rng.uniform(*ratios))
        room = _placed(_CORNERS, centre, (sides[0] + 6, sides[1] + 6), angle).astype(np.int32)
        footprint = cv2.fillPoly(np.zeros_like(taken), [room], (1,)) > 0
        is_outside = room.min() < 0 or room.max() >= size
        if is_outside or taken[footprint].any() or (water[footprint] != floats).any():
            continue
        taken[footprint] = 1
        paint = rng.uniform(170, 245) - rng.uniform(0, 20 if CLASSES[label] == "plane" else 90, 3)
        _fill(image, _placed(body, centre + 1.5, sides, angle), np.array([25, 35, 40]))
        _fill(image, _placed(body, centre, sides, angle), paint)
        _fill(image, _placed(detail, centre, sides, angle), paint * 0.55)
        quads.append(_placed(_CORNERS, centre, sides, angle))
        labels.append(label)
    noisy = image + rng.normal(0, 3, image.shape)
    return noisy.clip(0, 255).astype(np.uint8), Objects.of(quads, labels)


def write_scene(
    split: Path, name: str, image: np.ndarray, quads: np.ndarray, names: Iterable[str]
) -> None:
    """Write an image and its labels into a split's folder, in DOTA's layout."""
    for folder in ("images", "labelTxt"):
        (split / folder).mkdir(parents=True, exist_ok=True)
    write_png(split / "images" / f"{name}.png", image)
    lines = [
        f"{' '.join(f'{value:.1f}' for value in quad)} {each} 0\n"
        for quad, each in zip(quads, names, strict=True)
    ]
    (split / "labelTxt" / f"{name}.txt").write_text("".join(lines))


def write_dataset(root: Path, train: int, val: int, size: int = 256, seed: int = 0) -> None:
    """Write that many scenes to ``train/`` and ``val/``, in DOTA's layout."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for number in range(count):
            image, objects = generate_scene(rng, size)
            names = (CLASSES[label] for label in objects.labels)
            write_scene(root / split, f"{split}{number:03}", image, objects.quads, names)
