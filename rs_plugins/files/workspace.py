"""An output folder in which an interrupted run can be resumed."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.files.outputs import digest, room_in, staged

VERSION = 3
_UNFINISHED = ".unfinished"


class Workspace:
    """Replaces only unchanged files that a run with the same ``settings`` wrote."""

    def __init__(self, out: Path, settings: object, overwrite: bool) -> None:
        self.out, self.overwrite = out, overwrite
        self.folder = out / _UNFINISHED / digest(VERSION, settings)
        self._claimed: set[str] = set()

    def _receipt(self, content: Path, name: Path) -> Path:
        total = hashlib.sha256()
        with content.open("rb") as file:
            while block := file.read(1 << 20):
                total.update(block)
        return self.folder / f"wrote-{digest(str(name))}-{total.hexdigest()[:24]}"

    def _check(self, name: Path) -> None:
        path = self.out / name
        if self.overwrite or not path.exists():
            return
        if not (self.folder.exists() and path.is_file() and self._receipt(path, name).exists()):
            changed = any(self.folder.glob(f"wrote-{digest(str(name))}-*"))
            raise InputError(
                f"{path} {'has been changed' if changed else 'already exists'}. Move it away, "
                "choose another --out, or pass --overwrite."
            )

    def claim(self, names: Iterable[Path]) -> None:
        """With ``overwrite``, the journal is deleted, and the files that are there become ours."""
        if self.overwrite:
            shutil.rmtree(self.folder, ignore_errors=True)
        for name in (names := list(names)):
            self._check(name)
            self._claimed.add(digest(str(name)))
        self.folder.mkdir(parents=True, exist_ok=True)
        with room_in(self.out):
            (self.folder / "claims").write_text("\n".join(self._claimed))
            # If this run is stopped, the same command without --overwrite can then finish it.
            for name in names if self.overwrite else ():
                if (self.out / name).is_file():
                    self._receipt(self.out / name, name).touch()

    def staged(self) -> AbstractContextManager[Path]:
        def announce(file: Path, name: Path) -> None:
            self._check(name)
            self._receipt(file, name).touch()

        return staged(self.out, self.folder, announce)

    def finish(self) -> None:
        """Delete this run's journal, and that of any interrupted run for the same files."""
        for folder in self.folder.parent.iterdir():
            claims = folder / "claims"
            if folder == self.folder or (
                claims.exists() and self._claimed & set(claims.read_text().split())
            ):
                shutil.rmtree(folder)
        with contextlib.suppress(OSError):  # Another run's progress is still there.
            self.folder.parent.rmdir()
