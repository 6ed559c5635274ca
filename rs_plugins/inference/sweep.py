"""Running a model over scenes: each is planned, run window by window, and joined."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import shapely

from rs_plugins.datasets.dataset import evenly
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import digest
from rs_plugins.imagery.scene import shape_of_mask
from rs_plugins.inference import batches
from rs_plugins.inference.batches import Failure, Job, ProcessGroup, Tile
from rs_plugins.inference.familiarity import Watch
from rs_plugins.inference.journal import Arrays, Journal
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.tasks.base import Task
from rs_plugins.progress import Advance, progress
from rs_plugins.tiling.plan import Step, TilePlan
from rs_plugins.tiling.preprocessing import Tiling
from rs_plugins.tiling.views import View, north_up, views_for

if TYPE_CHECKING:
    from rs_plugins.inference.model import Model

_SMALLEST_FALLBACK = 256
# The journal keeps each tile's mask of no-data and its statistics under these keys, beside the
# arrays of its task.
_UNSEEN, _STATISTICS = "unseen", "statistics"
_WATCHED_TILES = 200
Result = TypeVar("Result")
Finish = Callable[[Job, Any, Callable[[], np.ndarray]], Result]
"""Takes a scene's job, its joined result, and a function that gives the ground that was seen."""


class Runner(Protocol):
    batch_pixels: int
    """The most pixels that one batch may have."""

    def __call__(self, tiles: list[np.ndarray]) -> Sequence[Any]:
        """From equally large ``(H, W, C)`` tiles to each one's ``Objects``, or its densities.

        It raises ``MemoryError`` if they are too large.
        """


@dataclass
class Sweep:
    """One attempt at some scenes, with one size of tile."""

    task: Task
    runner: Runner
    tiling: Tiling
    views: Sequence[View]
    journal: Journal
    group: ProcessGroup
    advance: Advance
    watch: Watch
    _steps: int = 0

    def over(
        self,
        sources: Mapping[str, SceneSource],
        finish: Finish[Any],
        results: dict[str, Any],
        failures: dict[str, str],
    ) -> None:
        """Add each scene to ``results`` or ``failures`` as soon as it is done."""
        jobs = {}
        for name, source in sources.items():
            try:
                jobs[name] = self._planned(name, source)
            except InputError as error:
                failures[name] = batches.error_naming(error, source.label)
        while jobs:
            wider: dict[str, TilePlan] = {}
            with closing(self._run(list(jobs.values()), failures)) as finished:
                for job in finished:
                    joined = self.task.join(job, partial(self._task_entry, job))
                    if isinstance(joined, TilePlan):
                        wider[job.name] = joined
                        continue
                    self.watch.add(job.source.label, joined, self._statistics(job))
                    try:
                        results[job.name] = finish(job, joined, partial(self._seen, job))
                    except InputError as error:
                        failures[job.name] = batches.error_naming(error, job.source.label)
                    self.journal.release(job.key)
            for finished, failed, widened in self.group.all_gather((results, failures, wider)):
                results.update(finished)
                failures.update(failed)
                wider.update(widened)
            jobs = {name: replace(jobs[name], plan=wider[name]) for name in sorted(wider)}

    def _task_entry(self, job: Job, step: Step) -> Arrays:
        entry = self.journal.read(job.key, step)
        return {key: it for key, it in entry.items() if key not in (_UNSEEN, _STATISTICS)}

    def _statistics(self, job: Job) -> Iterator[np.ndarray]:
        for window in evenly(np.flatnonzero(job.plan.grids[0].wanted).tolist(), _WATCHED_TILES):
            yield self.journal.read(job.key, Step(0, window, 0))[_STATISTICS]

    def _seen(self, job: Job) -> np.ndarray:
        """Shapes in the scene's pixels that do not overlap: the ground that the network saw."""
        grid, area = job.plan.grids[0], job.source.area
        windows = np.flatnonzero(grid.wanted)
        shapes = shapely.box(*grid.cores[windows].T)
        for row, window in enumerate(windows.tolist()):
            unseen = self.journal.read(job.key, Step(0, window, 0))[_UNSEEN]
            if unseen.size:
                shapes[row] -= shape_of_mask(unseen, grid.windows[window])
            if area:
                shapes[row] &= shapely.union_all(
                    area.shapes[area.near(grid.cores[window])] & shapely.box(*grid.cores[window])
                )
        return shapes

    def _planned(self, name: str, source: SceneSource) -> Job:
        zoom, resampling = source.magnification(self.task.card.preprocessing)
        where = dict(cover=source.cover, area=source.area)
        aligned = self.task.aligned_tiles
        # Shadows have a direction, so a model may find less in a scene that is stored south up.
        views = self.views if aligned else [it.after(north_up(source.place)) for it in self.views]
        tilings = [self.tiling]
        while source.cover and (size := tilings[-1].size // 2) >= 4 * max(self.tiling.overlap, 128):
            # Along a narrow corridor of sheets, large tiles would be mostly empty.
            tilings.append(Tiling(size, self.tiling.overlap))
        plans = (
            TilePlan.of(source.size, zoom, it, views, aligned=aligned, **where) for it in tilings
        )
        plan = min(plans, key=lambda each: each.pixels)
        states = [each.state for each in source.locations]
        key = digest(name, states, zoom, self.tiling)
        return Job(name, source, plan, key, resampling)

    def _run(self, jobs: list[Job], failures: dict[str, str]) -> Generator[Job, None, None]:
        """Yield the jobs that this process is to join, once the journal has all their steps."""
        # Windows are dealt out before the journal is read, since other processes are adding to it.
        turns, group = itertools.count(), self.group
        work = []
        for job in jobs:
            windows = itertools.groupby(job.plan.steps(), lambda step: step[:2])
            own = [
                step
                for _, steps in windows
                if next(turns) % group.size == group.rank
                for step in steps
            ]
            work.append((job, [step for step in own if not self.journal.has(job.key, step)]))
        self._steps += sum(len(steps) for _, steps in work)
        self.advance(0, total=self._steps)
        with closing(
            batches.run_windows(work, self._consume, self.runner.batch_pixels)
        ) as outcomes:
            for each in outcomes:
                if isinstance(each, Failure):
                    failures[each.job.name] = each.message
                elif group.size == 1:
                    yield each
        if group.size > 1:
            for failed, scenes in group.all_gather((failures, self.journal.scenes)):
                failures.update(failed)
                for key, steps in scenes.items():
                    self.journal.scenes.setdefault(key, {}).update(steps)
            yield from [job for job in jobs if job.name not in failures][group.rank :: group.size]

    def _consume(self, tiles: list[Tile]) -> None:
        pixels = [tile.pixels for tile in tiles if tile.pixels is not None]
        for tile, result in zip(tiles, self._results(pixels) or [None], strict=True):
            entry = self.task.journal_entry(tile, result)
            entry = entry | {
                _STATISTICS: np.empty(0) if tile.statistics is None else tile.statistics
            }
            self.journal.record(tile.job.key, tile.step, entry | {_UNSEEN: tile.unseen})
        self.advance(len(tiles))

    def _results(self, tiles: list[np.ndarray]) -> Sequence[Any]:
        try:
            return self.runner([self._padded(tile) for tile in tiles]) if tiles else []
        except MemoryError:
            if len(tiles) == 1:
                raise
        return [self._results([tile])[0] for tile in tiles]

    def _padded(self, tile: np.ndarray) -> np.ndarray:
        """Pad a tile as a stock pipeline's ``Pad`` step would."""
        settings, size = self.task.card.preprocessing, tile.shape[1::-1]
        least = (self.tiling == settings.tiling and settings.pad_to) or (0, 0)
        width, height = -(-np.maximum(size, least) // settings.pad_divisor) * settings.pad_divisor
        if (width, height) == size:
            return tile
        padded = np.empty((height, width, tile.shape[2]), tile.dtype)
        padded[:] = np.resize(settings.pad_value, tile.shape[2])
        padded[: size[1], : size[0]] = tile
        return padded


def sweep(
    model: "Model",
    sources: Mapping[str, SceneSource],
    finish: Finish[Result],
    *,
    journal: Journal | None = None,
    group: ProcessGroup = ProcessGroup(),
    title: str | None = None,
    watched: bool = False,
) -> tuple[dict[str, Result], dict[str, str]]:
    """Plan, run and join each scene. Progress is shown if it has a ``title``.

    A ``watched`` run says so if the imagery is unfamiliar to the model.

    Returns:
        What ``finish`` made of each scene's result, and the message of each scene that failed.
    """
    results, failures = dict[str, Any](), dict[str, str]()
    tiling, journal = model.tiling, journal or Journal()
    watch = Watch(model.card)
    views = views_for(model.options.tta, model.options.scales)
    with progress(title or "", 0, "tiles", shown=bool(title) and group.rank == 0) as advance:
        while left := [name for name in sources if name not in results and name not in failures]:
            attempt = Sweep(model.task, model.runner, tiling, views, journal, group, advance, watch)
            try:
                attempt.over({name: sources[name] for name in left}, finish, results, failures)
            except MemoryError:
                tiling = _halved(tiling, group)
    if watched:
        watch.warn()
    return {name: results[name] for name in sources if name in results}, failures


def sweep_all(
    model: "Model",
    sources: Sequence[SceneSource],
    finish: Callable[[Any], Any] = lambda result: result,
    **how: Any,
) -> list[Any]:
    """The same for a list of scenes, of which none may fail."""
    numbered = {str(number): source for number, source in enumerate(sources)}
    results, failures = sweep(model, numbered, lambda job, result, seen: finish(result), **how)
    if failures:
        raise InputError(next(iter(failures.values())))
    return list(results.values())


def _halved(tiling: Tiling, group: ProcessGroup) -> Tiling:
    size = tiling.size // 64 * 32
    if size < _SMALLEST_FALLBACK or group.size > 1:
        raise InputError("Memory ran out. Free some, or pass a smaller --tile-size.") from None
    logging.getLogger(__name__).warning(f"Memory ran out, so tiles shrink to {size} pixels.")
    return Tiling(size, min(tiling.overlap, size // 2))
