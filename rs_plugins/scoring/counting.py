"""The mean absolute error (MAE) and root mean square error (RMSE) of counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The 95% interval of the MAE."""
    remarks: Sequence[str] = ()
    """Sentences on what the score is worth."""

    @property
    def notes(self) -> list[str]:
        """The lines that follow the table."""
        return list(self.remarks)

    @property
    def total(self) -> dict[str, float]:
        """MAE and RMSE of each image's count of all classes together."""
        return _errors((self.counted - self.labelled).sum(axis=1))

    @property
    def by_class(self) -> dict[str, dict[str, float]]:
        return dict(zip(self.classes, map(_errors, (self.counted - self.labelled).T), strict=True))

    @property
    def guessing(self) -> dict[str, float]:
        """The errors of always predicting the mean count: the baseline that a counter must beat."""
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

    def as_dict(self) -> dict[str, Any]:
        figures = dict(**self.total, by_class=self.by_class, guessing_the_mean=self.guessing)
        optional = dict(
            objects=int(self.labelled.sum()), interval=self.intervals, remarks=self.remarks
        )
        return figures | {key: value for key, value in optional.items() if value}

    def table(self) -> list[list[str]]:
        rows = [["class", "MAE", "RMSE", "objects", "counted"]]
        errors = [*self.by_class.items(), ("all together", self.total)]
        labelled = [*self.labelled.sum(axis=0), self.labelled.sum()]
        counted = [*self.counted.sum(axis=0), self.counted.sum()]
        for (name, each), true, found in zip(errors, labelled, counted, strict=True):
            mae, rmse = each["MAE"], each["RMSE"]
            rows.append([name, f"{mae:.3f}", f"{rmse:.3f}", f"{true:.0f}", f"{found:.1f}"])
        return [*rows, ["guessing the mean", *(f"{each:.3f}" for each in self.guessing.values())]]
