"""Outputs appear whole or not at all, and only where they were asked for."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from rs_plugins.errors import InputError

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|%]')
_SCRATCH = ".partial-"


Stage = Callable[[], AbstractContextManager[Path]]
"""Gives a scratch folder whose files then move into place."""


def safe_file_name(text: str) -> str:
    """Percent-encode whatever could make ``text`` a path, or no file name on some system."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", text)


def refuse_to_replace(paths: Iterable[Path], remedy: str) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists. {remedy}")


def user_data_folder() -> Path:
    """Where we keep the little that one run must remember for later ones."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "rs-plugins")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


@contextmanager
def room_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(f"{folder} is full. Make room, and run this again.") from None
        raise


@contextmanager
def staged(
    folder: Path, within: Path | None = None, announce: Callable[[Path, Path], object] | None = None
) -> Iterator[Path]:
    """Give a scratch folder whose files move into ``folder`` if the block ends without error.

    It is made in ``within``, if given. ``announce`` gets each file and its name before it moves.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=within or folder) as name:
        scratch = Path(name)
        with room_in(folder):
            yield scratch
            files = [path for path in scratch.rglob("*") if path.is_file()]
            for file in files:
                # Without this, a power cut could leave a short file under the final name.
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
                if announce:
                    announce(file, file.relative_to(scratch))
        for file in files:
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def remove_leftovers(folder: Path) -> None:
    """Delete the scratch folders of a killed run. No other run may be writing to ``folder``."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(scratch, ignore_errors=True)


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Not even ``--overwrite`` may replace a file that the run reads, under any of its names."""

    def identity(path: Path) -> tuple[int, int]:
        return (state := path.stat()).st_dev, state.st_ino

    if existing := {identity(path): path for path in outputs if path.is_file()}:
        for path in filter(Path.is_file, inputs):
            if identity(path) in existing:
                raise InputError(
                    f"{existing[identity(path)]} is an input, and would be replaced by a result. "
                    "Write the results to another folder."
                )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system frees the lock if this run is killed."""
    from filelock import FileLock, Timeout  # Slow to import, and many commands write nothing.

    is_new, lock = not folder.exists(), FileLock(folder / ".lock", timeout=0)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it to end, or choose another folder."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
            if is_new:
                folder.rmdir()  # Only if the run has left nothing in it.
        lock.release()
