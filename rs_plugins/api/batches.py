"""One job on many images: it shows its progress, survives bad files, and goes on after a stop."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import get_rank, get_world_size
from rich.console import Console
from rich.progress import Progress as ProgressBar

from rs_plugins.api.processes import gathered
from rs_plugins.api.progress import Progress
from rs_plugins.errors import InputError

Arrays = dict[str, np.ndarray]
Work = Callable[[Path, Callable[[float], object]], Arrays]
"""Takes an image, and a function to tell each share of it that is done."""


class SomeImagesFailed(InputError):
    """The other images were finished and written, and are in ``result``."""

    def __init__(self, failures: dict[str, str], result: Any) -> None:
        count = f"{len(failures)} of {len(failures) + len(result)} images failed"
        again = f"{count}. The same command will try only those again:"
        super().__init__("\n".join([*[again] * bool(result), *failures.values()]))
        self.failures, self.result = failures, result


class Batch:
    def __init__(self, images: Mapping[str, Path], progress: Progress | None, shared: bool) -> None:
        self.images, self.progress = images, progress
        self.rank: int = get_rank() if shared else 0
        self.processes: int = get_world_size() if shared else 1
        self.failures: dict[str, str] = {}

    def run(self, title: str, work: Work) -> dict[str, Arrays]:
        """The result of each image that did not fail, from all the processes."""
        own = list(self.images.items())[self.rank :: self.processes]
        outcomes: dict[str, Arrays | str] = {}
        with ProgressBar(
            console=Console(stderr=True), transient=True, disable=self.rank > 0
        ) as bar:
            task = bar.add_task(title, total=len(own))
            for name, path in own:
                try:
                    outcomes[name] = self._one(path, work, functools.partial(bar.advance, task))
                except InputError as error:
                    outcomes[name] = str(error)
                bar.update(task, completed=len(outcomes))
        if self.processes > 1:
            outcomes = {name: each for part in gathered(outcomes) for name, each in part.items()}
        self.failures = {name: each for name, each in outcomes.items() if isinstance(each, str)}
        return {name: each for name in self.images if not isinstance(each := outcomes[name], str)}

    def _one(self, path: Path, work: Work, advance: Callable[[float], object]) -> Arrays:
        if self.progress and (arrays := self.progress.recall(path)):
            return arrays
        arrays = work(path, advance)
        if self.progress:
            self.progress.record(path, arrays)
        return arrays

    def finish(self, result: Mapping[str, Any], write_all: Callable[[], None]) -> None:
        if self.progress and self.rank == 0:
            if result:
                write_all()
            if not (result and self.failures):
                self.progress.finish()
        if self.failures:
            raise SomeImagesFailed(self.failures, result)
