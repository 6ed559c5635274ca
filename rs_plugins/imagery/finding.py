"""Which of a folder's files are images."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.files.listing import is_image, unique_names, visible_files
from rs_plugins.imagery import vrt
from rs_plugins.imagery.opening import has_header

_RAW_SUFFIXES = ("", ".dat", ".bin", ".raw", ".envi")
# Labels, our own outputs, and what GDAL reads beside an image.
_SIDE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        "txt xml json geojson csv yaml yml md mat names gpkg shp shx dbf cpg qmd "
        "tfw tifw jgw pgw j2w wld prj hdr aux ovr msk rrd ige rpb imd rdc sgrd gri"
    ).split()
)


def images_among(files: Sequence[Path]) -> list[Path]:
    """The images, without the sheets of any VRT among them, since it shows the same ground."""
    images = [
        path
        for path in files
        if is_image(path) or (path.suffix.lower() in _RAW_SUFFIXES and has_header(path))
    ]
    sheets: set[Path] = set()
    for path in images:
        try:
            sheets |= vrt.sources_of(path) if path.suffix.lower() == ".vrt" else set()
        except InputError:
            continue  # It is reported when it is opened.
    return [path for path in images if not sheets or path.resolve() not in sheets]


def unread_among(files: Sequence[Path], images: Sequence[Path]) -> list[Path]:
    read = set(images)
    return [
        path for path in files if path not in read and path.suffix.lower() not in _SIDE_SUFFIXES
    ]


def find_images(places: Iterable[Path], excluding: Sequence[Path] = ()) -> dict[str, Path]:
    """The given files and the images below the given folders, by name."""
    paths = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist.")
        if not place.is_dir():
            paths.append(place)
            continue
        files = [
            path
            for path in visible_files(place)
            if not any(path.absolute().is_relative_to(each.absolute()) for each in excluding)
        ]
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
