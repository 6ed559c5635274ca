"""An MMDetection model as a function from a scene's pixels to its objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from torch import nn

from rs_plugins.formats.objects import Objects
from rs_plugins.models.common.boxes import as_quads
from rs_plugins.scenes.detection import detect_scene


@dataclass(frozen=True)
class Preprocessing:
    """How a scene reaches the model. The model's own preprocessor normalises and pads."""

    tile_size: int = 2048
    """Scenes up to this size go through in one piece."""
    tile_overlap: int = 512
    fit: Sequence[int] | None = None
    """Resize each piece to fit these two sides, keeping its shape. None keeps its resolution."""


def objects_of(instances: Any) -> Objects:
    """The record of a model's ``pred_instances``, whatever kind of box it predicts."""
    quads = as_quads(instances["bboxes"]).double()
    return Objects.of(
        quads.cpu().numpy(),
        instances["labels"].cpu().numpy(),
        instances["scores"].double().cpu().numpy(),
    )


class Detector:
    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        self.model: Any = model.eval()
        self.preprocessing = preprocessing

    def __call__(self, image: np.ndarray) -> Objects:
        """The objects in an ``(H, W, 3)`` 8-bit RGB scene, in its pixels."""
        return detect_scene(
            image, self._detect_piece, self.preprocessing.tile_size, self.preprocessing.tile_overlap
        )

    @torch.no_grad()
    def _detect_piece(self, image: np.ndarray) -> Objects:
        original = image.shape[:2]
        if fit := self.preprocessing.fit:
            zoom = min(max(fit) / max(original), min(fit) / min(original))
            image = cv2.resize(image, [max(1, round(side * zoom)) for side in original[::-1]])
        shape = image.shape[:2]
        # The model is told of no resizing: MMRotate undoes it wrongly when the two factors differ.
        sample = DetDataSample(
            metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        )
        pixels = torch.from_numpy(cv2.cvtColor(image, cv2.COLOR_RGB2BGR)).permute(2, 0, 1)
        found = objects_of(
            self.model.test_step(dict(inputs=[pixels], data_samples=[sample]))[0].pred_instances
        )
        return Objects.of(
            found.points * np.divide(original, shape)[::-1], found.labels, found.scores
        )
