"""Messages and progress bars, on standard error."""

import gc
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from importlib import import_module
from typing import TypeVar

# When standard error is not a terminal, a line of progress is printed this often.
LINE_SECONDS = 30

Item = TypeVar("Item")
Advance = Callable[..., None]
"""Called with the number of newly finished items, and optionally a ``note`` or a new ``total``."""


def say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr, flush=True)


@contextmanager
def progress(
    title: str, total: int, unit: str, done: int = 0, shown: bool = True
) -> Iterator[Advance]:
    """Show progress as a bar in a terminal, and otherwise as an occasional line."""
    if not shown:
        yield lambda *_, **__: None
    elif sys.stderr.isatty():
        yield from _bar(title, total, unit, done)
    else:
        yield _lines(title, total, unit, done)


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


def _lines(title: str, expected: int, unit: str, done: int) -> Advance:
    done_before = done
    began = printed = time.monotonic()

    def advance(count: int = 1, note: str = "", total: int | None = None) -> None:
        nonlocal done, expected, printed
        done, expected, now = done + count, total or expected, time.monotonic()
        if now - printed >= LINE_SECONDS and done > done_before:
            left = timedelta(
                seconds=round((now - began) * (expected - done) / (done - done_before))
            )
            status = ", ".join(filter(None, (f"{done} of {expected} {unit}", note)))
            say(f"{title}: {status}, {left} left")
            printed = now

    return advance


@contextmanager
def quietly() -> Iterator[None]:
    """Suppress standard output, and log messages below the level of an error."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(None):
            yield
    finally:
        logging.disable(disabled)


def import_quietly(*names: str) -> None:
    """Import modules without the notices that OneDL's packages print about missing extras."""
    if loggers := sys.modules.get("mmengine.logging"):
        # Create the logger first, or it would keep writing to the silenced stream.
        loggers.MMLogger.get_current_instance()
    # Garbage collection would take a fifth of the import time, and free almost nothing.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with quietly():
            for name in names:
                import_module(name)
    finally:
        if was_collecting:
            gc.enable()
