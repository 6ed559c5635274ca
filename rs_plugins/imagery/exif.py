"""EXIF's orientation and time. Our coordinates are always those of the pixels as stored."""

import struct
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import clockwise_corners
from rs_plugins.imagery.opening import image_size

_MODEL, _ORIENTATION, _DETAILS, _TIME, _SERIAL = 0x0110, 0x0112, 0x8769, 0x9003, 0xA431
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


def _tags_of(path: Path) -> Any:
    """Empty for an image that has none, or whose tags cannot be read."""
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
            if tags := getattr(image, "tag_v2", None):
                return tags
            tags = Image.Image.getexif(image)
            return {**tags, **tags.get_ifd(_DETAILS)}
    return {}


def _orientation_of(path: Path) -> int:
    """1 for an image that viewers show as it is stored."""
    orientation = _tags_of(path).get(_ORIENTATION)
    return orientation if orientation in _STEPS else 1


class Exposure(NamedTuple):
    camera: str
    seconds: float


def exposure_of(path: Path) -> Exposure | None:
    """Which camera took a photograph, and when."""
    tags = _tags_of(path)
    with suppress(KeyError, ValueError):
        time = datetime.strptime(str(tags[_TIME]).strip("\0 "), "%Y:%m:%d %H:%M:%S")
        return Exposure(
            f"{tags[_MODEL]} {tags.get(_SERIAL)}", (time - datetime.min).total_seconds()
        )
    return None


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
