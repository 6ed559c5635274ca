"""``Labels``, which every label reader returns, and the rules for class names."""

import enum
import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from rs_plugins.errors import InputError
from rs_plugins.files.listing import composed
from rs_plugins.files.text import FormatError, excerpt, number
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import smallest_rectangles

MAX_CLASS_NAME = 200
DEFAULT_CLASS = "object"
# A shape of this class is not an object. It marks the part of its image that has been labelled.
AREA_CLASSES = ("labelled area", "labeled area")


@functools.lru_cache(1 << 16)
def class_key(name: str) -> str:
    """A key for comparing class names, which ignores case, spaces, hyphens and underscores."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", name.replace("_", " ").casefold())


def matching_name(known: Sequence[str], name: str) -> str:
    """The spelling of this class in ``known``, or ``name`` itself if it is not there."""
    if name in known:
        return name
    return next((each for each in known if class_key(each) == class_key(name)), name)


def class_name(value: Any) -> str:
    """Validate a class name from a file, and collapse its white space."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _validated_name(str(value) if isinstance(value, str | int) else "")


@functools.lru_cache(1 << 12)
def _validated_name(text: str) -> str:
    name = " ".join(composed(text).split())
    if not name:
        raise FormatError("it has no class name")
    if re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise FormatError(f"the class {excerpt(name)} holds a control character")
    if len(name) > MAX_CLASS_NAME:
        raise FormatError(f"the class {excerpt(name)} is over {MAX_CLASS_NAME} characters long")
    return name


def score_in(value: Any) -> float:
    """A confidence, which a spreadsheet may have written with a decimal comma."""
    score = number(value.replace(",", ".") if isinstance(value, str) else value)
    if score is None or not math.isfinite(score):
        raise FormatError(f"the score {excerpt(value)} is not a number")
    return score


def is_flagged(value: Any) -> bool:
    """Whether a difficult flag is set, however XML, JSON or CSV writes it."""
    return bool(value) and str(value).strip().lower() in ("1", "2", "1.0", "2.0", "true", "yes")


def _union(shapes: Iterable[Any]) -> Any:
    present = [each for each in shapes if each is not None]
    return shapely.union_all(shapely.make_valid(present)) if present else None


@dataclass(frozen=True)
class Labels:
    """One image's labels."""

    objects: Objects
    classes: tuple[str, ...]
    """The names that ``objects.labels`` index, in order of first use."""
    ground_resolution: float | None = None
    """In metres per pixel, if the file gives it."""
    area: Any = None
    """A shapely shape, if only that part of the image has been labelled."""
    holes: Any = None
    """A shapely shape of regions to ignore, which have not been labelled."""

    @classmethod
    def of(
        cls,
        quads: ArrayLike = (),
        names: Iterable[str] = (),
        difficult: ArrayLike = False,
        ground_resolution: float | None = None,
        scores: ArrayLike = 1.0,
    ) -> "Labels":
        classes: dict[str, int] = {}
        numbers = [classes.setdefault(name, len(classes)) for name in names]
        objects = Objects.of(quads, numbers, scores, difficult)
        labels = cls(objects, tuple(classes), ground_resolution)
        marks = [label for name, label in classes.items() if class_key(name) in AREA_CLASSES]
        if not marks:
            return labels
        rows = np.isin(objects.labels, marks)
        return replace(labels.of_rows(~rows), area=_union(shapely.polygons(objects.points[rows])))

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        if len(parts) == 1:
            return parts[0]
        objects = Objects.joined([part.objects for part in parts])
        names = [name for part in parts for name in part.names]
        return replace(
            cls.of(
                objects.quads, names, objects.difficult, parts[0].ground_resolution, objects.scores
            ),
            area=_union(part.area for part in parts),
            holes=_union(part.holes for part in parts),
        )

    @property
    def names(self) -> list[str]:
        """Each object's class."""
        return [self.classes[label] for label in self.objects.labels.tolist()]

    def of_rows(self, rows: np.ndarray) -> "Labels":
        objects = self.objects[rows]
        used, labels = np.unique(objects.labels, return_inverse=True)
        classes = tuple(self.classes[label] for label in used.tolist())
        return replace(self, objects=replace(objects, labels=labels), classes=classes)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Labels":
        """Transform all coordinates by ``move``, which maps ``(..., 2)`` points."""
        area, holes = (each and shapely.transform(each, move) for each in (self.area, self.holes))
        objects = self.objects.at(move(self.objects.points))
        return replace(self, objects=objects, area=area, holes=holes)

    def is_labelled_at(self, objects: Objects) -> np.ndarray:
        """Which objects' centres lie in the labelled part of the image."""
        inside = np.ones(len(objects), bool)
        for shape, wanted in ((self.area, True), (self.holes, False)):
            if shape is not None:
                inside &= shapely.intersects_xy(shape, *objects.centres.T) == wanted
        return inside

    def within(self, found: Objects) -> Objects:
        return found[self.is_labelled_at(found)]

    def without(self, hole: Any) -> "Labels":
        """The labels with one more region to ignore, and without the objects in it."""
        labels = replace(self, holes=_union([self.holes, hole]))
        return labels.of_rows(labels.is_labelled_at(labels.objects))

    def labelled_part(self, width: float, height: float) -> Any:
        """The labelled part of the image as a shapely shape, or None if all is labelled."""
        if self.area is None and self.holes is None:
            return None
        part = shapely.box(0, 0, width, height) if self.area is None else self.area
        return part if self.holes is None else part - self.holes


class LabelBuilder:
    """Collects one image's shapes in lists, which is quicker than making an array for each."""

    def __init__(self) -> None:
        self._corners: list[float] = []
        self._names: list[str] = []
        self._flags: list[bool] = []
        self._scores: dict[int, float] = {}
        self._outlines: dict[int, Sequence[float]] = {}
        self._areas: list[Any] = []
        self._holes: list[Any] = []

    def outline(self, name: str, values: Sequence[float], difficult: bool = False) -> None:
        """Add a point or a polygon, as x, y, x, y and so on.

        Four corners are kept as they are. Any other polygon becomes its minimum-area rectangle.
        """
        if len(values) % 2 or not values:
            raise FormatError(f"its outline has {len(values)} coordinates")
        if len(values) == 10 and values[:2] == values[8:]:
            values = values[:8]
        if len(values) > 8 and class_key(name) in AREA_CLASSES:
            self._areas.append(shapely.Polygon(np.reshape(values, (-1, 2))))
            return
        if len(values) == 2:
            values = [*values] * 4
        elif len(values) != 8:
            self._outlines[len(self._names)], values = values, [0.0] * 8
        self._corners += values
        self._names.append(name)
        self._flags.append(difficult)

    def box(
        self, name: str, bounds: Sequence[float], difficult: bool = False, radians: float = 0
    ) -> None:
        """Add a box of left, top, right and bottom, rotated clockwise about its centre."""
        left, top, right, bottom = bounds
        corners = [left, top, right, top, right, bottom, left, bottom]
        if radians:
            corners = rotated(corners, radians, (left + right) / 2, (top + bottom) / 2)
        self.outline(name, corners, difficult)

    def centred_box(
        self, name: str, box: Sequence[float], difficult: bool = False, radians: float = 0
    ) -> None:
        """The same as ``box``, from the centre's x and y, the width and the height."""
        x, y, width, height = box
        bounds = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        self.box(name, bounds, difficult, radians)

    def scored(self, value: Any) -> None:
        """Set the confidence of the last shape added, if one is given."""
        if value is not None and value != "":
            self._scores[len(self._names) - 1] = score_in(value)

    def hole(self, values: Sequence[float]) -> None:
        if len(values) % 2 or len(values) < 6:
            raise FormatError(f"its outline has {len(values)} coordinates")
        self._holes.append(shapely.Polygon(np.reshape(values, (-1, 2))))

    def labels(self) -> Labels:
        quads = np.array(self._corners, np.float64).reshape(-1, 8)
        if self._outlines:
            outlines = list(self._outlines.values())
            quads[list(self._outlines)] = smallest_rectangles(outlines).reshape(-1, 8)
        scores = [self._scores.get(row, 1.0) for row in range(len(quads))] if self._scores else 1.0
        labels = Labels.of(quads, self._names, self._flags, scores=scores)
        return replace(labels, area=_union([labels.area, *self._areas]), holes=_union(self._holes))


def rotated(corners: Sequence[float], radians: float, x: float, y: float) -> list[float]:
    """Rotate a flat list of corners clockwise on screen, about (x, y)."""
    cos, sin = math.cos(radians), math.sin(radians)
    result: list[float] = []
    for corner_x, corner_y in zip(corners[::2], corners[1::2], strict=True):
        dx, dy = corner_x - x, corner_y - y
        result += x + dx * cos - dy * sin, y + dx * sin + dy * cos
    return result


@dataclass(frozen=True)
class LabelledImage:
    name: str
    image: Path | None
    """None where labels are read without their images."""
    label_path: Path | None
    """None for an image with no labels, which is taken to show no objects."""
    labels: Labels

    @property
    def image_path(self) -> Path:
        if self.image is None:
            raise InputError(f"{self.label_path} labels the image {self.name}, which is missing.")
        return self.image

    def only(self, classes: Sequence[str]) -> "LabelledImage":
        """A copy without the objects of other classes."""
        names = [matching_name(classes, name) for name in self.labels.classes]
        wanted = np.array([name in classes for name in names], bool)
        return replace(self, labels=self.labels.of_rows(wanted[self.labels.objects.labels]))

    def objects(self, classes: Sequence[str]) -> Objects:
        """The objects, with labels that index ``classes``. Names are compared by ``class_key``."""
        names = [matching_name(classes, name) for name in self.labels.classes]
        for name in names:
            if name not in classes:
                raise InputError(
                    f"{self.label_path}: the class {name!r} is not one of {list(classes)}. "
                    "Add it to the config's classes, or pass --data to take them from the labels."
                )
        return self.labels.objects.relabelled(names, classes)


def classes_of(scenes: Iterable[LabelledImage]) -> list[str]:
    """The sorted class names. Where spellings differ, the one that most scenes use is chosen."""
    uses: dict[str, Counter[str]] = {}
    for scene in scenes:
        for name in scene.labels.classes:
            uses.setdefault(class_key(name), Counter())[name] += 1
    return sorted(max(sorted(each)[::-1], key=each.__getitem__) for each in uses.values())


class LabelKind(enum.Enum):
    """The geometry of a dataset's labels. A model's output, its ``Task``, may differ from it."""

    ORIENTED = "oriented boxes"
    HORIZONTAL = "horizontal boxes"
    POINTS = "points"


def label_kind(scenes: Iterable[LabelledImage]) -> LabelKind:
    objects = Objects.joined([scene.labels.objects for scene in scenes])
    if objects.are_points:
        return LabelKind.POINTS
    sides = np.abs(objects.points - np.roll(objects.points, 1, axis=1))
    is_slanted = sides.min(axis=2) > 0.01 * sides.max(axis=2) + 1e-6
    return LabelKind.HORIZONTAL if len(objects) and not is_slanted.any() else LabelKind.ORIENTED


def files_of(scenes: Iterable[LabelledImage]) -> list[Path]:
    return [path for each in scenes for path in (each.image, each.label_path) if path]
