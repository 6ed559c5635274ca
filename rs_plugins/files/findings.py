"""What reading a dataset found wrong or odd."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rs_plugins.errors import InputError


class Findings:
    """Faults, which stop a run, and oddities, which are counted and reported."""

    EXAMPLES = 10

    def __init__(self, stop_at_fault: bool = True) -> None:
        self.stop_at_fault = stop_at_fault
        self.faults: list[str] = []
        self._oddities: dict[str, tuple[int, list[str]]] = {}

    def fault(self, message: str) -> None:
        if self.stop_at_fault:
            raise InputError(message)
        self.faults.append(message)

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.stop_at_fault:
                raise
            self.faults.append(str(error))

    def note(self, what: str, where: object, count: int = 1) -> None:
        if count:
            total, places = self._oddities.get(what, (0, []))
            self._oddities[what] = (total + int(count), places)
            if len(places) <= self.EXAMPLES and str(where) not in places:
                places.append(str(where))

    @property
    def notes(self) -> list[str]:
        return [
            f"{what}: {total} ({', '.join(places[: self.EXAMPLES])}"
            f"{' and more' * (len(places) > self.EXAMPLES)})."
            for what, (total, places) in self._oddities.items()
        ]

    @property
    def left_out(self) -> list[str]:
        """The notes on what is not used, each with its first example."""
        return [
            f"{what[0].lower()}{what[1:]}: {total} "
            f"({places[0]}{', …' * (total > 1 and len(places) > 1)})"
            for what, (total, places) in self._oddities.items()
            if "left out" in what
        ]

    @property
    def other_notes(self) -> list[str]:
        return [
            note
            for note, what in zip(self.notes, self._oddities, strict=True)
            if "left out" not in what
        ]

    def log(self) -> None:
        for note in self.notes:
            logging.getLogger(__name__).warning(note)
