"""The options of every call and command that runs a model on images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rs_plugins.imagery.bands import Choice


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments that ``predict``, ``count`` and ``review`` share.

    Args:
        config: Makes the model any MMRotate or MMDetection checkpoint of this config.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default the GPU, if there is one.
        min_score: Keep detections from this score up, in place of the model's own thresholds.
        bands: The bands to read, by number from 1 or by name, in place of the model's choice.
        gsd: The ground resolution in metres a pixel, in place of what the images say.
        zoom: Resize scenes by this factor, in place of any that follows from their resolution or
            that the run would find. The model's own zoom comes on top.
        tta: Use test-time augmentation: fuse the results of quarter turns, flips and scales.
        scales: The magnifications whose results are fused.
        tile_size: The side of a tile in pixels, in place of the model's.
        tile_overlap: The pixels that neighbouring tiles share, in place of the model's.
        overwrite: Replace the files of an earlier run.
        launcher: ``pytorch`` shares the tiles among torchrun's processes.
    """

    config: str | Path | None = None
    device: str | None = None
    min_score: float | None = None
    bands: Choice | None = None
    gsd: float | None = None
    zoom: float | None = None
    tta: bool = False
    scales: Sequence[float] | None = None
    tile_size: int | None = None
    tile_overlap: int | None = None
    overwrite: bool = False
    launcher: str = "none"
