"""The ``Dataset`` record."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from rs_plugins.datasets.keypoints import Keypoints
from rs_plugins.files.outputs import digest
from rs_plugins.formats.labels.record import LabelKind, LabelledImage, label_kind
from rs_plugins.frozen import freeze
from rs_plugins.imagery.bands import BandLayout
from rs_plugins.imagery.exif import Exposure
from rs_plugins.imagery.georeference import Georeference

UNSPLIT = ""
Item = TypeVar("Item")


@dataclass(frozen=True)
class ImageInfo:
    """What was learnt about an image by reading all of it."""

    size: tuple[int, int]
    layout: BandLayout
    digest: bytes
    """A hash of its pixels, for finding duplicates."""
    place: Georeference | None
    resolution: float | None
    texture: np.ndarray
    """A thumbnail, for finding near-duplicates."""
    keypoints: Keypoints | None
    """For finding overlaps, where there is no georeferencing."""
    taken: Exposure | None


ImageInfos = Mapping[Path | None, ImageInfo]


@dataclass(frozen=True)
class Dataset:
    root: Path
    splits: Mapping[str, Sequence[LabelledImage]]
    """The labelled images. The keys are among train, val, trainval, test and ``UNSPLIT``."""
    whole_scenes: Mapping[str, LabelledImage] = field(default_factory=dict)
    """If the images are tiles cut by DOTA's or MMRotate's splitter, the original scenes' labels."""
    formats: Sequence[str] = ()
    splits_from: str = ""
    """A phrase for the summary, which says how the splits were decided."""
    infos: ImageInfos = field(default_factory=dict)
    """By image path. It is empty until ``inspected`` has read the images."""
    is_split_by_us: bool = False
    caveats: Sequence[str] = ()
    """Sentences that belong beside a score on its ``val``."""

    def __post_init__(self) -> None:
        freeze(self, "splits", "whole_scenes", "formats", "infos", "caveats")

    def __deepcopy__(self, memo: object) -> "Dataset":
        # MMEngine deep-copies configs, which hold this record. It is frozen, so it can be shared.
        return self

    @property
    def scenes(self) -> list[LabelledImage]:
        return [scene for scenes in self.splits.values() for scene in scenes]

    @property
    def label_kind(self) -> LabelKind:
        """The kind of the training labels, or of all labels if there is no training split."""
        return label_kind(self.splits.get("train") or self.scenes)

    def key_of(self, scene: LabelledImage) -> str:
        """A short name for an image's pixels, which survives renaming the file."""
        info = self.infos.get(scene.image)
        return info.digest[:6].hex() if info else digest(scene.image, scene.name)

    def summary(self, left_out: Sequence[str]) -> list[str]:
        """Three lines for the user: the labels, the splits, and what was left out."""
        objects = sum(len(scene.labels.objects) for scene in self.scenes)
        sizes = ", ".join(f"{len(each)} in {name}" for name, each in self.splits.items() if name)
        return [
            f"Labels: {objects} objects in {len(self.scenes)} images, read as "
            f"{' and '.join(self.formats) or 'empty files'}.",
            f"Splits: {sizes or 'none'}, {self.splits_from}.",
            f"Left out: {'; '.join(left_out) or 'nothing'}.",
        ]


def evenly(items: Sequence[Item], most: int) -> Sequence[Item]:
    """Every Nth item, with the smallest N that gives no more than ``most``."""
    return items[:: math.ceil(len(items) / most) or 1]
