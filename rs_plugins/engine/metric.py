"""The official score, as an MMEngine metric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.evaluator import BaseMetric

from rs_plugins.datasets.reading import read_dataset, read_scenes
from rs_plugins.engine.torch_runner import objects_of
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.dota import tile_of
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.formats.results.detections import Detections
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.card import BOXES
from rs_plugins.scenes.merging import merge
from rs_plugins.scoring.protocols import Protocol, proposal_outcomes, proposal_recall, score

Images = dict[str, tuple[Objects, Objects]]


class WholeImageMetric(BaseMetric):
    """What ``SceneLoop`` can feed, by ``add``."""

    kinds: tuple[str, ...] = ()
    """Of the models that it scores."""
    report: Any = None

    def know_scenes(self, scenes: Mapping[str, LabelledImage]) -> None:
        """Is told the labels of the scenes that the images were cut from."""

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        raise InputError(f"{type(self).__name__} needs val_cfg = dict(type='SceneLoop').")


class SceneMetric(WholeImageMetric):
    """Scores whole images against their labelled shapes, as the official scorers do.

    It gives ``dota/mAP`` and ``dota/AP/<class>``. The labels come from their files, since a
    pipeline may have resized them or fitted rectangles to them.

    Args:
        protocol: ``xview``, or a version of DOTA. Only ``dota-v1.0`` leaves difficult objects out.
        iou_threshold: A detection must overlap its object by more than this.
        task: DOTA's: 1 for quadrilaterals, 2 for horizontal boxes.
        scene_labels: For images that are a splitter's tiles, the labels of their whole scenes.
        rpn_recall: Under ``SceneLoop``, also give the share of objects that a proposal matches, as
            ``rpn_recall``, and its mean over the classes, as ``rpn_mean_recall``.
    """

    default_prefix, kinds = "dota", (BOXES,)

    def __init__(
        self,
        protocol: str = "dota-v1.0",
        iou_threshold: float = 0.5,
        task: int = 1,
        scene_labels: str | None = None,
        rpn_recall: bool = False,
        **kwargs: Any,
    ) -> None:
        self.protocol = Protocol(protocol, iou_threshold, task)
        super().__init__(**kwargs)
        self.rpn_recall = rpn_recall
        given = read_scenes(Path(scene_labels), need_images=False) if scene_labels else []
        self.whole_scenes = {scene.name: scene for scene in given}
        self._scenes: dict[Path | None, LabelledImage] = {}

    def add(self, name: str, found: Objects, truth: Objects, resolution: object = None) -> None:
        """Proposals are the objects in ``found`` whose label is past the last class."""
        proposed = found.labels == len(self.dataset_meta["classes"])
        outcome = (
            proposal_outcomes(found[proposed], truth, self.protocol) if self.rpn_recall else None
        )
        self.results.append((name, found[~proposed], truth, outcome))

    def know_scenes(self, scenes: Mapping[str, LabelledImage]) -> None:
        self.whole_scenes = {**scenes, **self.whole_scenes}

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if self.rpn_recall:
            raise InputError("rpn_recall needs val_cfg = dict(type='SceneLoop').")
        for sample in data_samples:
            scene = self._scene_of(Path(sample["img_path"]).absolute())
            self.add(
                scene.name,
                objects_of(sample["pred_instances"]),
                scene.objects(self.dataset_meta["classes"]),
            )

    def _scene_of(self, image: Path) -> LabelledImage:
        if image not in self._scenes:
            above = (folder.parent for folder in image.parents if folder.name.lower() == "images")
            dataset = read_dataset(next(above, image.parent), Findings())
            self._scenes |= {scene.image: scene for scene in dataset.scenes}
            self.know_scenes(dataset.whole_scenes)
        if image not in self._scenes:
            raise InputError(f"SceneMetric finds no labels for {image} beside its folder.")
        return self._scenes[image]

    def compute_metrics(self, results: list[tuple[str, Objects, Objects, Any]]) -> dict[str, float]:
        # By name, so that neither the number of processes nor their padding changes the score.
        images = self._as_scenes({name: (found, truth) for name, found, truth, _ in results})
        self.report = score(
            [images[name] for name in sorted(images)], self.dataset_meta["classes"], self.protocol
        )
        if self.rpn_recall:
            outcomes = {name: outcome for name, *_, outcome in results}
            self.report.extras.update(proposal_recall(list(outcomes.values())))
        return {
            "mAP": self.report.mean_ap,
            **self.report.extras,
            **{f"AP/{name}": ap for name, ap in self.report.ap.items()},
            **{f"mAP/{group}": ap for group, ap in self.report.group_ap.items()},
        }

    def _as_scenes(self, images: Images) -> Images:
        """Tiles give way to their scene, where its labels are known."""
        classes = self.dataset_meta["classes"]
        tiles = {
            name: images.pop(name)[0]
            for name in sorted(images)
            if name != tile_of(name).scene in self.whole_scenes
        }
        return images | {
            name: (found, self.whole_scenes[name].objects(classes))
            for name, found in merge([Detections.of(tiles, classes)]).by_image().items()
        }
