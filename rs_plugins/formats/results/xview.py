"""xView's detection files, one for each image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.listing import unique_names, without_image_suffix
from rs_plugins.files.text import read_text
from rs_plugins.formats.labels.record import matching_name
from rs_plugins.formats.labels.xview import CLASSES, STRAY_IDS, box_quads
from rs_plugins.formats.results.detections import Detections, parse_table
from rs_plugins.geometry.objects import Objects

_EXPECTED = "Each line must be `xmin ymin xmax ymax type_id score`."


def type_ids(classes: Sequence[str]) -> np.ndarray:
    """xView's type id of each class, which may be named by xView's name or by its id."""
    ids = {key: type_id for type_id, name in CLASSES.items() for key in (name, str(type_id))}
    for name in classes:
        if matching_name(list(ids), name) not in ids:
            raise InputError(f"xView has no class {name!r}. Choose another --format.")
    return np.array([ids[matching_name(list(ids), name)] for name in classes], int)


def write_detections(path: Path, objects: Objects, classes: Sequence[str]) -> None:
    """Write the highest scores first, since the official scorer matches in the file's order."""
    objects = objects[objects.scores > 0].best_first()
    # The scorer refuses a negative coordinate, or a score above 1.
    boxes, scores = objects.bounds.clip(min=0).tolist(), objects.scores.clip(max=1).tolist()
    ids = type_ids(classes)[objects.labels].tolist()
    lines = (
        f"{' '.join(f'{value:.10g}' for value in box)} {type_id} {score!r}\n"
        for box, type_id, score in zip(boxes, ids, scores, strict=True)
    )
    path.write_text("".join(lines), newline="\n")


def detection_files(folder: Path) -> dict[str, Path]:
    """The ``<image>.tif.txt`` files, by image name."""
    paths = sorted(folder.glob("[!.]*"))
    named = unique_names(path for path in paths if path.suffix.lower() == ".txt")
    return {image: named[name] for name in named if (image := without_image_suffix(name)) != name}


def read_detections(files: dict[str, Path]) -> Detections:
    labels = {type_id: label for label, type_id in enumerate(CLASSES)}
    found = {}
    for image, path in files.items():
        _, table = parse_table(read_text(path), path, 6, _EXPECTED, named=False)
        table = table[~np.isin(table[:, 4], STRAY_IDS) & (table[:, 5] > 0)]
        if unknown := set(table[:, 4].tolist()) - labels.keys():
            raise InputError(
                f"{path}: {min(unknown):g} is not one of xView's type ids. {_EXPECTED}"
            )
        classes = [labels[each] for each in table[:, 4].tolist()]
        found[image] = Objects.of(box_quads(table[:, :4]), classes, table[:, 5])
    return Detections.of(found, list(CLASSES.values()))
