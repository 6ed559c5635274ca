"""The errors of counts, as an MMEngine metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rs_plugins.engine.metric import WholeImageMetric
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.card import DENSITY
from rs_plugins.scoring.counting import CountReport


class CountMetric(WholeImageMetric):
    """Gives ``count/MAE`` and ``count/RMSE`` of each image's total, and both for each class."""

    default_prefix, kinds = "count", (DENSITY,)

    def add(self, name: str, counts: np.ndarray, truth: Objects, resolution: object = None) -> None:
        self.results.append((name, counts, truth.labels))

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            groups = (sample[key] for key in ("gt_instances", "ignored_instances") if key in sample)
            labels = np.concatenate([each["labels"].cpu().numpy() for each in groups])
            self.results.append((sample["img_path"], sample["pred_counts"].cpu().numpy(), labels))

    def compute_metrics(
        self, results: list[tuple[str, np.ndarray, np.ndarray]]
    ) -> dict[str, float]:
        classes = list(self.dataset_meta["classes"])
        # By name, so that an image that pads a process's share is scored once.
        images = sorted(
            {name: (name, counts, labels) for name, counts, labels in results}.values(),
            key=lambda each: each[0],
        )
        # Classes that the model lacks come last, and were counted as none.
        counted = np.array(
            [np.pad(counts, (0, len(classes) - len(counts))) for _, counts, _ in images]
        )
        labelled = np.array([np.bincount(labels, minlength=len(classes)) for *_, labels in images])
        self.report = CountReport(classes, counted, labelled)
        by_class = self.report.by_class.items()
        return self.report.total | {
            f"{kind}/{name}": value for name, each in by_class for kind, value in each.items()
        }
