"""The record that every label reader gives, and what the readers found wrong."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from rs_plugins.errors import InputError
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.text import shown

MAX_CLASS_NAME = 200


@dataclass(frozen=True)
class LabelFile:
    objects: Objects
    classes: tuple[str, ...]
    """The names that ``objects.labels`` index, in order of first use."""
    ground_resolution: float | None
    """Metres a pixel, where the file gives it."""

    @classmethod
    def of(
        cls,
        quads: ArrayLike = (),
        names: Iterable[str] = (),
        difficult: ArrayLike = False,
        ground_resolution: float | None = None,
    ) -> "LabelFile":
        classes: dict[str, int] = {}
        labels = [classes.setdefault(name, len(classes)) for name in names]
        return cls(
            Objects.of(quads, labels, difficult=difficult), tuple(classes), ground_resolution
        )

    @property
    def names(self) -> list[str]:
        """Each object's class."""
        return [self.classes[label] for label in self.objects.labels.tolist()]


@dataclass(frozen=True)
class Scene:
    name: str
    image: Path | None
    """None where labels are read without their images."""
    label_path: Path | None
    """None for an image with no labels, which is taken to show no objects."""
    labels: LabelFile

    @property
    def image_path(self) -> Path:
        if self.image is None:
            raise InputError(f"{self.label_path} labels the image {self.name}, which is missing.")
        return self.image

    def only(self, classes: Sequence[str]) -> "Scene":
        """Without the objects of other classes."""
        labels, names = self.labels, self.labels.names
        rows = [row for row, name in enumerate(names) if spelt_as(classes, name) in classes]
        quads, flags = labels.objects.quads[rows], labels.objects.difficult[rows]
        kept = LabelFile.of(quads, [names[row] for row in rows], flags, labels.ground_resolution)
        return replace(self, labels=kept)

    def objects(self, classes: Sequence[str]) -> Objects:
        """The objects, with labels that index ``classes``, in whatever letter case."""
        names = [spelt_as(classes, name) for name in self.labels.classes]
        for name in names:
            if name not in classes:
                raise InputError(
                    f"{self.label_path}: the class {name!r} is not one of {list(classes)}. "
                    "Add it to the config's classes, or pass --data to take them from the labels."
                )
        return self.labels.objects.relabelled(names, classes)


def spelt_as(known: Sequence[str], name: str) -> str:
    """``name`` in the letter case that it has in ``known``, if it is there."""
    if name in known:
        return name
    return next((each for each in known if each.casefold() == name.casefold()), name)


def classes_of(scenes: Iterable[Scene]) -> list[str]:
    """Sorted. Of names that differ only by case, the one that most scenes use stands for all."""
    uses: dict[str, list[str]] = {}
    for scene in scenes:
        for name in scene.labels.classes:
            uses.setdefault(name.casefold(), []).append(name)
    return sorted(max(sorted(set(names))[::-1], key=names.count) for names in uses.values())


def class_name(value: Any) -> str:
    """A user's class name with its spaces tidied, or a ``ValueError``."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    name = " ".join(str(value).split()) if isinstance(value, str | int) else ""
    if not name:
        raise ValueError("it has no class name")
    if re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise ValueError(f"the class {shown(name)} holds a control character")
    if len(name) > MAX_CLASS_NAME:
        raise ValueError(f"the class {shown(name)} is over {MAX_CLASS_NAME} characters long")
    return name


def is_flagged(value: Any) -> bool:
    """A difficult flag as XML, JSON or a table holds it."""
    return str(value).strip().lower() in ("1", "2", "1.0", "2.0", "true", "yes")


class Findings:
    """Faults, which stop a run, and oddities, which are counted and reported."""

    EXAMPLES = 10

    def __init__(self, stop_at_fault: bool = True) -> None:
        self.stop_at_fault = stop_at_fault
        self.faults: list[str] = []
        self._oddities: dict[str, tuple[int, list[str]]] = {}

    def fault(self, message: str) -> None:
        if self.stop_at_fault:
            raise InputError(message)
        self.faults.append(message)

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.stop_at_fault:
                raise
            self.faults.append(str(error))

    def note(self, what: str, where: object, count: int = 1) -> None:
        if count:
            total, places = self._oddities.get(what, (0, []))
            self._oddities[what] = (total + int(count), places)
            if len(places) <= self.EXAMPLES and str(where) not in places:
                places.append(str(where))

    @property
    def notes(self) -> list[str]:
        return [
            f"{what}: {total} ({', '.join(places[: self.EXAMPLES])}"
            f"{' and more' * (len(places) > self.EXAMPLES)})."
            for what, (total, places) in self._oddities.items()
        ]

    def log(self) -> None:
        for note in self.notes:
            logging.getLogger(__name__).warning(note)
