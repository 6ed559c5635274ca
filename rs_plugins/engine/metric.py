"""The official DOTA score, as an MMEngine metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.evaluator import BaseMetric

from rs_plugins.engine.detector import objects_of
from rs_plugins.errors import InputError
from rs_plugins.formats.layout import Scene, read_split
from rs_plugins.formats.objects import Objects
from rs_plugins.scoring import dota


class SceneMetric(BaseMetric):
    """Scores whole images against their labelled quadrilaterals, as DOTA's devkit does.

    It gives ``dota/mAP`` and ``dota/AP/<class>``. The labels come from their files, since a
    pipeline may have resized them or fitted rectangles to them.

    Args:
        protocol: ``dota-v1.0`` leaves difficult objects out; later versions count them.
        iou_threshold: A detection must overlap its object by more than this.
    """

    default_prefix = "dota"

    def __init__(
        self, protocol: str = "dota-v1.0", iou_threshold: float = 0.5, **kwargs: Any
    ) -> None:
        dota.check_protocol(protocol)
        super().__init__(**kwargs)
        self.protocol, self.iou_threshold = protocol, iou_threshold
        self.report: dota.Report | None = None
        self._scenes: dict[Path, Scene] = {}

    def add(self, name: str, found: Objects, truth: Objects) -> None:
        self.results.append((name, found, truth))

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            scene = self._scene_of(Path(sample["img_path"]).absolute())
            self.add(
                scene.name,
                objects_of(sample["pred_instances"]),
                scene.objects(self.dataset_meta["classes"]),
            )

    def _scene_of(self, image: Path) -> Scene:
        if image not in self._scenes:
            root = next(
                (folder.parent for folder in image.parents if folder.name.lower() == "images"), None
            )
            if root is None:
                raise InputError(
                    f"SceneMetric finds labels beside an images/ folder, and {image} is in none."
                )
            self._scenes |= {scene.image: scene for scene in read_split(root)}
        return self._scenes[image]

    def compute_metrics(self, results: list[tuple[str, Objects, Objects]]) -> dict[str, float]:
        # By name, so that neither the number of processes nor their padding changes the score.
        by_name = {name: (found, truth) for name, found, truth in results}
        images = [by_name[name] for name in sorted(by_name)]
        self.report = dota.score(
            images, self.dataset_meta["classes"], self.protocol, self.iou_threshold
        )
        return {
            "mAP": self.report.mean_ap,
            **{f"AP/{name}": ap for name, ap in self.report.ap.items()},
        }
