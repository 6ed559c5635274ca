"""What detectors and counters share in taking whole scenes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from torch import nn

from rs_plugins.errors import InputError
from rs_plugins.formats.raster import Raster, open_raster
from rs_plugins.scenes.preprocessing import Preprocessing


class SceneModel:
    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        self.model: Any = model.eval()
        self.preprocessing = preprocessing

    @contextmanager
    def opened(self, path: Path, bands: Sequence[int] | None = None) -> Iterator[Raster]:
        """``bands`` replace the model's own choice, and are trusted to fit it."""
        with open_raster(path, bands or self.preprocessing.bands) as raster:
            if not bands:
                self.preprocessing.check_bands(raster)
            try:
                yield raster
            except InputError as error:
                raise InputError(
                    str(error) if str(path) in str(error) else f"{path}: {error}"
                ) from None

    @torch.no_grad()
    def test_step(self, tiles: Sequence[np.ndarray]) -> list[DetDataSample]:
        """On equally large RGB images."""
        shape = tiles[0].shape[:2]
        # The model is told of no resizing: MMRotate undoes it wrongly when the two factors differ.
        about = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        images = (torch.from_numpy(cv2.cvtColor(tile, cv2.COLOR_RGB2BGR)) for tile in tiles)
        batch = dict(
            inputs=[image.permute(2, 0, 1) for image in images],
            data_samples=[DetDataSample(metainfo=about) for _ in tiles],
        )
        return self.model.test_step(batch)
