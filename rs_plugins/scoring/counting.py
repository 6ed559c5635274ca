"""The errors of counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np


def _errors(differences: np.ndarray) -> dict[str, float]:
    return dict(
        MAE=float(np.abs(differences).mean()), RMSE=float(np.sqrt(np.square(differences).mean()))
    )


@dataclass(frozen=True)
class CountReport:
    classes: list[str]
    counted: np.ndarray
    """``(images, classes)``"""
    labelled: np.ndarray

    @property
    def total(self) -> dict[str, float]:
        """MAE and RMSE of each image's count of all classes together."""
        return _errors((self.counted - self.labelled).sum(axis=1))

    @property
    def by_class(self) -> dict[str, dict[str, float]]:
        return dict(zip(self.classes, map(_errors, (self.counted - self.labelled).T), strict=True))

    @property
    def guessing(self) -> dict[str, float]:
        """The errors of always saying these images' mean, which a counter must beat."""
        totals = self.labelled.sum(axis=1)
        return _errors(totals - totals.mean())

    @property
    def summary(self) -> dict[str, float]:
        return {"count MAE": self.total["MAE"], "MAE of guessing the mean": self.guessing["MAE"]}

    @property
    def logged(self) -> dict[str, float]:
        """The figures for MMEngine's log, the main one first."""
        classes = self.by_class.items()
        return self.total | {f"{k}/{name}": v for name, each in classes for k, v in each.items()}

    def as_dict(self, thresholds: bool = False) -> dict[str, Any]:
        return dict(**self.total, by_class=self.by_class, guessing_the_mean=self.guessing)

    def table(self) -> list[list[str]]:
        columns = (
            [*self.labelled.sum(axis=0), self.labelled.sum()],
            [*self.counted.sum(axis=0), self.counted.sum()],
        )
        rows = zip([*self.by_class.items(), ("all together", self.total)], *columns, strict=True)
        return [
            ["class", "MAE", "RMSE", "objects", "counted"],
            *(
                [name, f"{each['MAE']:.3f}", f"{each['RMSE']:.3f}", f"{true:.0f}", f"{found:.1f}"]
                for (name, each), true, found in rows
            ),
            ["guessing the mean", *(f"{value:.3f}" for value in self.guessing.values())],
        ]
