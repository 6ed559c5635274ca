"""Where a file is, and the state that it was in."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Location:
    """Two are equal only if reading them gives the same result, so it can key a cache."""

    path: Path
    state: tuple[tuple[str, int, int], ...]
    """The full name, size and modification time of each file that reading it depends on."""

    @classmethod
    def of(cls, path: Path, side_files: Iterable[Path] = ()) -> "Location":
        """Side files that do not exist are passed over."""
        files = [(each.resolve(), each.stat()) for each in (path, *side_files) if each.exists()]
        return cls(path, tuple((str(name), at.st_size, at.st_mtime_ns) for name, at in files))
