"""An image's ground resolution, where a file of DOTA's beside it gives one."""

from pathlib import Path

from rs_plugins.formats.labels import dota

_FOLDERS = ("", "labelTxt", "labelTxt-v1.0", "labelTxt-v1.5", "labelTxt-v2.0", "meta")


def noted_resolution(image: Path) -> float | None:
    """Metres a pixel, from the ``gsd:`` line of its label or meta file."""
    for folder in image.absolute().parents[:3]:
        for labels in _FOLDERS:
            path = folder / labels / f"{image.stem}.txt"
            if path.is_file() and (metres := dota.read_resolution(path)):
                return metres
    return None
