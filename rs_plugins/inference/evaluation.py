"""A model's results on labelled images, by the same path that `predict` takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from rs_plugins.datasets.dataset import Dataset, evenly
from rs_plugins.datasets.groups import RelatedImages
from rs_plugins.formats.labels.dota import tile_of
from rs_plugins.formats.labels.record import LabelledImage, classes_of, label_kind, matching_name
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.familiarity import Doubt, profile_of, statistics_of
from rs_plugins.inference.model import Model
from rs_plugins.inference.probing import favourite_zoom, probes_of, with_found_scale
from rs_plugins.inference.scorers import BoxScorer, CountScorer, ScoredImage, Scorer
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.sweep import sweep_all
from rs_plugins.inference.tasks.base import Task
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.scoring.review import Review, build_review
from rs_plugins.scoring.uncertainty import Pairs, cross_fitted, with_intervals, with_tally
from rs_plugins.tiling.regions import Region

_PROFILED_WINDOWS = 300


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
        is_finished: bool = False,
    ) -> "Evaluation":
        """By default the scorer is the model's own.

        A model that ``is_finished`` finds the scale and notices unfamiliar imagery.
        """
        task, known, sources = model.task, model.classes, labelled_sources(model, scenes)
        if model.card.only_own_classes:
            scenes = [each.only(known) for each in scenes]
        scorer = task.scorer(label_kind(scenes), scorer)
        task.check_scorer(scorer)
        others = [name for name in classes_of(scenes) if matching_name(known, name) not in known]
        if is_finished:
            numbered = {str(row): source for row, source in enumerate(sources)}
            sources = list(with_found_scale(model, numbered, group).values())
        how: dict[str, Any] = dict(group=group, title=title, watched=is_finished)
        results = sweep_all(model, sources, task.for_scoring, **how)
        truths = (task.comparable(scene.objects(known + others)) for scene in scenes)
        images = [
            ScoredImage(scene.name, found, truth, source.resolution)
            for scene, found, truth, source in zip(scenes, results, truths, sources, strict=True)
        ]
        return cls(task, scorer, known + others, scenes, images, sources)

    def report(self, dataset: Dataset, cross_fit: bool = False) -> Report | CountReport:
        """The score, with its intervals. ``dataset`` is the one that the images are from.

        Precision and recall are at the model's thresholds, or with ``cross_fit`` at ones that are
        fitted to the other images here.
        """
        groups = RelatedImages(self.scenes, dataset.infos).groups()
        remarks = list(dict.fromkeys([*dataset.caveats, *self.remarks(dataset)]))
        if isinstance(scorer := self.scorer, CountScorer):
            counts = replace(scorer.score(self.images, self.classes), remarks=remarks)
            return with_intervals(counts, groups)
        images, extras = self.images, {}
        if isinstance(scorer, BoxScorer):
            group_of = dict(zip((each.name for each in images), groups, strict=True))
            group_of = {tile_of(name).scene: group for name, group in group_of.items()} | group_of
            extras = scorer.extras(images)
            images = scorer.whole_images(images, self.classes, dataset.whole_scenes)
            groups = np.array([group_of[each.name] for each in images])
        report = replace(scorer.score(images, self.classes), extras=extras, remarks=remarks)
        task, found = self.task.as_detector(), [each.found for each in images]
        if cross_fit:

            def rescore(pairs: Pairs) -> Report:
                strips = [images[0]._replace(found=a, truth=b) for a, b in pairs]
                return scorer.score(strips, self.classes)

            found = cross_fitted([(it.found, it.truth) for it in images], report, groups, rescore)
            task = replace(task, min_score=0)
        else:
            report = replace(report, given=task.thresholds)
        counted = (
            it._replace(found=task.counted(own)) for it, own in zip(images, found, strict=True)
        )
        return with_intervals(with_tally(report, map(scorer.matching, counted)), groups)

    def remarks(self, dataset: Dataset) -> list[str]:
        """What the model has already seen of these images."""
        keys, card, remarks = list(map(dataset.key_of, self.scenes)), self.task.card, []
        trained, fitted = (
            sum(map(set(each.split()).__contains__, keys))
            for each in (card.train_images, card.val_images)
        )
        if trained:
            remarks.append(
                f"The score is optimistic: {trained} of these {len(keys)} images were trained on."
            )
        elif card.score_thresholds and not card.train_images:
            remarks.append(
                "This model has no record of its training images. Check that none of them is here."
            )
        remarks += card.caveats if fitted else ()
        if fitted and card.score_thresholds and self.task.min_score is None:
            remarks.append(
                f"The model's thresholds were fitted to {fitted} of these {len(keys)} images. For "
                "a precision and a recall that are free of that, see its training's metrics.json."
            )
        return remarks

    def review(self) -> Review:
        task, scorer, images = self.task.as_detector(), self.scorer, {}
        assert not isinstance(scorer, CountScorer)
        for image in self.images:
            matching = scorer.matching(image._replace(found=task.counted(image.found)))
            images[image.name] = matching, scorer.matching(image).found
        thresholds = [task.thresholds.get(name, 1) for name in self.classes]
        review = build_review(images, self.classes, np.array(thresholds))
        return replace(review, has_sizes=isinstance(scorer, BoxScorer))


def with_profile(
    model: Model, training: Sequence[LabelledImage], validation: Evaluation
) -> ModelCard:
    """The model's card, with what its training images and its validation looked like."""
    card, statistics = model.card, []
    scenes = evenly([*training, *validation.scenes], _PROFILED_WINDOWS)
    for source, probes in groupby(
        probes_of(labelled_sources(model, scenes), _PROFILED_WINDOWS), lambda it: it.source
    ):
        with source.open() as scene:
            statistics += [
                statistics_of(*each.pixels(scene, card.preprocessing)) for each in probes
            ]
    found = (each.found for each in validation.images if isinstance(each.found, Objects))
    doubts = [Doubt.of(each, card) for each in found]
    profile = profile_of(doubts, [it for it in statistics if it is not None])
    if card.score_thresholds:
        profile["favourite_zoom"] = favourite_zoom(model, validation.sources)
    return replace(card, profile=profile)
