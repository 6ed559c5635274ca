"""Copy-paste augmentation (Ghiasi et al. 2021), with boxes in place of instance masks."""

from collections import defaultdict
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmrotate.structures import QuadriBoxes

from rs_plugins.geometry.objects import Objects
from rs_plugins.models.common.boxes import as_quads

_CUTOUTS_PER_CLASS = 128


class Cutout(NamedTuple):
    pixels: np.ndarray
    mask: np.ndarray
    corners: np.ndarray


def _polygon_mask(shape: Any, outlines: np.ndarray, margin: int = 0) -> np.ndarray:
    mask, corners = np.zeros(shape[:2], np.uint8), np.rint(outlines - 0.5).astype(np.int32)
    for outline in corners:
        cv2.fillConvexPoly(mask, outline, (1,))
    if margin:
        cv2.polylines(mask, list(corners), True, (1,), 2 * margin)
    return mask


class PasteObjects(BaseTransform):
    """Copy-paste augmentation: pastes objects from earlier samples on a sample's background.

    Every class is pasted equally often. No object is covered, and none is resized. In a pipeline,
    it goes after ``RandomView``.

    Args:
        tries: The number of objects to try to paste. One that would cover another is skipped.
        margin: The background that is copied round an object, as a share of its short side.
    """

    def __init__(self, tries: int = 6, margin: float = 0.4) -> None:
        self.tries, self.margin = tries, margin
        self.cutouts: dict[int, list[Cutout]] = defaultdict(list)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image, labels = results["img"], results["gt_bboxes_labels"]
        ignored = results["gt_ignore_flags"]
        objects = Objects.of(as_quads(results["gt_bboxes"]).numpy(), labels, 1, ignored)
        for label in np.unique(labels[~ignored]).tolist():
            rows = np.flatnonzero((labels == label) & ~ignored)
            self._store_cutout(image, objects, np.random.choice(rows))
        taken, image = _polygon_mask(image.shape, objects.points), image.copy()
        known, quads, added = list(self.cutouts), [objects.quads], []
        for label in np.random.choice(known, self.tries).tolist() if known else ():
            cutout = self.cutouts[label][np.random.randint(len(self.cutouts[label]))]
            if (corners := _paste(cutout, image, taken)) is not None:
                quads.append(corners.reshape(1, 8))
                added.append(label)
        boxes = QuadriBoxes(torch.from_numpy(np.concatenate(quads)).float())
        return results | dict(
            img=image,
            gt_bboxes=boxes.convert_to(type(results["gt_bboxes"])),
            gt_bboxes_labels=np.append(labels, np.array(added, labels.dtype)),
            gt_ignore_flags=np.append(ignored, np.zeros(len(added), bool)),
        )

    def _store_cutout(self, image: np.ndarray, objects: Objects, row: int) -> None:
        """Store one object's cutout for later samples, unless the image's edge cuts it."""
        corners = objects.points[row]
        margin = 2 + int(self.margin * np.linalg.norm(corners[1:3] - corners[:2], axis=1).min())
        low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        if (low < 0).any() or (high > image.shape[1::-1]).any():
            return
        left, top = (low - margin).clip(min=0).astype(int)
        right, bottom = (high + margin).astype(int)
        pixels, near = image[top:bottom, left:right].copy(), objects.points - (left, top)
        # Neighbouring objects are masked out, or they would be pasted with no label.
        others = _polygon_mask(pixels.shape, np.delete(near, row, axis=0))
        own = near[row : row + 1]
        mask = (_polygon_mask(pixels.shape, own, margin) > others) | (
            _polygon_mask(pixels.shape, own) > 0
        )
        kept = self.cutouts[int(objects.labels[row])]
        if len(kept) == _CUTOUTS_PER_CLASS:
            del kept[np.random.randint(len(kept))]
        kept.append(Cutout(pixels, mask, own[0]))


def _paste(cutout: Cutout, image: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    """Paste with a random flip and position. Return the corners, or None if the place is taken."""
    pixels, mask, corners = cutout
    turn = np.random.randint(8)
    if turn & 1:
        pixels, mask, corners = pixels.swapaxes(0, 1), mask.T, corners[::-1, ::-1]
    for axis in (0, 1):
        if turn & (2 << axis):
            pixels, mask, corners = np.flip(pixels, axis), np.flip(mask, axis), corners[::-1].copy()
            corners[:, 1 - axis] = mask.shape[axis] - corners[:, 1 - axis]
    (height, width), room = mask.shape, np.subtract(taken.shape, mask.shape) + 1
    if room.min() < 1:
        return None
    top, left = np.random.randint(room)
    place = np.s_[top : top + height, left : left + width]
    if taken[place][mask].any():
        return None
    np.copyto(image[place], pixels, where=mask[..., None])
    taken[place] |= mask
    return np.add(corners, (left, top))
