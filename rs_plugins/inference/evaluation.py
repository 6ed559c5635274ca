"""A model's results on labelled images, by the same path that `predict` takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rs_plugins.formats.labels.record import LabelledImage, classes_of, label_kind, matching_name
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.model import Model
from rs_plugins.inference.scorers import CountScorer, ScoredImage, Scorer, WholeScenes
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.sweep import sweep_all
from rs_plugins.inference.tasks.base import Task
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.scoring.review import Review, build_review
from rs_plugins.tiling.regions import Region


def labelled_sources(model: Model, scenes: Sequence[LabelledImage]) -> list[SceneSource]:
    """Each image, narrowed to the part of it that is labelled."""

    def source_of(scene: LabelledImage) -> SceneSource:
        source = model.opener.file(scene.image_path, scene.labels.ground_resolution)
        part = scene.labels.labelled_part(*source.size)
        return source if part is None else replace(source, area=Region(np.array([part])))

    return list(map(source_of, scenes))


@dataclass(frozen=True)
class Evaluation:
    """What validation, ``test`` and ``review`` all start from."""

    task: Task
    scorer: Scorer
    classes: Sequence[str]
    """The model's, and then the others of the labels, whose objects count as missed."""
    scenes: Sequence[LabelledImage]
    images: Sequence[ScoredImage]
    sources: Sequence[SceneSource]

    @classmethod
    def of(
        cls,
        model: Model,
        scenes: Sequence[LabelledImage],
        scorer: Scorer | None = None,
        group: ProcessGroup = ProcessGroup(),
        title: str = "Validating",
    ) -> "Evaluation":
        """By default the scorer is the model's own."""
        task, known, sources = model.task, model.classes, labelled_sources(model, scenes)
        scorer = task.scorer(label_kind(scenes), scorer)
        task.check_scorer(scorer)
        others = [name for name in classes_of(scenes) if matching_name(known, name) not in known]
        results = sweep_all(model, sources, task.for_scoring, group=group, title=title)
        truths = (task.comparable(scene.objects(known + others)) for scene in scenes)
        images = [
            ScoredImage(scene.name, found, truth, source.resolution)
            for scene, found, truth, source in zip(scenes, results, truths, sources, strict=True)
        ]
        return cls(task, scorer, known + others, scenes, images, sources)

    def report(self, whole_scenes: WholeScenes) -> Report | CountReport:
        return self.scorer.score(self.images, self.classes, whole_scenes)

    def review(self) -> Review:
        task, scorer, images = self.task.as_detector(), self.scorer, {}
        assert not isinstance(scorer, CountScorer)
        for image in self.images:
            matching = scorer.match(image._replace(found=task.counted(image.found)))
            images[image.name] = matching, scorer.match(image).found
        thresholds = [task.card.thresholds.get(name, 1) for name in self.classes]
        return build_review(images, self.classes, np.array(thresholds))
