"""What a model gives: boxes, points or a density. Only its ``Task`` knows the difference."""

from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.tasks.base import Task
from rs_plugins.inference.tasks.density import DensityTask
from rs_plugins.inference.tasks.detection import BoxTask, PointTask

TASKS: dict[str, type[Task]] = dict(boxes=BoxTask, points=PointTask, density=DensityTask)


def task_of(card: ModelCard, min_score: float | None = None) -> Task:
    return TASKS[card.kind](card, min_score)
