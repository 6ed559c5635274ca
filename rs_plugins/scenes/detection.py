"""The one path from a scene's pixels to its objects, for validation and prediction alike."""

from collections.abc import Callable

import numpy as np
import torch

from rs_plugins.formats.objects import Objects
from rs_plugins.ops import nms_quadri
from rs_plugins.scenes.tiling import tile_windows

MERGE_IOU = 0.1


def detect_scene(
    image: np.ndarray, detect: Callable[[np.ndarray], Objects], tile_size: int, overlap: int
) -> Objects:
    """Run ``detect`` on the whole image, or tile by tile if it is larger than ``tile_size``.

    An object up to ``overlap`` pixels long comes out once and whole.
    """
    height, width = image.shape[:2]
    windows = tile_windows(width, height, tile_size, overlap)
    if len(windows) == 1:
        return detect(image)

    parts, clearances = [], []
    for left, top, right, bottom in windows.tolist():
        found = detect(image[top:bottom, left:right]).shifted(left, top)
        # Only borders inside the scene can cut an object.
        low = np.where([left > 0, top > 0], [left, top], -np.inf)
        high = np.where([right < width, bottom < height], [right, bottom], np.inf)
        centres = found.points.mean(axis=1)
        clearance = np.minimum(centres - low, high - centres).min(axis=1)
        # A cut object's centre lies within half the overlap of the border that cut it, and another
        # tile sees it whole. The slack is for tiles that disagree a little about a centre.
        trusted = clearance >= 0.45 * overlap
        parts.append(found[trusted])
        clearances.append(clearance[trusted])

    merged = Objects.joined(parts)
    # Of two views of one object, the one further from a border is the one to keep.
    quads, priority, labels = map(
        torch.from_numpy, (merged.quads, np.concatenate(clearances), merged.labels)
    )
    merged = merged[nms_quadri(quads, priority, MERGE_IOU, labels)[1].numpy()]
    return merged[np.argsort(-merged.scores, kind="stable")]
