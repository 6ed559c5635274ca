"""A trained model: a card, and a runner for its network."""

from dataclasses import dataclass, replace
from typing import Any

from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.detected import Detected
from rs_plugins.inference.options import Options
from rs_plugins.inference.sources import SourceOpener
from rs_plugins.inference.sweep import Runner, sweep_all
from rs_plugins.inference.tasks import task_of
from rs_plugins.inference.tasks.base import Task
from rs_plugins.tiling.preprocessing import MAX_ENLARGEMENT, MAX_REDUCTION, Tiling

LEAST_OVERLAP = 32


@dataclass(frozen=True)
class Model:
    """What :func:`load_model` returns."""

    card: ModelCard
    runner: Runner
    origin: Location | None = None
    """The file that its weights came from."""
    options: Options = Options()

    def __post_init__(self) -> None:
        _ = self.tiling  # Refuses tiles that do not suit the model, before any work is done.
        if (
            self.options.zoom is not None
            and not 1 / MAX_REDUCTION <= self.options.zoom <= MAX_ENLARGEMENT
        ):
            raise InputError(f"The zoom must be from 1/{MAX_REDUCTION} to {MAX_ENLARGEMENT}.")

    @property
    def classes(self) -> list[str]:
        """The class names, which the labels of its detections index."""
        return list(self.card.classes)

    @property
    def score_thresholds(self) -> dict[str, float]:
        """The score from which each class's detections are counted."""
        return self.card.thresholds

    @property
    def task(self) -> Task:
        return task_of(self.card, self.options.min_score)

    @property
    def opener(self) -> SourceOpener:
        return SourceOpener(
            self.card.preprocessing, self.options.bands, self.options.gsd, self.options.zoom
        )

    @property
    def identity(self) -> object:
        """Equal for two models that give the same results."""
        options = replace(self.options, device=None, overwrite=False, launcher="none")
        return self.origin and self.origin.state, self.card, options

    @property
    def tiling(self) -> Tiling:
        usual = self.card.preprocessing.tiling
        size, overlap = self.options.tile_size, self.options.tile_overlap
        least = min(usual.overlap, max(LEAST_OVERLAP, round((self.card.object_length or 0) / 2)))
        tiles = Tiling(size, usual.overlap) if size else usual
        if overlap is None:
            overlap = max(least, self.task.overlap_for(tiles)) if size else usual.overlap
        if overlap < least:
            raise InputError(
                f"A tile overlap of {overlap} is too small to join objects. Give --tile-overlap "
                f"{least} or more."
            )
        return tiles._replace(overlap=overlap).checked()

    def with_tiles(self, size: int | None = None, overlap: int | None = None) -> "Model":
        """The same model, on other tiles.

        Args:
            size: The side of a tile in pixels. By default it stays as it is.
            overlap: The pixels that neighbouring tiles share. By default it suits the size.
        """
        size = size or self.options.tile_size
        return replace(self, options=replace(self.options, tile_size=size, tile_overlap=overlap))

    def detect(self, image: Any, **options: Any) -> Detected:
        """Every detection in one scene, doubtful ones too.

        Args:
            image: A path, an open rasterio dataset, or an array with its bands first or last.
            **options: Those of :class:`Options` that say how a scene is read and run, such as
                ``bands``, ``gsd``, ``zoom``, ``tta`` and ``scales``.
        """
        if unusable := options.keys() & {"config", "device", "launcher", "overwrite"}:
            raise InputError(f"detect takes no {min(unusable)}. Give it to load_model or predict.")
        model = replace(self, options=replace(self.options, **options))
        task, source = model.task.as_detector(), model.opener.anything(image)
        (found,) = sweep_all(model, [source])
        return Detected(**found.columns, task=task, source=source)

    def confident(self, objects: Any, min_score: float | None = None) -> Any:
        """The detections that count, with one class for each object.

        Args:
            objects: What ``detect`` returned.
            min_score: Keep those from this score up, in place of each class's threshold.
        """
        task = task_of(self.card, min_score).as_detector()
        kept = task.counted(objects)
        return replace(kept, task=task) if isinstance(kept, Detected) else kept
