"""Reading a VRT's sheets, and checking that it is made of local image files and nothing else."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from rs_plugins.errors import InputError
from rs_plugins.files.text import read_xml

MAX_DEPTH = 4
_SOURCES = ("sourcefilename", "sourcedataset")
_KINDS = ("vrtsourcedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband")
_PLAIN_PARTS = {"SourceFilename", "SourceBand", "SourceProperties", "SrcRect", "DstRect"}
_PLAIN_PARTS |= {"NODATA", "UseMaskBand"}
# GDAL takes an attribute for an element of the same name, in any letter case.
_UNSAFE = re.compile(
    r"pixelfunction.*|openoptions|overview|.*dataset|.*filename|.*path|.*array.*|.*grids?|"
    r"(geoloc|rpc)transformer"
)
# The settings of a reprojection that are only numbers and flags. Others can name grid files.
_SAFE_OPTIONS = ("area_of_interest", "center_long", "allow_ballpark", "only_best")


def is_vrt(path: Path) -> bool:
    return path.suffix.lower() == ".vrt"


class Placement(NamedTuple):
    """Where a VRT puts one sheet."""

    path: Path
    source: tuple[float, ...]
    """The left, top, width and height of the part of the sheet that is used."""
    target: tuple[float, ...]
    no_data: str | None


def placements(path: Path) -> list[Placement] | None:
    """The sheets of a VRT that only lays them side by side, the topmost first.

    None for a VRT that does more, such as warping, scaling values or stacking bands.
    """
    root, by_band = read_xml(path), []
    files = dict(_sources(root, path))
    for number, band in enumerate(root.iterfind("VRTRasterBand"), start=1):
        by_band.append(list[Placement]())
        for source in (each for each in band if each.tag.endswith("Source")):
            name, *rects = (source.find(tag) for tag in ("SourceFilename", "SrcRect", "DstRect"))
            is_plain = {each.tag for each in source} <= _PLAIN_PARTS and None not in rects
            if name is None or not is_plain or source.findtext("SourceBand") != str(number):
                return None
            keys = "xOff", "yOff", "xSize", "ySize"
            old, new = (
                tuple(float(it.get(key, 0)) for key in keys) for it in rects if it is not None
            )
            no_data = source.findtext("NODATA") or band.findtext("NoDataValue")
            by_band[-1].append(Placement(files[name], old, new, no_data))
    is_same = by_band and all(each == by_band[0] for each in by_band)
    is_same = is_same and root.find("*/ColorTable") is None
    if not is_same or set(files.values()) != {each.path for each in by_band[0]}:
        return None
    return by_band[0][::-1] or None


def _sources(root: Element, path: Path) -> Iterator[tuple[Element, Path]]:
    for element in root.iter():
        if element.tag.lower() in _SOURCES:
            given = {key.lower(): value for key, value in element.attrib.items()}
            name = Path((element.text or "").strip())
            yield element, path.parent / name if given.get("relativetovrt") == "1" else name


def sources_of(path: Path) -> set[Path]:
    return {source.resolve() for _, source in _sources(read_xml(path), path)}


def checked(path: Path, check_image: Callable[[Path], object], depth: int) -> str:
    """The VRT's text, with every source named by its full path."""

    def refusal(cause: str) -> InputError:
        return InputError(
            f"{path} {cause}. A VRT may only join local image files. Write it out with "
            "gdal_translate, and use that file."
        )

    root = read_xml(path)
    if root.tag != "VRTDataset" or depth >= MAX_DEPTH:
        raise refusal(f"is not a VRT, or nests over {MAX_DEPTH} deep")
    for element in root.iter():
        given = {key.lower(): value.lower() for key, value in element.attrib.items()}
        own = () if element is root or element.tag.lower() in _SOURCES else (element.tag.lower(),)
        kind = given.get("subclass", _KINDS[0])
        for name in (*own, *given):
            if _UNSAFE.fullmatch(name) or kind not in _KINDS or own == ("subclass",):
                raise refusal(f"uses <{element.tag[:40]}> in a way that could read other sources")
        if own == ("option",) and given.get("key", _SAFE_OPTIONS[0]) not in _SAFE_OPTIONS:
            raise refusal(f"sets {given['key'][:40]} in a way that could read other sources")
        if "srs" in element.tag.lower() and "://" in (element.text or ""):
            raise refusal("names its coordinate system by an address")
    seen = set()
    for element, source in _sources(root, path):
        if str(source).startswith("/vsi") or not source.is_file():
            raise refusal(f"names {str(source)[:200]}, which is not a file here")
        if source not in seen and not is_vrt(source):
            # GDAL opens a source with any driver, and some go by a word in the first bytes.
            with source.open("rb") as file:
                if re.search(rb"<(VRT|GDAL|WMS|WCS|Tile|Capab)", file.read(1024).split(b"\0")[0]):
                    raise refusal(f"names {source}, which points to other sources")
        if source not in seen:
            check_image(source)
        seen.add(source)
        element.text, element.attrib = str(source.absolute()), {}
    return tostring(root, "unicode")
