"""Our scorers as MMEngine metrics, and the loop that validates by the path that `predict` takes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import broadcast
from mmengine.evaluator import BaseMetric
from mmengine.model import is_model_wrapper
from mmengine.runner import ValLoop

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.datasets.reading import read_dataset, read_scenes
from rs_plugins.engine.data.dataset import SceneDataset
from rs_plugins.engine.distributed import TorchProcessGroup
from rs_plugins.engine.model_file import card_for
from rs_plugins.engine.torch_runner import objects_of, torch_model
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.evaluation import Evaluation
from rs_plugins.inference.options import Options
from rs_plugins.inference.scorers import BoxScorer, CountScorer, PointScorer, ScoredImage, Scorer
from rs_plugins.inference.tasks import task_of
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.tiling.preprocessing import Preprocessing


class ScorerMetric(BaseMetric):
    """``SceneLoop`` calls ``report``. A stock loop calls ``process`` and ``compute_metrics``."""

    def __init__(self, scorer: Scorer, scene_labels: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        given = read_scenes(Path(scene_labels), need_images=False) if scene_labels else []
        self.scorer, self.whole_scenes = scorer, {scene.name: scene for scene in given}

    @property
    def needs_proposals(self) -> bool:
        return isinstance(self.scorer, BoxScorer) and self.scorer.rpn_recall

    def with_whole_scenes(self, dataset: Dataset) -> Dataset:
        return replace(dataset, whole_scenes={**dataset.whole_scenes, **self.whole_scenes})

    def report(self, evaluation: Evaluation, dataset: Dataset) -> Report | CountReport:
        return evaluation.report(self.with_whole_scenes(dataset), cross_fit=True)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        raise InputError(f"This {type(self).__name__} needs val_cfg = dict(type='SceneLoop').")

    def compute_metrics(self, results: list[Sequence[Any]]) -> dict[str, float]:
        # A distributed sampler pads the dataset with repeats, so keep each image only once.
        images = list({each[0]: ScoredImage(*each) for each in results}.values())
        classes = self.dataset_meta["classes"]
        if isinstance(self.scorer, BoxScorer):
            images = list(self.scorer.whole_images(images, classes, self.whole_scenes))
        return self.scorer.score(images, classes).logged


class SceneMetric(ScorerMetric):
    """Scores whole images against their labelled shapes, as the official scorers do.

    It gives ``dota/mAP`` and ``dota/AP/<class>``. The labels come from their files, since a
    pipeline may have resized them or fitted rectangles to them.

    Args:
        protocol: ``xview``, or a version of DOTA. Only ``dota-v1.0`` leaves difficult objects out.
        iou_threshold: A detection must overlap its object by more than this.
        task: DOTA's task: 1 for quadrilaterals, 2 for horizontal boxes.
        scene_labels: For images that are a splitter's tiles, the labels of their whole scenes.
        rpn_recall: Under ``SceneLoop``, also give the share of objects that a proposal matches, as
            ``rpn_recall``, and its mean over the classes, as ``rpn_mean_recall``.
    """

    default_prefix = "dota"

    def __init__(
        self,
        protocol: str = "dota-v1.0",
        iou_threshold: float = 0.5,
        task: int = 1,
        scene_labels: str | None = None,
        rpn_recall: bool = False,
        **kwargs: Any,
    ) -> None:
        scorer = BoxScorer(protocol, iou_threshold, task, rpn_recall=rpn_recall)
        super().__init__(scorer, scene_labels, **kwargs)
        self._scenes: dict[Path | None, LabelledImage] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if self.needs_proposals:
            super().process(data_batch, data_samples)
        for sample in data_samples:
            scene = self._scene_of(Path(sample["img_path"]).absolute())
            truth = scene.objects(self.dataset_meta["classes"])
            found = objects_of(sample["pred_instances"])
            self.results.append(ScoredImage(scene.name, found, truth))

    def _scene_of(self, image: Path) -> LabelledImage:
        if image not in self._scenes:
            above = (folder.parent for folder in image.parents if folder.name.lower() == "images")
            dataset = read_dataset(next(above, image.parent), Findings())
            self._scenes |= {scene.image: scene for scene in dataset.scenes}
            self.whole_scenes = {**dataset.whole_scenes, **self.whole_scenes}
        if image not in self._scenes:
            raise InputError(f"SceneMetric finds no labels for {image} beside its folder.")
        return self._scenes[image]


class PointMetric(ScorerMetric):
    """Matches centres one to one, and gives ``points/precision``, ``recall`` and ``F1``.

    Args:
        distance: The furthest that a match may be, in metres.
        pixels: The same for an image whose ground resolution is unknown.
    """

    default_prefix = "points"

    def __init__(self, distance: float = 6.0, pixels: float = 10.0, **kwargs: Any) -> None:
        super().__init__(PointScorer(distance, pixels), **kwargs)


class CountMetric(ScorerMetric):
    """Gives ``count/MAE`` and ``count/RMSE`` of each image's total, and both for each class."""

    default_prefix = "count"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(CountScorer(), **kwargs)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            groups = (sample[key] for key in ("gt_instances", "ignored_instances") if key in sample)
            labels = np.concatenate([each["labels"].cpu().numpy() for each in groups])
            truth, counts = Objects.of(np.zeros((len(labels), 8)), labels), sample["pred_counts"]
            self.results.append(ScoredImage(sample["img_path"], counts.cpu().numpy(), truth))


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
