"""Pictures of detections."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from rs_plugins.formats.objects import Objects

_SUBPIXEL_BITS = 4


def class_colour(label: int) -> tuple[int, ...]:
    # Steps of the golden ratio keep any number of hues apart.
    return tuple(
        round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * 0.618) % 1, 0.9, 1)
    )


def draw_objects(image: np.ndarray, objects: Objects, classes: Sequence[str]) -> np.ndarray:
    """The RGB image with an outline on each object, and a count of each class in its colour."""
    picture = image.copy()
    zoom = max(1.0, max(image.shape[:2]) / 1500)
    for line, label in enumerate(np.unique(objects.labels).tolist(), start=1):
        # OpenCV puts whole coordinates at pixel centres; ours are at pixel corners.
        outlines = np.rint(
            (objects.points[objects.labels == label] - 0.5) * 2**_SUBPIXEL_BITS
        ).astype(np.int32)
        colour = class_colour(label)
        cv2.polylines(
            picture, list(outlines), True, colour, round(zoom), cv2.LINE_AA, _SUBPIXEL_BITS
        )
        for ink, width in (((0, 0, 0), 3), (colour, 1)):
            where = (round(4 * zoom), round(14 * zoom * line))
            text = f"{classes[label]}: {len(outlines)}"
            cv2.putText(
                picture,
                text,
                where,
                cv2.FONT_HERSHEY_SIMPLEX,
                0.4 * zoom,
                ink,
                round(width * zoom),
                cv2.LINE_AA,
            )
    return picture


def write_png(path: Path, image: np.ndarray) -> None:
    # imwrite cannot take every path on Windows, and reports failure only by its result.
    path.write_bytes(cv2.imencode(".png", image[..., ::-1])[1].tobytes())
