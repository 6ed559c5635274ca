"""Drawing objects on an image."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.finding import PICTURE_MARK
from rs_plugins.imagery.legend import LegendEntry, font_for, pen_size, with_legend

# With more objects than this, their scores would hide them.
_MOST_CAPTIONS = 40
_SUBPIXEL_BITS = 4


# These stand out on most ground, and are easy to tell apart.
_COLOURS = (
    (255, 225, 25), (0, 220, 255), (255, 50, 230), (60, 255, 60), (255, 60, 50), (255, 255, 255),
    (70, 110, 255), (255, 150, 20), (170, 255, 200), (160, 60, 230), (255, 175, 200), (0, 160, 130),
    (160, 160, 0), (170, 100, 50), (180, 180, 255), (180, 0, 90),
)  # fmt: skip


def class_colour(label: int) -> tuple[int, ...]:
    if label < len(_COLOURS):
        return _COLOURS[label]
    # Steps of the golden ratio keep neighbouring hues apart.
    shade = colorsys.hsv_to_rgb(label * 0.618 % 1, (0.9, 0.5)[label % 2], 1)
    return tuple(round(255 * part) for part in shade)


def draw_objects(
    image: np.ndarray,
    objects: Objects,
    classes: Sequence[str],
    scores: bool = False,
    resolution: float | None = None,
) -> np.ndarray:
    """The RGB image with its objects, a legend, and a scale bar if it has a ``resolution``."""
    import cv2  # Here, so that `check` runs without it.

    picture, zoom, legend = image.copy(), pen_size(image), []
    for label in np.unique(objects.labels).tolist():
        # OpenCV puts whole coordinates at pixel centres; ours are at pixel corners.
        corners = (objects.points[objects.labels == label] - 0.5).clip(-1e6, 1e6)
        outlines = list(np.rint(corners * 2**_SUBPIXEL_BITS).astype(np.int32))
        colour = class_colour(label)
        thickness = round(zoom * (5 if objects.are_points else 1))
        cv2.polylines(picture, outlines, True, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        legend.append(LegendEntry(classes[label], len(outlines), colour))
    if scores and len(objects) <= _MOST_CAPTIONS and not objects.are_points:
        picture = with_captions(picture, objects, [f"{each:.2f}" for each in objects.scores])
    return with_legend(picture, legend, resolution)


def with_captions(image: np.ndarray, objects: Objects, texts: Sequence[str]) -> np.ndarray:
    canvas, zoom = Image.fromarray(image), pen_size(image)
    pen, font = ImageDraw.Draw(canvas), font_for("", round(12 * zoom))
    for (left, top, _, _), label, text in zip(objects.bounds, objects.labels, texts, strict=True):
        where, colour = (left, max(0, top - 14 * zoom)), class_colour(label)
        pen.text(where, text, colour, font, stroke_width=round(zoom), stroke_fill="black")
    return np.array(canvas)


def write_png(path: Path, image: np.ndarray, is_result: bool = False) -> None:
    """A result is marked, so that it is never taken for a scene."""
    from PIL.PngImagePlugin import PngInfo

    path.parent.mkdir(parents=True, exist_ok=True)
    tags = PngInfo()
    if is_result:
        tags.add_text("Software", PICTURE_MARK)
    Image.fromarray(image).save(path, "PNG", compress_level=1, pnginfo=tags)
