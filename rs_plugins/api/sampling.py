"""From a model's count, by way of a few checked plots, to a total with its interval."""

import csv
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.api.loading import PathLike, as_path
from rs_plugins.api.survey import ImagePaths, Survey, takes_options
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import Stage, digest, staged
from rs_plugins.formats.results.layers import as_text
from rs_plugins.formats.results.samples import RECORD, TABLE, Plot, PlotTable, SampleRecord
from rs_plugins.imagery.mosaic_plan import touching_groups
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.sampling import PlotCounter, drawn_sample
from rs_plugins.inference.sources import locations_of
from rs_plugins.reports import plot_files
from rs_plugins.scoring.estimation import MIN_PLOTS, Sample, plots_to_halve
from rs_plugins.tiling.zones import Zones

MAX_PLOTS, MIN_PLOT_SIZE = 2000, 32


@takes_options
def sample(
    model: Model | PathLike,
    images: ImagePaths,
    out: PathLike,
    *,
    plots: int = 30,
    seed: int = 0,
    plot_size: int | None = None,
    zones: PathLike | None = None,
    zone_field: str | None = None,
    area: PathLike | None = None,
    mosaic: bool = False,
    **options: Any,
) -> Sequence[Plot]:
    """Count with a model, and draw plots for a person to check. :func:`estimate` comes next.

    Args:
        model: A loaded model, or the path of a ``model.pth`` or an ONNX file.
        images: Files, and folders to search.
        out: The folder to write to. The same call with more ``plots`` adds to its sample.
        plots: How many to draw.
        seed: Decides the draw.
        plot_size: The side of a plot in the images' pixels, in place of what suits the model.
        zones: A file of polygons to estimate in as well. It implies ``mosaic``.
        zone_field: The field that names them.
        area: A file of polygons. Only the ground in them is sampled.
        mosaic: Take georeferenced sheets that touch or overlap as one scene.
        **options: Any of :class:`Options`.

    Returns:
        The plots, which are fewer than asked if the ground has no more.

    Raises:
        SomeImagesFailed: No plots are drawn until every image has been counted.
    """
    if not 1 <= plots <= MAX_PLOTS:
        raise InputError(f"A sample has from 1 to {MAX_PLOTS} plots, not {plots}.")
    if plot_size is not None and plot_size < MIN_PLOT_SIZE:
        raise InputError(f"A plot's size must be {MIN_PLOT_SIZE} pixels or more.")
    if seed < 0:
        raise InputError("The seed must not be negative.")
    folder, polygons = as_path(out), None if zones is None else Zones(as_path(zones), zone_field)
    with Survey(model, images, out, area, Options(**options)) as survey:
        model, sources = survey.model, survey.sources(False, mosaic or bool(polygons))
        counter, inputs = PlotCounter(model.task, polygons, plot_size), locations_of(sources)
        settings = digest(list(sources), seed, plot_size, polygons and polygons.names)
        places = [each.place for each in sources.values() if each.place]
        if not (mosaic or polygons) and places and max(map(len, touching_groups(places))) > 1:
            logging.getLogger(__name__).warning(
                "Some images touch or overlap, and what they share counts in each. Pass --mosaic "
                "to count each piece of ground once."
            )
        earlier = None
        if (folder / RECORD).exists() and not model.options.overwrite:
            earlier = SampleRecord.read(folder)
            if earlier.settings != settings or len(earlier.plots) >= plots:
                raise _taken(folder, earlier, earlier.settings == settings)
        first = len(earlier.plots) + 1 if earlier else 1
        files = plot_files.files_of_plots(first, plots) + [Path(TABLE), Path(RECORD)] * (first == 1)
        survey.claim(
            ("sample", settings), files, [*inputs, *[it.location for it in [polygons] if it]]
        )
        tallies = survey.run(sources, counter, "Counting")
        record = None
        if not survey.failures:
            record = drawn_sample(tallies, sources, counter, plots, seed, settings)

        def write(_: Stage) -> None:
            if not record or not (added := record.plots[first - 1 :]):
                return
            if earlier and not _begins_with(record, earlier):
                raise _taken(folder, earlier)
            found = [tallies[each.image].objects_in(each.window) for each in added]
            table = PlotTable(folder / TABLE if earlier else None)
            if not earlier:
                with suppress(InputError):
                    plot_files.remove_sample(folder, SampleRecord.read(folder))
            with staged(folder) as scratch:
                for plot, own in zip(added, found, strict=True):
                    plot_files.write_plot(scratch, plot, sources[plot.image], own, model.classes)
                plot_files.write_maps(scratch, added, found, model.task)
                table.write(scratch / TABLE, added, model.classes)
                replace(record, batches=[*(earlier.batches if earlier else ()), first]).write(
                    scratch
                )

        survey.finish(tallies, write)
    return record.plots if record else []


def _begins_with(record: SampleRecord, earlier: SampleRecord) -> bool:
    return record.classes == earlier.classes and all(
        (new.image, new.window) == (old.image, old.window) and np.allclose(new.counts, old.counts)
        for new, old in zip(record.plots, earlier.plots, strict=False)
    )


def _taken(folder: Path, earlier: SampleRecord, is_same: bool = False) -> InputError:
    cause = "already" if is_same else "drawn with another model, images, seed or other option"
    return InputError(
        f"{folder} holds a sample of {len(earlier.plots)} plots, {cause}. To add to it, repeat its "
        "own command with more --plots. For a new sample, choose another --out."
    )


class Total(NamedTuple):
    """Of one class, on all the ground or in one zone."""

    zone: str | None
    name: str
    """The class."""
    counted: int
    """By the model."""
    estimate: int | None
    """None if no plot has been checked for this class."""
    low: int | None
    """With ``high``, the 95% interval. Both are None with fewer than five checked plots."""
    high: int | None
    plots: int
    """The checked plots that lie there."""


@dataclass(frozen=True)
class Estimates:
    """What :func:`estimate` returns."""

    totals: Sequence[Total]
    """One for each class."""
    by_zone: Sequence[Total]
    remarks: Sequence[str]

    def as_dict(self) -> dict[str, dict[str, int | None]]:
        """What ``--json`` prints."""
        return {
            it.name: dict(count=it.counted, estimate=it.estimate, low=it.low, high=it.high)
            for it in self.totals
        }

    def table(self) -> list[list[str]]:
        """With a header. All the ground has no zone's name."""
        rows = [["zone", "class", "count", "estimate", "low", "high", "plots"]]
        totals = *self.totals, *self.by_zone
        return rows + [["" if each is None else str(each) for each in row] for row in totals]


def estimate(folder: PathLike) -> Estimates:
    """Each class's total and its 95% interval, from the plots of a :func:`sample` once checked.

    It also writes ``estimates.csv``, and the corrected plots as labels to train on.

    Args:
        folder: The ``out`` of :func:`sample`.
    """
    record, findings = SampleRecord.read(folder := as_path(folder)), Findings()
    plots, classes = record.plots, record.classes
    true = PlotTable(folder / TABLE).typed(plots, classes)
    corrected = plot_files.corrected_plots(folder, record, findings)
    findings.log()
    for number, objects in corrected.items():
        typed, drawn = true[number - 1], objects.counts(len(classes))
        for label in np.flatnonzero(~np.isnan(typed) & (typed != drawn)).tolist():
            raise InputError(
                f"{folder / TABLE} has {typed[label]:.0f} for {classes[label]!r} in plot {number}, "
                f"whose corrected labels have {drawn[label]}. Mend one, or empty the cell."
            )
        typed[:] = drawn
    if np.isnan(true).all():
        raise InputError(
            f"No plot has been checked. Type each one's count under `true` in {folder / TABLE}, or "
            "correct its labels. A plot that needs no correction must be typed or ticked too."
        )
    totals = list(_totals(record, true))
    result = Estimates(totals[: len(classes)], totals[len(classes) :], list(_remarks(record, true)))
    with staged(folder) as scratch:
        with (scratch / plot_files.ESTIMATES).open("w", encoding="utf-8", newline="") as file:
            rows = ([it and as_text(it) for it in row] for row in result.table())
            csv.writer(file).writerows(rows)
        plot_files.remove_training_labels(folder)
        if corrected:
            own, objects_of = [plots[it - 1] for it in corrected], list(corrected.values())
            labels = folder / plot_files.write_training_labels(scratch, own, objects_of, classes)
            hint = f"To train on the {len(own)} corrected plots, pass --labels {labels}."
            result = replace(result, remarks=[*result.remarks, hint])
    return result


def _totals(record: SampleRecord, true: np.ndarray) -> Iterator[Total]:
    plots = record.plots
    counts, areas, chances, following = map(
        np.array,
        zip(
            *((it.counts, it.area, it.chance, it.following or np.inf) for it in plots), strict=True
        ),
    )
    checked = Sample(true, counts, areas, chances, following, record.empty_chance)
    in_zones = [dict(each.zones) for each in plots]
    for zone, ground in enumerate([record.whole, *record.zones], start=-1):
        if not ground.area:
            continue
        shares = np.array([1 if zone < 0 else each.get(zone, 0) for each in in_zones], float)
        for label, (name, count) in enumerate(zip(record.classes, ground.counts, strict=True)):
            is_checked, figures = ~np.isnan(true[:, label]), list[int | None]([None] * 3)
            if is_checked.any():
                total, low, high = checked.estimate(label, count, ground.area, shares)
                figures[0] = round(total)
                if low is not None and high is not None:
                    figures[1:] = math.floor(low), math.ceil(high)
            inside = int(np.count_nonzero(shares[is_checked]))
            yield Total(ground.name, name, round(count), figures[0], figures[1], figures[2], inside)


def _remarks(record: SampleRecord, true: np.ndarray) -> Iterator[str]:
    is_known, population = ~np.isnan(true), record.population
    done, wanted = int(is_known.any(axis=1).sum()), is_known[:, is_known.any(axis=0)]
    yield f"{done} of the ground's {population} plots are checked. Low to high is a 95% interval."
    if len(left := np.flatnonzero(~wanted.all(axis=1)) + 1):
        listed = ", ".join(map(str, left[:12])) + ", …" * (len(left) > 12)
        yield (
            f"Plots with blank counts, which are left out for those classes: {listed}. "
            "Skipping those that look right or hard biases the total. Type 0 for an absent class."
        )
    if wanted.shape[1] < len(record.classes) or done < min(MIN_PLOTS, population) or record.zones:
        yield f"A class or a zone has an interval once {MIN_PLOTS} of its plots are checked."
    if absent := [each.name for each in record.zones if not each.area]:
        yield f"Zones on none of the images: {len(absent)}, such as {absent[0]!r}."
    if MIN_PLOTS <= done < population:
        needed = plots_to_halve(done, population)
        again = f" Repeat `sample` with --plots {needed}, and no --overwrite." * (
            needed > len(true)
        )
        yield f"About {needed - done} more plots would halve the interval.{again}"
