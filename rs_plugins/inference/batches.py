"""Running the windows of many scenes: read ahead, batched, and shared among processes."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.imagery.validity import collar_in
from rs_plugins.inference.familiarity import statistics_of
from rs_plugins.inference.sources import SceneSource
from rs_plugins.tiling.plan import Step, TilePlan

_BATCHES_AHEAD = 2
_MASK_SIDE = 256


class ProcessGroup:
    """The processes that share a run, as in ``torch.distributed``. This class is one alone."""

    rank, size = 0, 1

    def all_gather(self, value: Any) -> list[Any]:
        """Every process's value, in every process."""
        return [value]


@dataclass(frozen=True, eq=False)
class Job:
    """A scene and its windows, as data that can be pickled."""

    name: str
    source: SceneSource
    plan: TilePlan
    key: str
    """Names the scene in the journal. It changes with the pixels and with the tiles."""
    resampling: float
    """The factor that brings the scene to the resolution of the training images."""


class Tile(NamedTuple):
    job: Job
    step: Step
    pixels: np.ndarray | None
    """Turned and flipped for the step's view. None if the tile is all no-data."""
    shape: Sequence[int]
    valid: np.ndarray | None
    unseen: np.ndarray
    """A coarse mask of the tile's no-data and fill. It is empty if there is none."""
    statistics: np.ndarray | None


class Failure(NamedTuple):
    job: Job
    message: str


def error_naming(error: InputError, label: object) -> str:
    return str(error) if str(label) in str(error) else f"{label}: {error}"


def _unseen(values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    step = max(1, max(values.shape[:2]) // _MASK_SIDE)
    coarse = (
        np.s_[step // 2 :: step, step // 2 :: step] if min(values.shape[:2]) > step else np.s_[:]
    )
    unseen = collar_in(values[coarse]) | (False if valid is None else ~valid[coarse])
    return unseen[:1, :1] if unseen.all() else unseen if unseen.any() else unseen[:0, :0]


def _tiles(job: Job, steps: Sequence[Step], estimated: list[object]) -> Iterator[Tile]:
    blank = 0
    with job.source.open() as scene:
        for (number, window), views in itertools.groupby(steps, lambda step: step[:2]):
            grid = job.plan.grids[number]
            values, valid = scene.resampled(
                grid.windows[window].tolist(), grid.zoom, job.resampling
            )
            is_blank = valid is not None and not valid.any()
            unseen, statistics = _unseen(values, valid), statistics_of(values, valid)
            for step in views:
                blank += is_blank
                shown = None if is_blank else grid.views[step.view].of(values)
                yield Tile(job, step, shown, values.shape, valid, unseen, statistics)
        if scene.is_estimated:
            estimated.append(job.source.label)
    if blank == sum(len(grid.windows) * len(grid.views) for grid in job.plan.grids):
        logging.getLogger(__name__).warning(f"{job.source.label} is all no-data.")


def _batches(
    work: Sequence[tuple[Job, Sequence[Step]]], most_pixels: int, estimated: list[object]
) -> Generator[list[Tile] | Failure, None, None]:
    """Batch tiles of the same shape, also from different scenes."""
    waiting: dict[tuple[int, ...], list[Tile]] = {}
    for job, steps in work:
        try:
            for tile in _tiles(job, steps, estimated):
                if tile.pixels is None:
                    yield [tile]
                    continue
                height, width = shape = tile.pixels.shape[:2]
                waiting.setdefault(shape, []).append(tile)
                if (len(waiting[shape]) + 1) * height * width > most_pixels:
                    yield waiting.pop(shape)
                elif len(waiting) > 8:
                    yield waiting.pop(next(iter(waiting)))
        except InputError as error:
            yield Failure(job, error_naming(error, job.source.label))
    yield from waiting.values()


def _read_ahead(items: Generator[Any, None, None]) -> Iterator[Any]:
    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(next, items, None) for _ in range(_BATCHES_AHEAD))
        try:
            while (item := coming.popleft().result()) is not None:
                coming.append(pool.submit(next, items, None))
                yield item
        finally:
            for each in coming:
                each.cancel()
            pool.submit(items.close)


def run_windows(
    work: Sequence[tuple[Job, Sequence[Step]]],
    consume: Callable[[list[Tile]], object],
    most_pixels: int,
) -> Generator[Job | Failure, None, None]:
    """Yield each job once ``consume`` has had all its tiles, or its failure."""
    left, estimated = {job: len(steps) for job, steps in work}, list[object]()
    yield from (job for job, steps in work if not steps)
    for batch in _read_ahead(_batches([each for each in work if each[1]], most_pixels, estimated)):
        if isinstance(batch, Failure):
            if left[batch.job] > 0:
                yield batch
            left[batch.job] = -1
            continue
        consume(batch)
        for tile in batch:
            left[tile.job] -= 1
            if not left[tile.job]:
                yield tile.job
    if estimated:
        others = f" and {len(estimated) - 1} more" * (len(estimated) > 1)
        logging.getLogger(__name__).warning(
            f"{estimated[0]}{others}: the values are of another range than the model's training "
            "images, so a stretch is estimated from each scene."
        )
