"""Opening image files with GDAL, so that no file makes it read a remote or unrelated source."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.imagery import vrt

# GDAL picks a driver by a file's content. Those not listed can follow links to other hosts.
_DRIVERS = [
    "GTiff", "PNG", "JPEG", "JP2OpenJPEG", "BMP", "GIF", "BIGGIF", "WEBP", "PNM", "HFA", "NITF",
    "PCIDSK", "AAIGrid", "RMF", "SGI", "TGA", "KRO", "LAN", "GSBG", "GS7BG", "MBTiles", "netCDF",
]  # fmt: skip
# Raw formats, in which a header file of the same name describes the pixels.
_WITH_HEADER = ["ENVI", "EHdr", "RST", "SAGA", "RRASTER"]
_HEADER_SUFFIXES = (".hdr", ".HDR", ".rdc", ".sgrd", ".gri")
_OPTIONS = {
    # The fast PNG path reads a truncated file without complaint.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    # The default grows with the machine's memory. This holds a row of tiles of a wide PNG.
    "GDAL_CACHEMAX": 512 << 20,
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}

# Many images are not georeferenced. The filter is global, as catch_warnings is not thread-safe.
warnings.filterwarnings("ignore", "Dataset has no geotransform")


def beside(path: Path, *suffixes: str) -> Path | None:
    """The side file whose name is the whole of ``path``'s and one of the suffixes."""
    return next(filter(Path.is_file, (Path(f"{path}{each}") for each in suffixes)), None)


def has_header(path: Path) -> bool:
    return bool(beside(path, ".hdr") or beside(path.with_suffix(""), *_HEADER_SUFFIXES))


@contextmanager
def reading(path: object, side_files: bool = False) -> Iterator[None]:
    """Wrap each call into GDAL in this. GDAL keeps its settings for each thread separately."""
    import rasterio  # Slow to import, and scoring text files does not need it.

    # Otherwise each open lists the folder, which is quadratic over a dataset.
    listing = "TRUE" if side_files else "EMPTY_DIR"
    try:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=listing, **_OPTIONS):
            yield
    except rasterio.errors.RasterioError as error:
        raise InputError(
            f"{path} is not a readable image ({error.__cause__ or error}). Replace or remove it."
        ) from None


def open_file(path: Path, side_files: bool = False, depth: int = 0) -> Any:
    """rasterio's dataset. With ``side_files`` it may be asked only for metadata.

    Masks and overviews in side files can name any source, so GDAL is never let look for those.
    """
    from rasterio.io import DatasetReader

    if path.suffix.lower() == ".vrt":
        text = vrt.checked(path, lambda source: open_file(source, depth=depth + 1).close(), depth)
        with reading(path):
            return DatasetReader(text, driver=["VRT"])
    try:
        with reading(path, side_files):
            return DatasetReader(str(path.absolute()), driver=_DRIVERS)
    except InputError:
        if not has_header(path):
            raise
    with reading(path, side_files=True):
        return DatasetReader(str(path.absolute()), driver=_WITH_HEADER)


def has_own_mask(file: Any) -> bool:
    """Whether the file holds a mask apart from its bands."""
    from rasterio.enums import MaskFlags

    return file.driver in ("GTiff", "VRT") and file.mask_flag_enums[0] == [MaskFlags.per_dataset]


def image_size(path: Path) -> tuple[int, int]:
    with open_file(path) as file:
        return file.width, file.height


def locate(path: Path) -> Location:
    """An image, with the side files that decide its pixels."""
    return Location.of(path, (Path(f"{path}{each}") for each in (".aux.xml", ".msk")))
