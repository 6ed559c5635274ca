"""Which of an image's bands a model reads, and in what order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rs_plugins.errors import InputError

RGB = ("red", "green", "blue")
PLAIN_LAYOUT = "RGB or grey"
MAX_BANDS = 512
_SHORT = {"r": "red", "g": "green", "b": "blue", "ir": "nir", "n": "nir", "nir 1": "nir"}
# The first pattern that matches a band's description gives its name. None keeps the match itself.
_KNOWN = {
    r"red ?edge(?: ?\d)?|coastal|deep blue|swir ?\d?|nir ?2": None,
    r"nir|near ?(?:ir|infra ?red)|infra ?red": "nir",
    "red|green|blue": None,
}

Choice = Sequence[int | str]
"""Bands by their numbers, from 1, or by their names."""


def band_name(description: str | None) -> str | None:
    """The name in a description: ``red`` for ``Band 3 (Red)``, and None for ``Layer_3``."""
    words = " ".join(re.findall(r"[^\W_]+", (description or "").casefold()))
    for pattern, name in _KNOWN.items():
        if found := re.search(rf"\b(?:{pattern})\b", words):
            return name or found[0].replace("rededge", "red edge")
    return None if re.fullmatch(r"(band|layer|channel)? ?\d*", words) else _SHORT.get(words, words)


@dataclass(frozen=True)
class BandLayout:
    """The names that a file gives its bands, by their descriptions and by their colour tags."""

    source: object
    described: tuple[str | None, ...]
    tagged: tuple[str | None, ...]

    @property
    def names(self) -> list[str | None]:
        """Descriptions win, since GDAL tags the first three bands of any 8-bit file as RGB."""
        tags = [None] * len(self.tagged) if {*RGB, "nir"} & {*self.described} else self.tagged
        return [
            tag if tag in RGB else described or (tag if tag == "nir" else None)
            for described, tag in zip(self.described, tags, strict=True)
        ]

    def find(self, name: str | None) -> int | None:
        for names in (self.names, self.described):
            if name and names.count(name) == 1:
                return names.index(name) + 1
        return None

    @property
    def plain_choice(self) -> list[int] | None:
        """Red, green and blue, or the one grey band, if the file leaves no doubt."""
        if all(found := [self.find(colour) for colour in RGB]):
            return [number for number in found if number]
        data = [number for number, tag in enumerate(self.tagged, start=1) if tag != "alpha"]
        unnamed = not any(self.names[number - 1] for number in data)
        return data if len(data) == 1 or (len(data) == 3 and unnamed) else None

    def __str__(self) -> str:
        listed = ", ".join(name or "unmarked" for name in self.names[:12])
        count = f"{len(self.tagged)} band" + "s" * (len(self.tagged) > 1)
        return f"{count} ({listed})" if any(self.names) else f"{count}, unmarked"

    def numbers(self, choice: Choice) -> list[int]:
        choice = [choice] if isinstance(choice, str) else choice
        found = [self.find(band_name(each)) if isinstance(each, str) else each for each in choice]
        chosen = [number for number in found if number and 1 <= number <= len(self.tagged)]
        if len(chosen) < len(choice) or not 0 < len(chosen) <= MAX_BANDS:
            raise InputError(
                f"{self.source} has {self}, so the bands {list(choice)} cannot be read. Give "
                f"--bands up to {MAX_BANDS} names, or numbers from 1 to {len(self.tagged)}."
            )
        return chosen


@dataclass(frozen=True)
class Bands:
    """The bands that a model was trained on."""

    numbers: Sequence[int] | None = None
    """None for plain colour or grey."""
    names: Sequence[str | None] | None = None
    layouts: Sequence[str] = (PLAIN_LAYOUT,)
    """The band counts of the training images, such as ``5 bands``. ``numbers`` apply to those."""

    @property
    def channels(self) -> int:
        """The network's input channels. A single band is repeated into three."""
        return len(self.numbers) if self.numbers and len(self.numbers) > 1 else 3

    @classmethod
    def learnt_from(cls, layouts: Sequence[BandLayout], choice: Choice | None) -> "Bands":
        first = layouts[0]
        if not choice:
            if any(layout.plain_choice for layout in layouts) or len(first.tagged) > 3:
                return cls()
            choice = range(1, len(first.tagged) + 1)
        numbers = first.numbers(choice)
        names = [first.names[number - 1] for number in numbers]
        if not any(first.described) and any(
            name in RGB and RGB.index(name) != place for place, name in enumerate(names[:3])
        ):
            # The chosen order contradicts the colour tags, so the tags are wrong.
            names = [None] * len(numbers)
        counts = sorted({len(layout.tagged) for layout in layouts})
        return cls(tuple(numbers), tuple(names), tuple(f"{count} bands" for count in counts))

    def chosen(self, layout: BandLayout, choice: Choice | None = None) -> list[int]:
        """The bands to read in a file: the user's ``choice``, or those that match the model's."""
        if choice:
            numbers = layout.numbers(choice)
            if len(numbers) not in ({1, 3} if self.channels == 3 else {self.channels}):
                raise InputError(
                    f"The model reads {self.channels} bands, and --bands names {len(numbers)}."
                )
            return numbers
        if matching := self._matching(layout):
            return matching
        if not self.numbers:
            raise InputError(
                f"{layout.source} has {layout}, and their order cannot be known. Say which to "
                "read as red, green and blue, as in --bands 3 2 1, or which one as grey."
            )
        learnt = zip(self.numbers, self.names or [None] * len(self.numbers), strict=True)
        raise InputError(
            f"{layout.source} has {layout}, and the model learnt from "
            f"{', '.join(name or f'band {number}' for number, name in learnt)} in images of "
            f"{' or '.join(self.layouts)}. Say with --bands which of its bands are those."
        )

    def _matching(self, layout: BandLayout) -> list[int] | None:
        same_kind = f"{len(layout.tagged)} bands" in self.layouts
        if not self.numbers:
            first_ones = [1, 2, 3] if len(layout.tagged) >= 3 else [1]
            return layout.plain_choice or (first_ones if same_kind else None)
        names = self.names or [None] * len(self.numbers)
        found = [layout.find(name) for name in names]
        others = set(range(1, len(layout.tagged) + 1)).difference(found)
        if found.count(None) == 1 == len(others) and same_kind and None in names:
            found[found.index(None)] = others.pop()
        if all(found):
            return [number for number in found if number]
        if tuple(names) == RGB and layout.plain_choice and not same_kind:
            return layout.plain_choice
        if same_kind and all(
            None in (name, layout.names[number - 1]) or name == layout.names[number - 1]
            for name, number in zip(names, self.numbers, strict=True)
        ):
            return list(self.numbers)
        return None
