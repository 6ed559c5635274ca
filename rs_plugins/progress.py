"""Telling the user what is going on, on standard error."""

import gc
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from importlib import import_module
from typing import TypeVar

# Away from a terminal, a line is printed this often.
LINE_SECONDS = 30

Item = TypeVar("Item")
Advance = Callable[..., None]
"""Takes how many more are done, and perhaps a ``note`` or a new ``total``."""


def say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr, flush=True)


@contextmanager
def progress(
    title: str, total: int, unit: str, done: int = 0, shown: bool = True
) -> Iterator[Advance]:
    """A bar in a terminal, and otherwise an occasional line."""
    if not shown:
        yield lambda *_, **__: None
    elif sys.stderr.isatty():
        yield from _bar(title, total, unit, done)
    else:
        yield _Lines(title, total, unit, done)


def tracked(items: Iterable[Item], title: str, total: int, unit: str) -> Iterator[Item]:
    with progress(title, total, unit) as advance:
        for item in items:
            yield item
            advance()


def _bar(title: str, total: int, unit: str, done: int) -> Iterator[Advance]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TextColumn(f"{unit} {{task.fields[note]}}", markup=False),
        rich.TimeRemainingColumn(),
        rich.TextColumn("left"),
    )
    options = dict(transient=True, refresh_per_second=4, speed_estimate_period=120)
    with rich.Progress(*columns, console=Console(stderr=True), **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task(title, total=total, completed=done, note="")

        def advance(count: int = 1, note: str = "", total: int | None = None) -> None:
            bar.update(task, advance=count, note=note, total=total)

        yield advance


class _Lines:
    def __init__(self, title: str, total: int, unit: str, done: int) -> None:
        self.title, self.total, self.unit, self.first, self.done = title, total, unit, done, done
        self.began = self.said = time.monotonic()

    def __call__(self, count: int = 1, note: str = "", total: int | None = None) -> None:
        self.done, self.total, now = self.done + count, total or self.total, time.monotonic()
        if now - self.said >= LINE_SECONDS and self.done > self.first:
            left = (now - self.began) * (self.total - self.done) / (self.done - self.first)
            parts = f"{self.done} of {self.total} {self.unit}", note
            say(f"{self.title}: {', '.join(filter(None, parts))}, {timedelta(0, round(left))} left")
            self.said = now


@contextmanager
def quietly() -> Iterator[None]:
    """Without what a library prints, or logs short of an error."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(None):
            yield
    finally:
        logging.disable(disabled)


def import_quietly(*names: str) -> None:
    """OneDL's packages print and log what they could not import of its own platform."""
    if loggers := sys.modules.get("mmengine.logging"):
        # Made now, or it would keep the silenced stream.
        loggers.MMLogger.get_current_instance()
    # The collector would spend a fifth of the time looking through objects that are to stay.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with quietly():
            for name in names:
                import_module(name)
    finally:
        if was_collecting:
            gc.enable()
