"""A sample of plots on disk: ``sample.json``, which is ours, and ``plots.csv``, the user's."""

import csv
import io
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.text import excerpt, number, parse_json, read_text
from rs_plugins.formats.labels.record import matching_name
from rs_plugins.formats.results.layers import as_text
from rs_plugins.imagery.georeference import Georeference

RECORD, TABLE = "sample.json", "plots.csv"
_VERSION = 1
_COLUMNS = "plot image left top right bottom class predicted true".split()


@dataclass(frozen=True)
class Plot:
    number: int
    image: str
    size: Sequence[int]
    """Of the image."""
    georeference: dict[str, Any] | None
    window: Sequence[int]
    outline: str
    """As WKT, the part of the window that is in the area of interest."""
    shown: Sequence[int]
    """The window of its pictures, which have a margin."""
    counts: Sequence[float]
    marks: Sequence[Sequence[float]]
    """The class, x and y of each object that the model counted."""
    area: float
    chance: float
    following: float | None
    """The priority of the next plot, if there is one."""
    zones: Sequence[tuple[int, float]]
    """The zones that it overlaps, each with its share of the plot."""

    @property
    def name(self) -> str:
        return plot_name(self.number)

    @property
    def place(self) -> Georeference | None:
        if not (given := self.georeference):
            return None
        return Georeference(np.array(given["matrix"]), given["crs"], *self.size)


def plot_name(number: int) -> str:
    return f"plot_{number:03}"


@dataclass(frozen=True)
class Ground:
    """All that was looked at, or one zone of it."""

    name: str | None
    counts: Sequence[float]
    area: float


@dataclass(frozen=True)
class SampleRecord:
    settings: str
    """A digest of all that decides the order in which plots are drawn."""
    classes: Sequence[str]
    whole: Ground
    zones: Sequence[Ground]
    population: int
    """The number of plots on all the ground."""
    empty_chance: float
    plots: Sequence[Plot]
    batches: Sequence[int]
    """The number of the first plot of each run that has added some."""

    def write(self, folder: Path) -> None:
        (folder / RECORD).write_text(json.dumps(dict(format_version=_VERSION, **asdict(self))))

    @classmethod
    def read(cls, folder: Path) -> "SampleRecord":
        if not (path := folder / RECORD).is_file():
            raise InputError(f"{folder} has no {RECORD}. Name the --out of `rs-plugins sample`.")
        data = parse_json(read_text(path), path)
        try:
            if data.pop("format_version") > _VERSION:
                raise InputError(f"{path} is from a newer release. Upgrade rs-plugins.")
            parts = dict(
                whole=Ground(**data["whole"]),
                zones=[Ground(**each) for each in data["zones"]],
                plots=[Plot(**each) for each in data["plots"]],
            )
            return cls(**data | parts)
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged. Copy it again.") from None


class PlotTable:
    """``plots.csv``, however a spreadsheet has saved it."""

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.text = path, read_text(path) if path else ",".join(_COLUMNS) + "\n"
        for self.separator in ",;\t":
            lines = csv.reader(io.StringIO(self.text), delimiter=self.separator)
            try:
                rows = [(lines.line_num, [each.strip() for each in row]) for row in lines]
            except csv.Error:
                continue
            for at, (_, row) in enumerate(rows[:10]):
                self.header, self.rows = list(map(str.lower, row)), rows[at + 1 :]
                if {"plot", "class", "true"} <= set(self.header):
                    return
        raise InputError(f"{path} needs its columns plot, class and true. Save it again as CSV.")

    def write(self, path: Path, added: Sequence[Plot], classes: Sequence[str]) -> None:
        """What is there stays as it was typed, and each added plot gets a row for each class."""
        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(self.text.rstrip("\n") + "\n")
            table = csv.writer(file, delimiter=self.separator, lineterminator="\n")
            for plot in added:
                for name, count in zip(classes, plot.counts, strict=True):
                    values = plot.number, as_text(plot.image), *plot.window, as_text(name)
                    cells = dict(zip(_COLUMNS, (*values, f"{round(count, 1):g}", ""), strict=True))
                    table.writerow(cells.get(each, "") for each in self.header)

    def typed(self, plots: Sequence[Plot], classes: Sequence[str]) -> np.ndarray:
        """``(plots, classes)`` true counts, which are not a number where none was typed."""
        counts, spelt = (
            np.full((len(plots), len(classes)), np.nan),
            [it.lstrip("'") for it in classes],
        )
        for line, row in self.rows:
            cells, where = dict(zip(self.header, row, strict=False)), f"{self.path}, line {line}"
            if any(row[len(self.header) :]):
                raise InputError(f"{where}: it has more fields than the header.")
            if not (text := cells.get("true")):
                continue
            plot, name = number(cells.get("plot")), cells.get("class", "").lstrip("'")
            if plot not in range(1, len(plots) + 1):
                raise InputError(f"{where}: the plot must be a number from 1 to {len(plots)}.")
            if (name := matching_name(spelt, name)) not in spelt:
                raise InputError(f"{where}: the model has no class {excerpt(name)}.")
            value = number(text.replace(",", "."))
            # 1,200 and 1.200 may be a thousand or one, so only whole numbers are taken.
            if value is None or not 0 <= value < math.inf or value % 1 or text[-4:-3] in (",", "."):
                raise InputError(f"{where}: {excerpt(text)} is not a count. Type digits alone.")
            cell = int(plot or 0) - 1, spelt.index(name)
            sides = zip(_COLUMNS[2:6], plots[cell[0]].window, strict=True)
            if any(cells.get(key) and number(cells[key]) != side for key, side in sides):
                raise InputError(
                    f"{where}: its window is not this plot's. Is it of another sample?"
                )
            if not (np.isnan(counts[cell]) or counts[cell] == value):
                raise InputError(f"{where}: an earlier line gives this plot another count.")
            counts[cell] = value
        return counts
