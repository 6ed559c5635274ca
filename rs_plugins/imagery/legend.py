"""A picture's legend and scale bar, with a font for any script."""

import functools
import importlib.util
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_MAX_NAME = 40


class LegendEntry(NamedTuple):
    name: str
    number: int
    colour: tuple[int, ...] | None


def pen_size(image: np.ndarray) -> float:
    """Lines and letters grow with a large picture, which is seen at a smaller size."""
    return max(1.0, max(image.shape[:2]) / 1200)


def _own_font() -> str:
    # Found without importing matplotlib, which is slow.
    package = Path(getattr(importlib.util.find_spec("matplotlib"), "origin", "")).parent
    return str(package / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@functools.cache
def _font_file(text: str) -> str | None:
    """matplotlib's DejaVu Sans, or else a font on this machine that has every letter."""
    if text.isascii():
        return _own_font()
    from matplotlib import font_manager, ft2font

    for path in (_own_font(), *sorted(font_manager.findSystemFonts())):
        with suppress(OSError, RuntimeError):
            font = ft2font.FT2Font(path)
            if font.scalable and all(font.get_char_index(ord(each)) for each in text):
                return path
    logging.getLogger(__name__).warning(
        f"No font on this machine can draw {text!r}, so pictures show its code points. Install one "
        "that can, such as a Noto font."
    )
    return None


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_font_file(text) or _own_font(), size)


def with_legend(
    image: np.ndarray, entries: Sequence[LegendEntry], resolution: float | None = None
) -> np.ndarray:
    """``resolution`` is the picture's own, in metres a pixel."""
    canvas, size = Image.fromarray(image), round(13 * pen_size(image))
    pen, pitch, left, right = ImageDraw.Draw(canvas, "RGBA"), round(1.4 * size), 0.0, 0.0
    rows = max(1, canvas.height // pitch - 2)
    for start in range(0, len(entries), rows):
        lines = [_line(each, size) for each in entries[start : start + rows]]
        left, right = right, right + 2 * size + max(font.getlength(text) for text, font in lines)
        pen.rectangle((left, 0, right, pitch * len(lines) + size / 3), (0, 0, 0, 190))
        for row, ((text, font), entry) in enumerate(zip(lines, entries[start:], strict=False)):
            middle, side = pitch * (row + 0.5) + size / 6, 0.4 * size
            if entry.colour:
                pen.rectangle(
                    (left + side, middle - side, left + 3 * side, middle + side), entry.colour
                )
            pen.text((left + 4 * side, middle), text, "white", font, "lm")
    if resolution:
        _draw_scale_bar(pen, canvas.size, size, resolution)
    return np.array(canvas)


def _line(entry: LegendEntry, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    name = entry.name if len(entry.name) <= _MAX_NAME else f"{entry.name[: _MAX_NAME - 1]}…"
    shown = name if _font_file(name) else ascii(name)[1:-1]
    return f"{shown}: {entry.number}", font_for(name, size)


def _draw_scale_bar(pen: Any, picture: Sequence[int], size: int, resolution: float) -> None:
    """Of a round length, up to a quarter of the picture's width."""
    longest = picture[0] / 4 * resolution
    power = 10 ** math.floor(math.log10(longest))
    metres = max(power * each for each in (1, 2, 5) if power * each <= longest)
    text, font = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m", font_for("", size)
    left, middle = size / 2, picture[1] - size
    right = left + metres / resolution
    pen.rectangle(
        (0, middle - size, right + size + font.getlength(text), picture[1]), (0, 0, 0, 190)
    )
    pen.rectangle((left, middle - size / 6, right - 1, middle + size / 6), "white")
    pen.text((right + size / 2, middle), text, "white", font, "lm")
