"""Which of a folder's files are images."""

import logging
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.files.listing import is_image, unique_names, visible_files
from rs_plugins.imagery import vrt
from rs_plugins.imagery.opening import has_header

# Every picture and density map that we write has this as its Software tag.
PICTURE_MARK = "rs-plugins result"
_RAW_SUFFIXES = ("", ".dat", ".bin", ".raw", ".envi")
# Labels, our own outputs, and what GDAL reads beside an image.
_SIDE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        "txt xml json geojson csv yaml yml md mat names gpkg shp shx dbf cpg qmd "
        "tfw tifw jgw pgw j2w wld prj hdr aux ovr msk rrd ige rpb imd rdc sgrd gri"
    ).split()
)


def is_our_picture(path: Path) -> bool:
    """Whether it is a picture or a density map that we wrote, by its Software tag."""
    from PIL.TiffImagePlugin import SOFTWARE, ImageFileDirectory_v2

    if path.suffix not in (".png", ".tif"):
        return False
    with suppress(OSError, SyntaxError, ValueError, struct.error), path.open("rb") as file:
        start = file.read(4096)
        if path.suffix == ".png":
            return PICTURE_MARK.encode() in start
        tags = ImageFileDirectory_v2(start[: 16 if start[2:3] == b"+" else 8])  # BigTIFF has a +.
        if tags.next < len(start):
            file.seek(tags.next)
            tags.load(file)
        return tags.get(SOFTWARE) == PICTURE_MARK
    return False


def images_among(files: Sequence[Path]) -> list[Path]:
    """The images, without the sheets of any VRT among them, since it shows the same ground."""
    images = [
        path
        for path in files
        if (is_image(path) and not is_our_picture(path))
        or (path.suffix.lower() in _RAW_SUFFIXES and has_header(path))
    ]
    sheets: set[Path] = set()
    for path in images:
        try:
            sheets |= vrt.sources_of(path) if vrt.is_vrt(path) else set()
        except InputError:
            continue  # It is reported when it is opened.
    return [path for path in images if not sheets or path.resolve() not in sheets]


def unread_among(files: Sequence[Path], images: Sequence[Path]) -> list[Path]:
    read = set(images)
    others = (it for it in files if it not in read and it.suffix.lower() not in _SIDE_SUFFIXES)
    return [path for path in others if not is_our_picture(path)]


def find_images(places: Iterable[Path]) -> dict[str, Path]:
    """The given files and the images below the given folders, by name."""
    paths = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist.")
        if not place.is_dir():
            paths.append(place)
            continue
        files = visible_files(place)
        images = images_among(files)
        if unread := unread_among(files, images):
            kinds = Counter(path.suffix.lower() or "no suffix" for path in unread)
            logging.getLogger(__name__).warning(
                f"Files in {place} that are not read, as they are no images that we know or are "
                f"sheets of a VRT: {', '.join(f'{n} {kind}' for kind, n in kinds.most_common(9))} "
                f"({', '.join(path.name for path in unread[:5])})."
            )
        if not images:
            raise InputError(f"{place} holds no images, such as .tif, .png, .jpg, .jp2 or .img.")
        paths += images
    return unique_names(paths)
