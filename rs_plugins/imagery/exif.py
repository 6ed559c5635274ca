"""EXIF's orientation. Our coordinates are always those of the pixels as stored."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import clockwise_corners
from rs_plugins.imagery.opening import image_size

_TAG = 0x0112
# orientation -> whether the stored x and y are reversed, and whether they then change places
_STEPS = {
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}


def _orientation_of(path: Path) -> int:
    """1 for an image that viewers show as it is stored."""
    from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

    # Image.open would refuse a large image, and a PNG's own getexif would decode all of it. The
    # WebP reader takes in a whole file before it looks at it, so the first bytes choose a reader.
    readers: dict[bytes, Any] = {
        b"\xff\xd8": JpegImagePlugin.JpegImageFile,
        b"\x89P": PngImagePlugin.PngImageFile,
        b"II": TiffImagePlugin.TiffImageFile,
        b"MM": TiffImagePlugin.TiffImageFile,
        b"RI": WebPImagePlugin.WebPImageFile,
    }
    with (
        suppress(KeyError, SyntaxError, OSError, ValueError, struct.error),
        path.open("rb") as file,
    ):
        reader = readers[file.read(2)]
        file.seek(0)
        with reader(file) as image:
            tags = getattr(image, "tag_v2", None) or Image.Image.getexif(image)
            return tags[_TAG] if tags[_TAG] in _STEPS else 1
    return 1


class ExifFrame:
    """An image's size as it is stored, and as a viewer shows it."""

    def __init__(self, image: Path) -> None:
        self.image, self.orientation, self.size = image, _orientation_of(image), image_size(image)
        *self._reversed, self._swapped = _STEPS.get(self.orientation, (False,) * 3)
        self.displayed_size = self.size[::-1] if self._swapped else self.size

    def to_displayed(self, objects: Objects) -> Objects:
        points = np.where(self._reversed, np.subtract(self.size, objects.points), objects.points)
        return objects.at(clockwise_corners(points[..., ::-1] if self._swapped else points))

    def stored_points(self, shown: np.ndarray) -> np.ndarray:
        points = shown[..., ::-1] if self._swapped else shown
        return np.where(self._reversed, np.subtract(self.size, points), points)
