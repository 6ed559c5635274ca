"""The result of each finished tile, so that the same command goes on from there."""

import os
import zipfile
from pathlib import Path

import numpy as np

from rs_plugins.files.outputs import room_in
from rs_plugins.tiling.plan import Step

Arrays = dict[str, np.ndarray]


class Journal:
    """The results of finished tiles, kept in memory under their job's key."""

    def __init__(self) -> None:
        self.scenes: dict[str, dict[Step, Arrays]] = {}

    def has(self, key: str, step: Step) -> bool:
        return step in self.scenes.get(key, ())

    def read(self, key: str, step: Step) -> Arrays:
        return self.scenes[key][step]

    def record(self, key: str, step: Step, arrays: Arrays) -> None:
        self.scenes.setdefault(key, {})[step] = arrays

    def release(self, key: str) -> None:
        self.scenes.pop(key, None)


class FolderJournal(Journal):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def _path(self, key: str, step: Step) -> Path:
        return self.folder / f"{key}-{'-'.join(map(str, step))}.npz"

    def has(self, key: str, step: Step) -> bool:
        # A file that a power cut has left short is not a valid zip, so its tile is run again.
        return zipfile.is_zipfile(self._path(key, step))

    def read(self, key: str, step: Step) -> Arrays:
        with np.load(self._path(key, step)) as arrays:
            return dict(arrays)

    def record(self, key: str, step: Step, arrays: Arrays) -> None:
        partial = self.folder / f"{os.getpid()}-{self._path(key, step).name}"
        with room_in(self.folder.parents[1]):
            np.savez(partial, **arrays)  # type: ignore[arg-type]
        partial.replace(self._path(key, step))
