"""An MMDetection model as a function from a scene's pixels to its objects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import nn

from rs_plugins.engine.caps import Caps
from rs_plugins.engine.scene_model import SceneModel
from rs_plugins.errors import InputError
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.raster import Pixels
from rs_plugins.models.common.boxes import as_quads
from rs_plugins.scenes.detection import detect_scene
from rs_plugins.scenes.preprocessing import Preprocessing
from rs_plugins.scenes.views import View

# Larger batches are no faster on a CPU.
_BATCH_PIXELS = {"cpu": 1 << 20, "gpu": 1 << 23}


def objects_of(instances: Any) -> Objects:
    """The record of a model's ``pred_instances``, whatever kind of box it predicts."""
    quads = as_quads(instances["bboxes"]).double()
    return Objects.of(
        quads.cpu().numpy(),
        instances["labels"].cpu().numpy(),
        instances["scores"].double().cpu().numpy(),
    )


class Detector(SceneModel):
    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        self.proposal_label: int | None = None
        """If set, the RPN's proposals are reported too, as objects of this class."""
        super().__init__(model, preprocessing)
        self.caps = Caps(model)

    def __call__(
        self,
        scene: Pixels,
        resolution: float | None = None,
        views: Sequence[View] = (View(),),
        advance: Callable[[float], object] = lambda share: None,
    ) -> Objects:
        """The objects in a scene, in its pixels."""
        on_cpu = not any(weight.is_cuda for weight in self.model.parameters())
        return detect_scene(
            scene,
            self.detect_tiles,
            self.preprocessing,
            resolution=resolution,
            views=views,
            batch_pixels=_BATCH_PIXELS["cpu" if on_cpu else "gpu"],
            advance=advance,
        )

    def detect_tiles(self, tiles: list[np.ndarray]) -> list[Objects]:
        results = []
        for tile, (found, proposals) in zip(tiles, self._forward(tiles), strict=True):
            try:
                while self.caps.widen_for(found):
                    ((found, proposals),) = self._forward([tile])
            finally:
                self.caps.restore()
            results.append(Objects.joined([found, proposals]))
        return results

    def _forward(self, tiles: list[np.ndarray]) -> list[tuple[Objects, Objects]]:
        """Each tile's detections, and its proposals if they are wanted."""
        proposals = [Objects.of()] * len(tiles)
        with self._noting(proposals):
            samples = self.test_step(tiles)
        return list(
            zip([objects_of(each.pred_instances) for each in samples], proposals, strict=True)
        )

    @contextmanager
    def _noting(self, proposals: list[Objects]) -> Iterator[None]:
        """Hooks see only ``forward``, so the RPN's ``predict`` is wrapped for the while."""
        if (label := self.proposal_label) is None:
            yield
            return
        head = getattr(self.model, "rpn_head", None)
        if head is None:
            raise InputError("rpn_recall needs a model that has an rpn_head.")

        def predict(*args: Any, **kwargs: Any) -> Any:
            results = type(head).predict(head, *args, **kwargs)
            for index, each in enumerate(results):
                quads = as_quads(each.bboxes).double().cpu().numpy()
                proposals[index] = Objects.of(quads, label, each.scores.double().cpu().numpy())
            return results

        head.predict = predict
        try:
            yield
        finally:
            del head.predict
