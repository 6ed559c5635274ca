"""Scenes through a runner: each is planned, run a window at a time into the journal, and joined."""

import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.files.outputs import digest
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference import running
from rs_plugins.inference.card import DENSITY, ModelCard
from rs_plugins.inference.journal import Arrays, Journal
from rs_plugins.inference.running import Failure, Job, Team, Tile
from rs_plugins.inference.sources import Source
from rs_plugins.progress import Advance
from rs_plugins.scenes import density, detection
from rs_plugins.scenes.calibration import cleaned
from rs_plugins.scenes.plan import Step, TilePlan
from rs_plugins.scenes.preprocessing import Tiling
from rs_plugins.scenes.regions import Region
from rs_plugins.scenes.views import View


class Runner(Protocol):
    batch_pixels: int
    """Tiles are given together up to this many pixels."""

    def __call__(self, tiles: list[np.ndarray]) -> Sequence[Any]:
        """From equally large ``(H, W, C)`` tiles to each one's ``Objects``, or its densities.

        It raises ``MemoryError`` if they are too large.
        """


@dataclass(frozen=True)
class Request:
    """What to do with each scene."""

    views: Sequence[View] = (View(),)
    area: Callable[[Source], Region | None] = lambda source: None
    journal: Journal = field(default_factory=Journal)
    team: Team = field(default_factory=Team)
    title: str | None = None
    """Of the progress that is shown."""


class Sweep:
    def __init__(
        self, card: ModelCard, runner: Runner, tiling: Tiling, request: Request, advance: Advance
    ) -> None:
        self.card, self.runner, self.tiling, self.request = card, runner, tiling, request
        self.journal, self.team, self.advance = request.journal, request.team, advance
        self._steps = 0

    def over(
        self,
        sources: Mapping[str, Source],
        finish: Callable[[Job, Any], Any],
        results: dict[str, Any],
        failures: dict[str, str],
    ) -> None:
        """Enters each scene in ``results`` or ``failures``, as soon as it is done."""
        jobs = {}
        for name, source in sources.items():
            try:
                jobs[name] = self._planned(name, source)
            except InputError as error:
                failures[name] = running.named(error, source.label)
        while jobs:
            wider: dict[str, TilePlan] = {}
            with closing(self._run(list(jobs.values()), failures)) as finished:
                for job in finished:
                    joined = self._joined(job)
                    if plan := self._widened(job, joined):
                        wider[job.name] = plan
                        continue
                    try:
                        results[job.name] = finish(job, self._in_area(job, joined))
                    except InputError as error:
                        failures[job.name] = running.named(error, job.source.label)
                    self.journal.release(job.key)
            for finished, failed, widened in self.team.gathered((results, failures, wider)):
                results.update(finished)
                failures.update(failed)
                wider.update(widened)
            jobs = {name: replace(jobs[name], plan=wider[name]) for name in sorted(wider)}

    def _planned(self, name: str, source: Source) -> Job:
        squaring = source.place.squaring if source.place else (1, 1)
        zoom = self.card.preprocessing.zoom_for(source.size, source.resolution, squaring)
        area, views = self.request.area(source), self.request.views
        options = dict(cover=source.cover, area=area)
        aligned = self.card.kind == DENSITY
        plan = TilePlan.of(source.size, zoom, self.tiling, views, aligned=aligned, **options)
        return Job(name, source, plan, digest(name, source.identity, zoom, self.tiling), area)

    def _run(self, jobs: list[Job], failures: dict[str, str]) -> Generator[Job, None, None]:
        """Gives the jobs that this process is to finish, once the journal has all their steps."""
        # Shared out before asking the journal, which the other processes are already writing.
        turns, team = itertools.count(), self.team
        work = []
        for job in jobs:
            windows = itertools.groupby(job.plan.steps(), lambda step: step[:2])
            own = [
                step
                for _, steps in windows
                if next(turns) % team.size == team.rank
                for step in steps
            ]
            work.append((job, [step for step in own if not self.journal.has(job.key, step)]))
        self._steps += sum(len(steps) for _, steps in work)
        self.advance(0, total=self._steps)
        with closing(running.run(work, self._consume, self.runner.batch_pixels)) as outcomes:
            for each in outcomes:
                if isinstance(each, Failure):
                    failures[each.job.name] = each.message
                elif team.size == 1:
                    yield each
        if team.size > 1:
            for failed, scenes in team.gathered((failures, self.journal.scenes)):
                failures.update(failed)
                for key, steps in scenes.items():
                    self.journal.scenes.setdefault(key, {}).update(steps)
            yield from [job for job in jobs if job.name not in failures][team.rank :: team.size]

    def _consume(self, tiles: list[Tile]) -> None:
        pixels = [tile.pixels for tile in tiles if tile.pixels is not None]
        for tile, result in zip(tiles, self._results(pixels) or [None], strict=True):
            self.journal.record(tile.job.key, tile.step, self._entry(tile, result))
        self.advance(len(tiles))

    def _results(self, tiles: list[np.ndarray]) -> Sequence[Any]:
        try:
            return self.runner([self._padded(tile) for tile in tiles]) if tiles else []
        except MemoryError:
            if len(tiles) == 1:
                raise
        return [self._results([tile])[0] for tile in tiles]

    def _padded(self, tile: np.ndarray) -> np.ndarray:
        """As a stock pipeline's ``Pad`` does it."""
        settings, size = self.card.preprocessing, tile.shape[1::-1]
        least = (self.tiling == settings.tiling and settings.pad_to) or (0, 0)
        width, height = -(-np.maximum(size, least) // settings.pad_divisor) * settings.pad_divisor
        if (width, height) == size:
            return tile
        padded = np.empty((height, width, tile.shape[2]), tile.dtype)
        padded[:] = np.resize(settings.pad_value, tile.shape[2])
        padded[: size[1], : size[0]] = tile
        return padded

    def _entry(self, tile: Tile, result: Any) -> Arrays:
        card, where = self.card, (tile.job.plan, tile.step)
        if card.kind != DENSITY:
            found = Objects.of() if result is None else result
            found = detection.in_scene(found, *where, tile.shape, tile.valid)
            return (found.levelled() if card.upright else found).columns
        if result is None:
            return dict(density=np.empty((0, 0, 0), np.float32))
        result = cleaned(result, card.density_floors, card.density_gains)
        return dict(density=density.own_part(result, *where, card.stride, tile.valid))

    def _joined(self, job: Job) -> Any:
        def recall(step: Step) -> Arrays:
            return self.journal.recall(job.key, step)

        if self.card.kind == DENSITY:
            return density.joined(
                job.plan, self.card.stride, lambda step: recall(step)["density"], job.area
            )
        objects = detection.joined(job.plan, lambda step: Objects(**recall(step)))
        # As the files will hold them, so that their score is exactly validation's.
        return objects.at(objects.quads.round(2))

    def _widened(self, job: Job, joined: Any) -> TilePlan | None:
        """An object that reaches out of the area may need windows beyond it."""
        if job.area is None or self.card.kind == DENSITY:
            return None
        bounds = joined.bounds
        return job.plan.reaching(Region(shapely.box(*bounds[job.area.touches(bounds)].T)))

    def _in_area(self, job: Job, joined: Any) -> Any:
        if job.area is None or self.card.kind == DENSITY:
            return joined
        return joined[job.area.holds(joined.centres)]
