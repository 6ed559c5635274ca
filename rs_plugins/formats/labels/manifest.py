"""A dataset's manifest (YOLO's ``data.yaml`` or Darknet's ``.data``): its classes and splits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.files.text import FormatError, number, read_text
from rs_plugins.formats.labels.label_file import GENERATOR, Declared
from rs_plugins.formats.labels.record import class_name

MAX_YAML_BYTES = 1 << 20
SUFFIXES = (".yaml", ".yml", ".data")
# Predictions are in this one split, whose images this file lists.
PREDICTED_SPLIT, IMAGE_LIST = "default", "default.txt"
_SPLITS = dict(train="train", val="val", valid="val", validation="val", test="test")


@dataclass(frozen=True)
class Manifest:
    path: Path
    declared: Declared
    base: str
    """The ``path`` entry, to which the others are relative."""
    entries: dict[str, list[str]]
    """For each split, its folders and its lists of images, as they are written."""
    is_predicted: bool = False


def read_manifest(path: Path) -> Manifest | None:
    """Returns None if the file is not a dataset's manifest."""
    if path.stat().st_size > MAX_YAML_BYTES and path.suffix.lower() == ".data":
        return None
    text = read_text(path, MAX_YAML_BYTES)
    if "names" not in text.lower():
        return None
    content = _darknet(text) if path.suffix.lower() == ".data" else _yaml(text, path)
    names = content.get("names")
    if not isinstance(names, list | dict) and path.suffix.lower() != ".data":
        return None
    classes = None
    if isinstance(names, list | dict):
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        if not all(str(index).isdecimal() for index in (names if isinstance(names, dict) else ())):
            raise InputError(f"{path}: its `names` must be a list, or be numbered from 0.")
        try:
            classes = {int(index): class_name(name) for index, name in numbered}
        except FormatError as fault:
            raise InputError(f"{path}, in `names`: {fault}.") from None
    entries: dict[str, list[str]] = {}
    for key, split in _SPLITS.items():
        given = content.get(key)
        for entry in given if isinstance(given, list) else [given]:
            if isinstance(entry, str) and entry not in ("", "null", "~"):
                entries.setdefault(split, []).append(entry)
    shape = content.get("kpt_shape")
    keypoints = math.prod(number(each) or 0 for each in shape) if isinstance(shape, list) else 0
    declared = Declared(classes, int(keypoints) if 0 < keypoints < 1e6 else 0)
    base = given if isinstance(given := content.get("path"), str) else ""
    return Manifest(path, declared, base, entries, GENERATOR in text)


def _yaml(text: str, path: Path) -> dict[str, object]:
    import yaml

    try:
        # This loader gives only text, so a class called `no` keeps its name.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(
            f"{where}: this is not valid YAML. Check its indents and quotes."
        ) from None
    is_table = isinstance(content, dict)
    return {str(key).lower(): value for key, value in content.items()} if is_table else {}


def _darknet(text: str) -> dict[str, object]:
    pairs = (line.partition("=") for line in text.split("\n"))
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def is_class_list(path: Path) -> bool:
    name = path.name.lower()
    return path.suffix.lower() == ".names" or name in ("classes.txt", "_darknet.labels")


def read_class_list(path: Path) -> dict[int, str]:
    """Read a file that has one class name on each line."""
    try:
        return dict(enumerate(map(class_name, filter(str.strip, read_text(path).split("\n")))))
    except FormatError as fault:
        raise InputError(f"{path}: {fault}.") from None


def write_manifest(
    path: Path, classes: Sequence[str], splits: Mapping[str, str], predicted: bool = False
) -> None:
    """``splits`` gives each one's folder or list of images."""
    import yaml

    content = {**splits, "names": dict(enumerate(classes))}
    text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
    # The mark is a comment, since CVAT takes any other key for a split.
    path.write_text(f"# {GENERATOR}\n" * predicted + text, encoding="utf-8")
