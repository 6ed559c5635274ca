"""Finds the images of a dataset split and pairs them with their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.formats.dota import LabelFile, read_labels
from rs_plugins.formats.images import by_name, find_images, visible_files
from rs_plugins.formats.objects import Objects

LABEL_FOLDERS = ("labelTxt", "annfiles", "labelTxt-v1.0", "labelTxt-v1.5", "labelTxt-v2.0")
_NOT_LABELS = {"classes", "readme"}


@dataclass(frozen=True)
class Scene:
    name: str
    image: Path
    label_path: Path | None
    """None for an image with no label file, which is taken to show no objects."""
    labels: LabelFile

    def objects(self, classes: Sequence[str]) -> Objects:
        """The objects, with labels that index ``classes``."""
        for name in self.labels.classes:
            if name not in classes:
                raise InputError(
                    f"{self.label_path}: the class {name!r} is not one of {list(classes)}. "
                    "Add it to the config's classes, or pass --data to take them from the labels."
                )
        return self.labels.objects.relabelled(self.labels.classes, classes)


def subfolder(parent: Path, *names: str) -> Path:
    """The one child of ``parent`` that has one of the names, in any letter case."""
    if not parent.is_dir():
        raise InputError(
            f"{parent} is not a folder. Point --data at one that holds train/ and val/."
        )
    wanted = [name.lower() for name in names]
    found = sorted(
        path for path in parent.iterdir() if path.name.lower() in wanted and path.is_dir()
    )
    usual = [path for path in found if path.name.lower() == wanted[0]]
    if len(usual or found) > 1:
        raise InputError(
            f"{parent} holds both {found[0].name} and {found[1].name}. "
            f"Name the one to use {names[0]}."
        )
    if not found:
        raise InputError(
            f"{parent} has no {names[0]}/ folder. "
            "A dataset holds train/ and val/, each with images/ and labelTxt/."
        )
    return (usual or found)[0]


def read_split(root: Path) -> list[Scene]:
    """Read the labels of a folder that holds ``images/`` and ``labelTxt/``."""
    images = find_images([subfolder(root, "images")])
    label_folder = subfolder(root, *LABEL_FOLDERS)
    label_paths = by_name(
        path for path in visible_files(label_folder) if path.suffix.lower() == ".txt"
    )
    for name, path in label_paths.items():
        if name not in images and name.lower() not in _NOT_LABELS:
            raise InputError(
                f"{path} labels an image that is not in {root / 'images'}. "
                "Add the image or remove the file."
            )
    if not images.keys() & label_paths.keys():
        raise InputError(
            f"{label_folder} holds no label files. Each image needs <its name>.txt there."
        )
    nothing = LabelFile(Objects.of(), (), None)
    return [
        Scene(
            name,
            image,
            label_paths.get(name),
            read_labels(label_paths[name]) if name in label_paths else nothing,
        )
        for name, image in images.items()
    ]


def classes_of(scenes: Iterable[Scene]) -> list[str]:
    return sorted({name for scene in scenes for name in scene.labels.classes})
