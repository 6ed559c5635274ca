"""Where a file is, and the state that it was in."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Location:
    """Two are equal only if reading them gives the same result, so it can key a cache."""

    path: Path
    state: tuple[tuple[str, int, int, int], ...]
    """The full name, size and times of each file that reading it depends on."""

    @classmethod
    def of(cls, path: Path, side_files: Iterable[Path | str] = ()) -> "Location":
        """Side files that do not exist are passed over."""
        names = map(os.path.realpath, filter(os.path.isfile, (path, *side_files)))
        files = [(name, Path(name).stat()) for name in names]
        # A copy can keep the modification time, but never the change time.
        return cls(path, tuple((n, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for n, it in files))

    @property
    def files(self) -> list[Path]:
        return [Path(name) for name, *_ in self.state]
