"""Validation by the same path that `predict` takes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmengine.dist import broadcast
from mmengine.model import is_model_wrapper
from mmengine.runner import ValLoop

from rs_plugins.engine.dataset import SceneDataset
from rs_plugins.engine.metric import WholeImageMetric
from rs_plugins.engine.model_file import card_for
from rs_plugins.engine.processes import TorchTeam
from rs_plugins.engine.torch_runner import torch_model
from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.calibrating import calibrated
from rs_plugins.inference.card import DENSITY, ModelCard
from rs_plugins.inference.model import Model
from rs_plugins.inference.validation import results_on, sources_of
from rs_plugins.scenes.preprocessing import Preprocessing


def scored(
    model: Model,
    scenes: Sequence[LabelledImage],
    results: Sequence[Any],
    classes: Sequence[str],
    metric: Any,
    bands: Choice | None = None,
) -> dict[str, float]:
    """``classes`` start with the model's. The metric keeps its ``report``."""
    if model.card.kind not in getattr(metric, "kinds", ()):
        raise InputError("A density model needs a CountMetric, and a detector a SceneMetric.")
    metric.dataset_meta = dict(classes=tuple(classes))
    for scene, result, source in zip(
        scenes, results, sources_of(model, scenes, bands), strict=True
    ):
        if getattr(metric, "rpn_recall", False):
            # Proposals come after the model's last class, and the metric looks after the labels'.
            proposed = result.labels == len(model.classes)
            result = replace(result, labels=np.where(proposed, len(classes), result.labels))
        metric.add(scene.name, result, scene.objects(classes), source.resolution)
    scores = metric.compute_metrics(metric.results)
    metric.results.clear()
    return {f"{metric.prefix}/{name}": value for name, value in scores.items()}


class SceneLoop(ValLoop):
    """Scores a ``SceneDataset`` by one of our metrics. Its pipeline is not used.

    Args:
        preprocessing: The fields of :class:`Preprocessing`.
        phase: ``val`` or ``test``: which of the hooks' methods to call.
    """

    def __init__(
        self,
        *args: Any,
        preprocessing: dict[str, Any] | None = None,
        phase: str = "val",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.dataset, (self.metric, *others) = self.dataloader.dataset, self.evaluator.metrics
        if (
            not (
                isinstance(self.dataset, SceneDataset) and isinstance(self.metric, WholeImageMetric)
            )
            or others
        ):
            raise InputError("SceneLoop needs a SceneDataset, and one SceneMetric or CountMetric.")
        # Our own runner has a card from its plan.
        self.card: ModelCard = getattr(
            getattr(self.runner, "settings", None), "card", None
        ) or card_for(
            self.runner.cfg,
            ModelCard(self.dataset.classes, preprocessing=Preprocessing(**(preprocessing or {}))),
        )
        self.phase = phase
        self.last_step: int | None = None

    def run(self) -> dict[str, float]:
        self.runner.call_hook(f"before_{self.phase}")
        self.runner.call_hook(f"before_{self.phase}_epoch")
        network = (
            self.runner.model.module if is_model_wrapper(self.runner.model) else self.runner.model
        )
        # Each process has batch norm statistics of its own, and the first one's are what is saved.
        for buffer in network.buffers():
            broadcast(buffer)
        device, dataset = next(network.parameters()).device, self.dataset
        proposals = getattr(self.metric, "rpn_recall", False)
        model = torch_model(self.card, network.state_dict(), device, proposals=proposals)
        self.metric.know_scenes(dataset.source.whole_scenes)
        scenes, team = dataset.chosen_scenes(), TorchTeam()
        if self.card.kind == DENSITY and self.phase == "val" and "train" in dataset.source.splits:
            model = calibrated(model, dataset.source.splits["train"], team)
            self.card = model.card
        results = results_on(model, scenes, dataset.bands, team)
        metrics = scored(model, scenes, results, dataset.classes, self.metric, dataset.bands)
        self.last_step = self.runner.iter
        self.runner.call_hook(f"after_{self.phase}_epoch", metrics=metrics)
        self.runner.call_hook(f"after_{self.phase}")
        return metrics
