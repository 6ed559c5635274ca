"""What an unfinished run has done, so that the same command goes on from there."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rs_plugins.formats.outputs import refuse_to_replace, staged

PROGRESS_VERSION = 1


def _digest(value: object) -> str:
    return hashlib.sha256(ascii((PROGRESS_VERSION, value)).encode()).hexdigest()[:32]


class Progress:
    """Arrays for each finished image. Other settings, or a changed image, do not see them."""

    def __init__(self, out: Path, settings: object, places: Iterable[Path]) -> None:
        settings = settings, [place.resolve() for place in places]
        self.out, self.folder = out, out / ".unfinished" / _digest(settings)

    def claim(self, outputs: Iterable[Path], overwrite: bool) -> None:
        """Refuse to replace any file but those that this same run has written before."""
        wanted, record = {str(path) for path in outputs}, self.folder / "outputs.json"
        taken = {name for name in wanted if (self.out / name).exists()}
        own = set(json.loads(record.read_text())) if record.exists() else set()
        if not overwrite:
            paths = (self.out / name for name in sorted(taken - own))
            refuse_to_replace(paths, "Choose another --out, or pass --overwrite.")
        with staged(self.folder) as scratch:
            (scratch / record.name).write_text(json.dumps(sorted(wanted | own)))

    def _record_of(self, image: Path) -> Path:
        state = image.stat()
        return self.folder / f"{_digest((image.resolve(), state.st_size, state.st_mtime_ns))}.npz"

    def recall(self, image: Path) -> dict[str, np.ndarray] | None:
        if not image.exists() or not (record := self._record_of(image)).exists():
            return None
        with np.load(record) as arrays:
            return dict(arrays)

    def record(self, image: Path, arrays: dict[str, np.ndarray]) -> None:
        with staged(self.folder) as scratch:
            np.savez(scratch / self._record_of(image).name, **arrays)  # type: ignore[arg-type]

    def finish(self) -> None:
        shutil.rmtree(self.folder)
        with contextlib.suppress(OSError):  # Another run's progress is still there.
            self.folder.parent.rmdir()
