"""An index of a dataset's files, for finding the image that a label file refers to."""

import filecmp
import functools
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from rs_plugins.datasets import folder_names
from rs_plugins.datasets.dataset import UNSPLIT
from rs_plugins.errors import InputError
from rs_plugins.files.listing import composed, unique_names, visible_files, without_image_suffix
from rs_plugins.imagery.finding import images_among

_RUN = re.compile(r"(?:^|/)runs/(?:detect|obb|segment|pose|classify|track|(?:train|val)/exp\d*)/")


def _run_files(files: Sequence[Path], root: Path) -> set[Path]:
    """A run of another name is known by its ``labels`` folder, with no ``images`` beside it."""
    inside = {it: path for it in files if "runs" in (path := it.relative_to(root)).parts}
    runs = {it.parent.parent for it in inside if it.parent.name == "labels"}
    runs = {it for it in runs if len(inside) < len(files) and not (it / "images").exists()}
    return {
        file
        for file, path in inside.items()
        if _RUN.search(path.as_posix()) or not runs.isdisjoint(file.parents[:2])
    }


def _key(stem: str) -> str:
    return composed(stem).casefold()


def _as_uploaded(stem: str) -> str:
    """As Django, and so Label Studio, renames a file."""
    return re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))


class Inventory:
    def __init__(self, root: Path) -> None:
        files = visible_files(root)
        of_runs = _run_files(files, root)
        self.root, self.files = root, [each for each in files if each not in of_runs]
        self.run_files = sorted(of_runs)
        """What Ultralytics has left under ``runs/``: predictions, and pictures of them."""
        self.folders = functools.cache(self._folders)
        self.split_of_folder = functools.cache(self._split_of_folder)
        parents = {each.parent for each in self.files}
        names = {name for folder in parents for name in self.folders(folder)}
        # `harbour_test` counts as a split only if there is also a folder such as `harbour_train`.
        self._by_words = len(set(map(folder_names.split_within, names)) - {UNSPLIT}) > 1
        self._by_stem: dict[str, dict[Path, None]] = {}
        self.add_images(images_among(self.files))
        self._by_upload_name = {_as_uploaded(stem): stem for stem in self._by_stem}
        self._twins: dict[str, Path] = {}
        # `predict` names the files of may/0001.png and june/0001.png after their folders too.
        for twins in (each for each in self._by_stem.values() if len(each) > 1):
            with suppress(InputError):
                self._twins |= unique_names(twins)

    def add_images(self, images: Iterable[Path]) -> None:
        for image in images:
            self._by_stem.setdefault(_key(image.stem), {})[image] = None

    def canonical(self, path: Path) -> Path:
        """One form of each file's path, however a list or YAML file wrote it. Links are kept."""
        whole, root = (Path(os.path.normpath(each.absolute())) for each in (path, self.root))
        return self.root / whole.relative_to(root) if whole.is_relative_to(root) else whole

    @property
    def images(self) -> list[Path]:
        return [image for images in self._by_stem.values() for image in images]

    def _folders(self, folder: Path) -> tuple[str, ...]:
        """The lower-case names of the folders from the root down to this one."""
        inside = folder.is_relative_to(self.root)
        parts = folder.relative_to(self.root).parts if inside else folder.parts[-2:]
        return tuple(part.lower() for part in parts)

    def _split_of_folder(self, folder: Path) -> str:
        names = self.folders(folder)[::-1]
        splits = [*map(folder_names.split_named, names)]
        splits += map(folder_names.split_within, names if self._by_words else ())
        return next(filter(None, splits), UNSPLIT)

    def image_named(self, name: str, source: Path, split: str) -> Path | None:
        """The image that the file ``source``, in that split, refers to by a name or a path."""
        # PureWindowsPath splits at both kinds of slash.
        *folders, last = PureWindowsPath(name).parts or [""]
        stems = dict.fromkeys((without_image_suffix(last), last))
        stem = next((each for each in stems if _key(each) in self._by_stem), None)
        if stem is None:
            return self._twins.get(composed(name))
        return self._nearest(stem, last, folders, source, split)

    def image_uploaded(self, name: str, source: Path, split: str) -> Path | None:
        """The image whose name a tool on the web changed to this one."""
        stem = self._by_upload_name.get(_key(without_image_suffix(name)))
        return None if stem is None else self._nearest(stem, name, (), source, split)

    def image_beside(self, stem: str, source: Path) -> Path | None:
        """The image that has the same stem as the label file ``source``."""
        if _key(stem) not in self._by_stem:
            return self._twins.get(composed(stem))
        return self._nearest(stem, stem, (), source, self.split_of_folder(source.parent))

    def _nearest(
        self, stem: str, name: str, folders: Sequence[str], source: Path, split: str
    ) -> Path:
        """Of the images with this stem, the one whose path best fits the name and ``source``."""
        images = list(self._by_stem[_key(stem)])
        if len(images) == 1:
            return images[0]
        own = set(map(folder_names.without_role, self.folders(source.parent)))

        def nearness(image: Path) -> tuple[float, ...]:
            theirs = self.folders(image.parent)
            named = [part.lower() for part in reversed(folders)]
            plain = set(map(folder_names.without_role, theirs))
            # In order of importance: the folders in the name, the name itself, the split, and
            # how alike the image's folders and the label file's are.
            return (
                sum(takewhile(bool, map(eq, named, reversed(theirs)))),
                image.name == name,
                image.stem == stem,
                bool(split) and self.split_of_folder(image.parent) == split,
                len((own & plain) - {""}),
                folder_names.holds_images(theirs),
                -len((own ^ plain) - {""}),
            )

        scored = sorted(((nearness(image), image) for image in images), key=lambda each: each[0])
        best, *tied = [image for score, image in scored if score == scored[-1][0]]
        for other in tied:
            if not filecmp.cmp(best, other, shallow=False):
                raise InputError(
                    f"{source} may mean {best} or {other}. Rename one, or name the images with "
                    "their folders."
                )
        return best
