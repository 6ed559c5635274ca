"""Time and peak memory of one call, and a table of such figures."""

import ctypes
import gc
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass
class Measured:
    seconds: float
    megabytes: float | None
    answer: Any


def _resident(field: str) -> float:
    return (
        int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    )


def _timed(call: Callable[[], Any], device: str) -> tuple[float, Any]:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    answer = call()
    wait()
    return time.perf_counter() - start, answer


def _with_peak_memory(call: Callable[[], Any], device: str) -> Measured:
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        seconds, answer = _timed(call, device)
        return Measured(seconds, (torch.cuda.max_memory_allocated() - before) / 1e6, answer)
    if sys.platform != "linux":
        seconds, answer = _timed(call, device)
        return Measured(seconds, None, answer)
    # Return freed memory to the system first, or its reuse would not show as growth.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    seconds, answer = _timed(call, device)
    return Measured(seconds, _resident("VmHWM") - before, answer)


def measure(call: Callable[[], Any], device: str = "cpu", budget: float = 1.5) -> Measured:
    """The best time of three or more calls, and one call's peak growth in memory, result included.

    A call that takes over five seconds is made only once.
    """
    result = _with_peak_memory(call, device)
    if result.seconds > 5:
        return result
    # The first call also pays for loading code.
    result = _with_peak_memory(call, device)
    spent, calls = 0.0, 0
    while spent < budget or not calls:
        seconds, _ = _timed(call, device)
        result.seconds, spent, calls = min(result.seconds, seconds), spent + seconds, calls + 1
    return result


class Table:
    """Prints Markdown rows as they are measured."""

    def __init__(self, device: str = "cpu", budget: float = 1.5) -> None:
        self.device, self.budget = device, budget
        self.disagreements: list[str] = []
        self._row("work", "by", "ms", "peak MB", "time / ours", "answer")
        self._row(*["---"] * 6)

    @staticmethod
    def _row(*cells: str) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    def show(
        self,
        work: str,
        by: str,
        result: Measured,
        ratio: str = "",
        answer: str = "",
    ) -> None:
        memory = "" if result.megabytes is None else f"{result.megabytes:,.0f}"
        milliseconds = result.seconds * 1e3
        self._row(
            work,
            by,
            f"{milliseconds:,.{0 if milliseconds >= 100 else 2}f}",
            memory,
            ratio,
            answer,
        )

    def compare(
        self,
        work: str,
        ours: Callable[[], Any],
        peers: dict[str, Callable[[], Any]],
        differing: Callable[[str, Any, Any], float | None],
    ) -> Measured:
        """``differing(peer, ours, theirs)`` gives the share of values that differ, or None."""
        mine = measure(ours, self.device, self.budget)
        self.show(work, "rs-plugins", mine)
        for name, call in peers.items():
            theirs = measure(call, self.device, self.budget)
            ratio = theirs.seconds / mine.seconds
            share = differing(name, mine.answer, theirs.answer)
            answer = "" if share is None else f"{share:.3%} differ" if share else "same"
            # shapely is the exact reference. The other peers are known to get a few pairs wrong.
            if share is not None and share > (0 if name == "shapely" else 0.01):
                self.disagreements.append(f"{work}: {name}")
            self.show(
                "",
                name,
                theirs,
                f"{ratio:,.2f}" if ratio < 10 else f"{ratio:,.0f}",
                answer,
            )
        return mine

    def finish(self) -> None:
        if self.disagreements:
            sys.exit(f"The answers disagree: {'; '.join(self.disagreements)}")
