"""A validation loop that runs the model exactly as `predict` does."""

from dataclasses import replace
from typing import Any

from mmengine.dist import broadcast
from mmengine.model import is_model_wrapper
from mmengine.runner import ValLoop

from rs_plugins.engine.data.dataset import SceneDataset
from rs_plugins.engine.distributed import TorchProcessGroup
from rs_plugins.engine.metrics import ScorerMetric
from rs_plugins.engine.model_file import card_for
from rs_plugins.engine.torch_runner import torch_model
from rs_plugins.errors import InputError
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.evaluation import Evaluation
from rs_plugins.inference.options import Options
from rs_plugins.inference.tasks import task_of
from rs_plugins.tiling.preprocessing import Preprocessing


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
        is_ours = isinstance(self.dataset, SceneDataset) and isinstance(self.metric, ScorerMetric)
        if not is_ours or others:
            raise InputError("SceneLoop needs a SceneDataset, and one metric of ours.")
        # Our `Trainer` has a card from its plan. MMEngine's own runner has only the config.
        if context := getattr(self.runner, "context", None):
            self.card: ModelCard = context.card
        else:
            settings = Preprocessing(**(preprocessing or {}))
            base = ModelCard(self.dataset.classes, preprocessing=settings)
            self.card = card_for(self.runner.cfg, base)
        task_of(self.card).check_scorer(self.metric.scorer)
        self.phase = phase
        self.evaluation: Evaluation | None = None
        self.last_step: int | None = None

    def run(self) -> dict[str, float]:
        self.runner.call_hook(f"before_{self.phase}")
        self.runner.call_hook(f"before_{self.phase}_epoch")
        network = self.runner.model
        network = network.module if is_model_wrapper(network) else network
        # Each process has its own batch norm statistics. Use rank 0's, which are the ones saved.
        for buffer in network.buffers():
            broadcast(buffer)
        device, dataset = next(network.parameters()).device, self.dataset
        metric, scenes = self.metric, dataset.sampled_scenes()
        model = torch_model(self.card, network.state_dict(), device, None, metric.needs_proposals)
        model = replace(model, options=Options(bands=dataset.bands))
        self.evaluation = Evaluation.of(model, scenes, metric.scorer, TorchProcessGroup())
        figures = metric.report(self.evaluation, dataset.source).logged
        metrics = {f"{metric.prefix}/{name}": value for name, value in figures.items()}
        self.last_step = self.runner.iter
        self.runner.call_hook(f"after_{self.phase}_epoch", metrics=metrics)
        self.runner.call_hook(f"after_{self.phase}")
        return metrics
