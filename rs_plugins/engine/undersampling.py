"""Random undersampling of frequent classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform

from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import spelt_as


class RandomUndersample(BaseTransform):
    """Marks objects as ignored at random, so that frequent classes weigh less.

    A stock ``MaxIoUAssigner`` would teach them as background. ``rs-plugins train`` sees to
    that; under other tools, use ``SparseMaxIoUAssigner`` with ``spare_ignored=True``.

    Args:
        drop_prob: For each class in order, or for some by label or, with ``SceneDataset``, by name.
        max_share: Used without ``drop_prob``. A class with more than this share of a
            ``SceneDataset``'s objects is kept with probability ``sqrt(max_share / share)``.
    """

    def __init__(
        self,
        drop_prob: Sequence[float] | Mapping[str | int, float] | None = None,
        max_share: float = 0.05,
    ) -> None:
        self.drop_prob: Mapping[Any, float] | None = (
            dict(enumerate(drop_prob)) if isinstance(drop_prob, Sequence) else drop_prob
        )
        if (
            not all(0 <= each <= 1 for each in (self.drop_prob or {}).values())
            or not 0 < max_share <= 1
        ):
            raise InputError("RandomUndersample's drop_prob and max_share must be between 0 and 1.")
        self.max_share = max_share

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if "gt_bboxes_labels" not in results:
            raise InputError("RandomUndersample must come after the labels are loaded.")
        labels = results["gt_bboxes_labels"]
        chances = np.zeros(len(labels))
        for label, chance in self._by_label(results.get("class_counts", {})).items():
            chances[labels == label] = chance
        dropped = np.random.rand(len(labels)) < chances
        return results | dict(
            gt_ignore_flags=dropped | np.asarray(results.get("gt_ignore_flags", 0), bool)
        )

    def _by_label(self, counts: Mapping[str, int]) -> dict[int, float]:
        if self.drop_prob is None:
            if not counts:
                raise InputError("Without a SceneDataset, RandomUndersample needs drop_prob.")
            shares = np.array(list(counts.values())) / max(1, sum(counts.values()))
            return dict(enumerate(1 - np.sqrt(self.max_share / shares.clip(min=self.max_share))))
        names, chances = list(counts), {}
        for key, chance in self.drop_prob.items():
            if isinstance(key, str) and spelt_as(names, key) not in names:
                raise InputError(
                    f"RandomUndersample names the class {key!r}, which is not among {names}."
                )
            chances[names.index(spelt_as(names, key)) if isinstance(key, str) else key] = chance
        return chances
