"""Masks as outlines, of which ``LabelBuilder`` makes their smallest rectangles."""

import base64
import io
from collections.abc import Sequence

import numpy as np

from rs_plugins.files.text import FormatError

_MAX_PIXELS = 1 << 28


def outline_of_mask(mask: np.ndarray, left: float = 0, top: float = 0) -> list[float]:
    """A ring down the rows' left ends and up their right ones. It is empty for an empty mask."""
    rows = np.flatnonzero(mask.any(axis=1))
    ends = mask[rows].argmax(axis=1), mask.shape[1] - mask[rows, ::-1].argmax(axis=1)
    edges = np.column_stack([rows, rows + 1]).ravel()
    down, up = (np.column_stack([x.repeat(2), edges]) for x in ends)
    return np.add(np.vstack([down, up[::-1]]), (left, top)).ravel().tolist()


def outline_of_runs(runs: Sequence[int], length: int, by_columns: bool = False) -> np.ndarray:
    """``(N, 2)`` points round a run-length mask, which starts with background.

    ``length`` is that of a row, or of a column. Only the lines that the mask is on are decoded.
    """
    # The background after the mask's last run is not needed.
    counts = np.array(runs[: len(runs) // 2 * 2], np.int64)
    if length < 1 or (counts < 0).any() or counts[1:].sum() > _MAX_PIXELS:
        raise FormatError("its mask is not valid run-length encoding")
    skipped, counts[:1] = divmod(int(counts[:1].sum()), length)
    flat = np.repeat(np.arange(len(counts)) % 2 == 1, counts)
    mask = np.pad(flat, (0, -len(flat) % length)).reshape(-1, length)
    points = np.reshape(outline_of_mask(mask, top=skipped) if len(mask) else (), (-1, 2))
    return points[:, ::-1] if by_columns else points


def coco_runs(counts: str | Sequence[int]) -> Sequence[int]:
    """COCO packs runs five bits to a character, each as its difference from the last but one."""
    if not isinstance(counts, str):
        return counts
    runs: list[int] = []
    value = shift = 0
    for code in (ord(each) - 48 for each in counts):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (code & 16) << (shift - 4)
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def png_mask(text: str) -> np.ndarray:
    """From a PNG file in base 64, which may be a ``data:`` address."""
    from PIL import Image

    try:
        with Image.open(
            io.BytesIO(base64.b64decode(text.rpartition(",")[2])), formats=["PNG"]
        ) as image:
            return (
                np.asarray(image.getchannel("A") if "A" in image.mode else image.convert("L")) > 0
            )
    except (OSError, Image.DecompressionBombError):
        raise FormatError("its mask is not a readable PNG") from None
