"""The step after training, which fits what a card needs besides the weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import METRICS

from rs_plugins.datasets.dataset import evenly
from rs_plugins.engine.torch_runner import torch_model
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.evaluation import Evaluation, labelled_sources
from rs_plugins.inference.scorers import scorer_as_data
from rs_plugins.inference.sweep import sweep_all
from rs_plugins.inference.tasks import task_of
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.training.descent import Outcome
from rs_plugins.training.plan import TrainingPlan

_MOST_TRAINING_SCENES = 400


def calibrate(
    plan: TrainingPlan, config: Config, outcome: Outcome, group: ProcessGroup
) -> tuple[ModelCard, Report | CountReport]:
    """The finished card, and the report on ``val`` of the model that it describes."""
    metric, splits = METRICS.build(config.val_evaluator), plan.dataset.splits
    device = torch.device(plan.device)
    model = torch_model(plan.card, outcome.weights, device, None, metric.needs_proposals)

    def run_on_training(summarise: Callable[[Any], Any]) -> tuple[list[Any], list[Objects]]:
        scenes = evenly(splits["train"], _MOST_TRAINING_SCENES)
        sources = labelled_sources(model, scenes)
        results = sweep_all(model, sources, summarise, group=group, title="Calibrating")
        return results, [each.objects(model.classes) for each in scenes]

    card, validation = model.task.calibrated(run_on_training), outcome.validation
    if validation is None or card != plan.card:
        scenes = validation.scenes if validation else splits["val"]
        validation = Evaluation.of(replace(model, card=card), scenes, metric.scorer, group)
    report = metric.report(validation, plan.dataset)
    card = task_of(card).with_thresholds(report)
    return replace(card, scorer=scorer_as_data(metric.scorer)), report
