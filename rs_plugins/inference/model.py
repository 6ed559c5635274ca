"""A trained model: a card, and a runner for its network."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from rs_plugins.errors import InputError
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.card import DENSITY, ModelCard
from rs_plugins.inference.detected import Detected
from rs_plugins.inference.running import Job, Team
from rs_plugins.inference.selection import confident
from rs_plugins.inference.sources import Opener, Source
from rs_plugins.inference.sweep import Request, Runner, Sweep
from rs_plugins.progress import progress
from rs_plugins.scenes.preprocessing import Tiling
from rs_plugins.scenes.views import views_for

LEAST_OVERLAP = 32
_SMALLEST_FALLBACK = 256
Result = TypeVar("Result")


@dataclass(frozen=True)
class Model:
    """What :func:`load_model` returns."""

    card: ModelCard
    runner: Runner
    origin: object = None
    """Equal for two models with the same weights."""
    tiles: Tiling | None = None

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    @property
    def score_thresholds(self) -> dict[str, float]:
        return self.card.thresholds

    @property
    def tiling(self) -> Tiling:
        return self.tiles or self.card.preprocessing.tiling

    @property
    def identity(self) -> object:
        """Equal for two models that give the same results."""
        return self.origin, self.card, self.tiling

    def with_tiles(self, size: int | None = None, overlap: int | None = None) -> "Model":
        """The same model, on other tiles."""
        usual = self.tiling
        if not size and overlap is None:
            return self
        least = min(usual.overlap, max(LEAST_OVERLAP, round((self.card.object_length or 0) / 2)))
        if overlap is None:
            # With less context round its tiles, a density model would count otherwise.
            quarter = max(least, min(usual.overlap, (size or 0) // 4))
            overlap = usual.overlap if self.card.kind == DENSITY else quarter
        if overlap < least:
            raise InputError(
                f"A tile overlap of {overlap} is too small to join objects. Give --tile-overlap "
                f"{least} or more."
            )
        tiles = Tiling(size, overlap) if size else usual._replace(overlap=overlap)
        return replace(self, tiles=tiles.checked())

    def detect(
        self,
        image: Any,
        *,
        tta: bool = False,
        scales: Sequence[float] | None = None,
        gsd: float | None = None,
        bands: Choice | None = None,
    ) -> Detected:
        """Every detection in one scene, doubtful ones too.

        Args:
            image: A path, an open rasterio dataset, or an array with its bands first or last.
            tta: Let quarter turns, flips and scales vote.
            scales: The magnifications that vote.
            gsd: Metres a pixel, in place of what the image says.
            bands: Those to read, by number or by name.
        """
        self.require_boxes()
        source = Opener(self.card.preprocessing, bands, gsd).anything(image)
        found, failures = self.process(
            {"": source}, lambda job, objects: objects, Request(views_for(tta, scales))
        )
        if failures:
            raise InputError(failures[""])
        return Detected(**found[""].columns, card=self.card, source=source)

    def confident(self, objects: Any, min_score: float | None = None) -> Any:
        """Those from ``min_score``, or else their class's threshold, up; one for each object."""
        sure = confident(objects, self.card, min_score)
        return replace(sure, min_score=min_score) if isinstance(sure, Detected) else sure

    def require_boxes(self) -> None:
        if self.card.kind == DENSITY:
            raise InputError("This model counts, and finds no boxes. Use `rs-plugins count`.")

    def process(
        self, sources: Mapping[str, Source], finish: Callable[[Job, Any], Result], request: Request
    ) -> tuple[dict[str, Result], dict[str, str]]:
        """Plan, run and join. ``finish`` gets each scene's ``Objects`` or ``DensityMap``.

        Returns:
            What ``finish`` gave for each scene, and the message of each that failed.
        """
        results: dict[str, Any] = {}
        failures: dict[str, str] = {}
        model, shown = self, bool(request.title) and request.team.rank == 0
        with progress(request.title or "", 0, "tiles", shown=shown) as advance:
            while left := [
                name for name in sources if name not in results and name not in failures
            ]:
                sweep = Sweep(model.card, model.runner, model.tiling, request, advance)
                try:
                    sweep.over({name: sources[name] for name in left}, finish, results, failures)
                except MemoryError:
                    model = model._with_smaller_tiles(request.team)
        return {name: results[name] for name in sources if name in results}, failures

    def _with_smaller_tiles(self, team: Team) -> "Model":
        size = self.tiling.size // 64 * 32
        if size < _SMALLEST_FALLBACK or team.size > 1:
            raise InputError("Memory ran out. Free some, or pass a smaller --tile-size.") from None
        logging.getLogger(__name__).warning(f"Memory ran out, so tiles shrink to {size} pixels.")
        return replace(self, tiles=Tiling(size, min(self.tiling.overlap, size // 2)))
