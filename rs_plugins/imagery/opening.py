"""Opening image files with GDAL, so that no file makes it read a remote or unrelated source."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.files.text import number
from rs_plugins.imagery import vrt

# GDAL picks a driver by a file's content. Those not listed can follow links to other hosts.
_DRIVERS = [
    "GTiff", "PNG", "JPEG", "JP2OpenJPEG", "BMP", "GIF", "BIGGIF", "WEBP", "PNM", "HFA", "NITF",
    "PCIDSK", "AAIGrid", "RMF", "SGI", "TGA", "KRO", "LAN", "GSBG", "GS7BG", "MBTiles", "netCDF",
]  # fmt: skip
# Raw formats, in which a header file of the same name describes the pixels.
_WITH_HEADER = ["ENVI", "EHdr", "RST", "SAGA", "RRASTER"]
_HEADER_SUFFIXES = (".hdr", ".HDR", ".rdc", ".sgrd", ".gri")
_SIDE_SUFFIXES = ".wld .prj .tab .aux .ige .hdr .rdc .ref .sgrd .gri .grd .clr".split()
CACHE_BYTES = 512 << 20
_OPTIONS = {
    # The fast PNG path reads a truncated file without complaint.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    # The default grows with the machine's memory. This holds a row of tiles of a wide PNG.
    "GDAL_CACHEMAX": CACHE_BYTES,
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}

# A survey camera's progressive JPEG needs more than the 500 MB that GDAL allows by default. libjpeg
# takes its limit only from the environment.
os.environ.setdefault("JPEGMEM", "8000M")

# Many images are not georeferenced. The filter is global, as catch_warnings is not thread-safe.
warnings.filterwarnings("ignore", "Dataset has no geotransform")


def beside(path: Path, *suffixes: str) -> Path | None:
    """The side file whose name is the whole of ``path``'s and one of the suffixes."""
    return next(filter(Path.is_file, (Path(f"{path}{each}") for each in suffixes)), None)


def has_header(path: Path) -> bool:
    return bool(beside(path, ".hdr") or beside(path.with_suffix(""), *_HEADER_SUFFIXES))


@contextmanager
def reading(path: object, with_side_files: bool = False) -> Iterator[None]:
    """Wrap each call into GDAL in this. GDAL keeps its settings for each thread separately."""
    import rasterio  # Slow to import, and scoring text files does not need it.

    # Otherwise each open lists the folder, which is quadratic over a dataset.
    listing = "TRUE" if with_side_files else "EMPTY_DIR"
    try:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=listing, **_OPTIONS):
            yield
    except rasterio.errors.RasterioError as error:
        raise InputError(
            f"{path} is not a readable image ({error.__cause__ or error}). Replace or remove it."
        ) from None


def open_file(path: Path, with_side_files: bool = False, depth: int = 0) -> Any:
    """rasterio's dataset. ``with_side_files``, it may be asked only for metadata.

    A mask or an overview in a side file can name any source, so GDAL may look for those only
    under a VRT, whose sheets' side files have been checked.
    """
    from rasterio.io import DatasetReader

    if vrt.is_vrt(path):
        text = vrt.checked(path, lambda sheet: _check_sheet(sheet, depth + 1), depth)
        with reading(path, with_side_files=True):
            return DatasetReader(text, driver=["VRT"])
    try:
        with reading(path, with_side_files):
            return _whole(DatasetReader(str(path.absolute()), driver=_DRIVERS), path)
    except InputError:
        if not has_header(path):
            raise
    with reading(path, with_side_files=True):
        return _whole(DatasetReader(str(path.absolute()), driver=_WITH_HEADER), path)


def _check_sheet(path: Path, depth: int) -> None:
    open_file(path, depth=depth).close()
    for side_file in filter(
        None, (beside(path, each) for each in (".msk", ".MSK", ".ovr", ".OVR"))
    ):
        _check_sheet(side_file, depth)
    if (notes := beside(path, ".aux.xml")) and b"overview_file" in notes.read_bytes().lower():
        raise InputError(f"{notes} takes overviews from another source. Remove that file.")


def _promised_bytes(file: Any, data: Path) -> int:
    """The least size that a file's header implies, for formats that GDAL does not check."""
    if file.driver == "PCIDSK":
        with data.open("rb") as header:
            return 512 * int(number(header.read(32)[16:]) or 0)
    if file.driver == "netCDF":
        with data.open("rb") as header:
            is_raw = header.read(3) == b"CDF"
    else:
        is_raw = file.driver in _WITH_HEADER and file.tags(ns="ENVI").get("file_compression") != "1"
    if not (is_raw and file.count):
        return 0
    bits = file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8 * np.dtype(file.dtypes[0]).itemsize)
    offset = int(file.tags(ns="ENVI").get("header_offset", 0))
    return offset + file.width * file.height * file.count * int(bits) // 8


def _whole(file: Any, path: Path) -> Any:
    """Refuse a file that is shorter than its header says. GDAL would read zeros there."""
    data = path.with_suffix(".gri") if file.driver == "RRASTER" else path
    if data.stat().st_size < _promised_bytes(file, data):
        file.close()
        raise InputError(f"{data} is shorter than its header says. Copy it again.")
    return file


def has_own_mask(file: Any) -> bool:
    """Whether the file holds a mask apart from its bands."""
    from rasterio.enums import MaskFlags

    return file.driver in ("GTiff", "VRT") and file.mask_flag_enums[0] == [MaskFlags.per_dataset]


def image_size(path: Path) -> tuple[int, int]:
    with open_file(path) as file:
        return file.width, file.height


def side_files(path: Path) -> list[Path]:
    """Those beside an image that GDAL may read for its pixels, mask or georeferencing."""
    own = path.suffix[1:]
    world_files = f".{own[:1]}{own[-1:]}w", f".{own}w"
    names = [f"{path}{each}" for each in (".aux.xml", ".msk", ".MSK", ".hdr")]
    stem = str(path.with_suffix(""))
    for suffix in (*world_files, *_SIDE_SUFFIXES):
        names += dict.fromkeys((stem + suffix.lower(), stem + suffix.upper()))
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113


def locate(path: Path) -> Location:
    """An image, with every file that reading it depends on."""
    sources = sorted(vrt.sources_of(path)) if vrt.is_vrt(path) else []
    return Location.of(
        path, [*side_files(path), *(it for each in sources for it in locate(each).files)]
    )
