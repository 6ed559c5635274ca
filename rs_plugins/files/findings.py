"""The errors and warnings that are collected while a dataset is read."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rs_plugins.errors import InputError


@dataclass
class _Note:
    is_omission: bool
    total: int = 0
    places: list[str] = field(default_factory=list)


class Findings:
    """Collects faults (errors) and notes (warnings, which are counted by their text).

    A fault is raised at once, unless ``stop_at_fault`` is off so that all can be listed.
    """

    EXAMPLES = 10

    def __init__(self, stop_at_fault: bool = True) -> None:
        self.stop_at_fault = stop_at_fault
        self.faults: list[str] = []
        self._notes: dict[str, _Note] = {}

    def fault(self, message: str) -> None:
        if self.stop_at_fault:
            raise InputError(message)
        self.faults.append(message)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Treat an ``InputError`` in the block as a fault."""
        try:
            yield
        except InputError as error:
            if self.stop_at_fault:
                raise
            self.faults.append(str(error))

    def note(self, what: str, where: object, count: int = 1, is_omission: bool = False) -> None:
        """Record ``count`` more cases of ``what``. A count of 0 or False records nothing."""
        if count:
            note = self._notes.setdefault(what, _Note(is_omission))
            note.total += int(count)
            if len(note.places) <= self.EXAMPLES and str(where) not in note.places:
                note.places.append(str(where))

    def leave_out(self, what: str, where: object, count: int = 1) -> None:
        """Note something in the dataset that is not used."""
        self.note(what, where, count, is_omission=True)

    def _sentence(self, what: str) -> str:
        note = self._notes[what]
        places = ", ".join(note.places[: self.EXAMPLES])
        more = " and more" * (len(note.places) > self.EXAMPLES)
        return f"{what}{', left out' * note.is_omission}: {note.total} ({places}{more})."

    @property
    def notes(self) -> list[str]:
        return list(map(self._sentence, self._notes))

    @property
    def omissions(self) -> list[str]:
        """A phrase for each kind of thing that was left out, with its first example."""
        return [
            f"{what[0].lower()}{what[1:]}: {note.total} "
            f"({note.places[0]}{', …' * (len(note.places) > 1)})"
            for what, note in self._notes.items()
            if note.is_omission
        ]

    @property
    def other_notes(self) -> list[str]:
        return [self._sentence(what) for what, note in self._notes.items() if not note.is_omission]

    def log(self) -> None:
        for note in self.notes:
            logging.getLogger(__name__).warning(note)
