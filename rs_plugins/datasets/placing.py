"""Putting a label file's coordinates on the pixels of its image, as they are stored."""

from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import Labels
from rs_plugins.formats.labels.source import Entry
from rs_plugins.imagery.orientation import Frame


def _same_shape(declared: tuple[float, float], size: tuple[int, int]) -> bool:
    factors = np.divide(size, declared)
    return bool(abs(factors[0] - factors[1]) <= factors.max() * (0.005 + 1 / min(size)))


def placed(entry: Entry, frame: Frame, source: Path, findings: Findings) -> Labels:
    """For a format whose tools show photos upright, unless the declared size shows otherwise."""
    labels, declared = entry.labels, entry.size or frame.shown
    upright = _same_shape(declared, frame.shown)
    size = frame.shown if upright else frame.size
    if declared != size and len(labels.objects):
        if not _same_shape(declared, size):
            raise InputError(
                f"{source} labels {frame.image.name} at {declared[0]:g} x {declared[1]:g} pixels, "
                f"and it is {size[0]} x {size[1]}. Use the image that was labelled, or correct "
                "the size."
            )
        if (labels.objects.centres > declared).any():
            findings.note("Declared sizes that their own objects exceed, not used", source)
        else:
            findings.note("Images resized since labelling, whose boxes are scaled to fit", source)
            labels = labels.moved(lambda points: points * np.divide(size, declared))
    if upright and frame.orientation != 1:
        findings.note("Photos labelled upright, whose boxes are turned as EXIF says", frame.image)
        labels = labels.moved(frame.stored_points)
    return labels
