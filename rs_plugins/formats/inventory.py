"""Which of a dataset's files are its images, and which split each file belongs to."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from rs_plugins.errors import InputError
from rs_plugins.formats import yolo
from rs_plugins.formats.files import by_name, is_image, visible_files, without_image_suffix
from rs_plugins.formats.labels import Findings, Scene
from rs_plugins.formats.text import read_text

UNSPLIT = ""
_SPLIT = re.compile(
    r"(trainval|train|val|test)(?:ing|id|idation|-dev|_data|_images|_labels)?(?:\d{4})?"
)
_IMAGE_FOLDER = re.compile(r"(?:all|jpeg|train_|val_)?images(?:-\w+)?")
# Where an image has several label files, the first of these folders wins.
_LABEL_FOLDERS = (
    "labeltxt$",
    "labeltxt-v|annfiles$",
    "oriented",
    "labels$|ground.?truth$",
    "annotations?$",
)
NO_LABEL_FOLDER = len(_LABEL_FOLDERS)


class Inventory:
    def __init__(self, path: Path) -> None:
        self.root = path if path.is_dir() else path.parent
        if not path.is_dir() and self.root.absolute().name.lower() == "annotations":
            self.root = self.root.absolute().parent
        self.files = visible_files(self.root)
        manifests = [path] if path.suffix.lower() in (".yaml", ".yml") else self.files
        self.manifest = self._manifest(manifests)
        # One label file that was asked for by name.
        self.chosen = None if path.is_dir() or manifests == [path] else path

        self.split_folders: dict[Path, str] = {}
        for split, places in self.manifest.places.items() if self.manifest else ():
            for folder in filter(Path.is_dir, places):
                labels = Path(re.sub(r"(.*)\bimages\b", r"\1labels", str(folder)))
                for each in filter(Path.is_dir, (folder, labels)):
                    self.split_folders.setdefault(each, split)
                    self.files += visible_files(each)
        self.files = list(dict.fromkeys(self.files))
        self._folders: dict[Path, list[str]] = {}
        self._ranks: dict[Path, int] = {}
        self.images = self._images()

    def _manifest(self, files: Sequence[Path]) -> yolo.Manifest | None:
        paths = [
            path
            for path in files
            if path.suffix.lower() in (".yaml", ".yml") and path.parent == self.root
        ]
        found = [each for path in paths if (each := yolo.read_manifest(path))]
        if any(each.names != found[0].names for each in found):
            raise InputError(
                f"{self.root} holds YAML files that name different classes. Name the one to use."
            )
        return found[0] if found else None

    def folders_of(self, path: Path) -> list[str]:
        """The lower-case folder names from the root down."""
        if (parent := path.parent) not in self._folders:
            inside = parent.is_relative_to(self.root)
            parts = parent.relative_to(self.root).parts if inside else parent.parts[-2:]
            self._folders[parent] = [part.lower() for part in parts]
        return self._folders[parent]

    def split_of(self, path: Path) -> str:
        if self.split_folders:
            for parent in path.parents:
                if parent in self.split_folders:
                    return self.split_folders[parent]
        return split_in(self.folders_of(path))

    def _images(self) -> dict[str, dict[str, Path]]:
        """By split and name. Where there is an images folder, masks and plots elsewhere are not."""
        groups: dict[str, list[Path]] = {}
        for path in filter(is_image, self.files):
            groups.setdefault(self.split_of(path), []).append(path)
        return {
            split: by_name(
                [path for path in paths if any(map(_IMAGE_FOLDER.fullmatch, self.folders_of(path)))]
                or paths
            )
            for split, paths in groups.items()
        }

    def candidates(self, *suffixes: str) -> list[Path]:
        files = [self.chosen] if self.chosen else self.files
        return [path for path in files if path.suffix.lower() in suffixes]

    def rank(self, path: Path) -> int:
        """How surely its folder is the one that holds the labels; 0 is surest."""
        if (parent := path.parent) not in self._ranks:
            names = [self.root.absolute().name.lower(), *self.folders_of(path)]
            fits = [any(re.match(pattern, name) for name in names) for pattern in _LABEL_FOLDERS]
            self._ranks[parent] = [*fits, True].index(True)
        return self._ranks[parent]

    def home_of(self, name: str, split: str) -> str | None:
        """The split whose folder holds the image, trying ``split`` first."""
        return next(
            (each for each in (split, *self.images) if name in self.images.get(each, ())), None
        )

    def missing_image(self, name: str, label_path: Path) -> InputError:
        return InputError(
            f"{label_path} labels an image that is not in {self.root}: {name}. "
            "Add the image or remove its labels."
        )

    def by_lists(
        self, splits: dict[str, list[Scene]], findings: Findings
    ) -> dict[str, list[Scene]]:
        """Where folders give no splits, VOC's ImageSets or YOLO's lists of images may."""
        lists = {
            split: path
            for path in sorted(self.files, key=lambda path: "main" in self.folders_of(path))
            if path.suffix.lower() == ".txt"
            and (path.parent == self.root or "imagesets" in self.folders_of(path))
            and (split := split_in([path.stem.lower()]))
        }
        for split, places in self.manifest.places.items() if self.manifest else ():
            for place in filter(Path.is_file, places):
                lists[split] = place
        if "train" in splits or self.chosen or not lists.keys() & {"train", "trainval"}:
            return splits
        if "train" in lists:
            lists.pop("trainval", None)
        scenes = {scene.name: scene for each in splits.values() for scene in each}
        listed = {}
        for split, path in lists.items():
            lines = filter(None, map(str.strip, read_text(path).split("\n")))
            names = dict.fromkeys(
                without_image_suffix(PureWindowsPath(line).name) for line in lines
            )
            if chosen := [scenes[name] for name in names if name in scenes]:
                listed[split] = chosen
            findings.note(
                "Listed images that are missing, left out", path, len(names) - len(chosen)
            )
        in_lists = {scene.name for each in listed.values() for scene in each}
        for name in sorted(scenes.keys() - in_lists):
            findings.note("Images in no split's list, left out", name)
        return listed


def split_in(words: Sequence[str]) -> str:
    # RSOC and ShanghaiTech have only this beside train_data, and report on it.
    if "test_data" in words:
        return "val"
    return next((found[1] for word in words if (found := _SPLIT.fullmatch(word))), UNSPLIT)
