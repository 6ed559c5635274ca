"""What `rs-plugins check` reports about a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.datasets.inspection import inspected
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import with_validation, without_leaks
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.listing import is_image, visible_files
from rs_plugins.geometry.shapes import lengths_and_widths


@dataclass(frozen=True)
class DatasetCheck:
    dataset: Dataset
    summary: list[str]
    sides: dict[str, np.ndarray]
    """For each spelling of a class, the ``(N, 2)`` lengths and widths of its objects."""
    findings: Findings
    caveats: Sequence[str]

    def table(self) -> list[list[str]]:
        header = ["class", "objects", "length (least / median / most)", "width", "length / width"]
        return [header, *([name, str(len(it)), *_ranges(it)] for name, it in self.sides.items())]


def _ranges(sides: np.ndarray) -> list[str]:
    def text(values: np.ndarray, digits: int) -> str:
        figures = np.percentile(values, [0, 50, 100]) if len(values) else ()
        return " / ".join(f"{value:.{digits}f}" for value in figures)

    solid = sides[sides[:, 1] > 0]
    return [text(sides[:, 0], 0), text(sides[:, 1], 0), text(solid[:, 0] / solid[:, 1], 1)]


def check_dataset(
    path: Path, labels: Path | None = None, protocol: str | None = None
) -> DatasetCheck:
    """Collect every fault instead of stopping at one. Labels may be checked without images."""
    findings = Findings(stop_at_fault=False)
    has_images = path.is_dir() and any(map(is_image, visible_files(path)))
    dataset = read_dataset(path, findings, has_images, labels, protocol)
    dataset = trained_on = inspected(dataset, findings)
    sides: dict[str, list[np.ndarray]] = {}
    for scene in dataset.scenes:
        is_missing = bool(dataset.infos and not scene.image)
        findings.note("Labelled images that are missing", scene.name, is_missing)
        objects = scene.labels.objects
        measured = np.column_stack(lengths_and_widths(objects.points))
        for label, name in enumerate(scene.labels.classes):
            sides.setdefault(name, []).append(measured[objects.labels == label])
    for image, info in dataset.infos.items():
        is_ambiguous = not info.layout.plain_choice and len(info.layout.tagged) > 3
        findings.note("Images whose bands must be chosen with --bands", image, is_ambiguous)
    # A dataset that cannot be split into train and val is still good for scoring.
    with suppress(InputError):
        trained_on = without_leaks(with_validation(dataset), findings)
    by_class = {name: np.concatenate(sides[name]) for name in sorted(sides)}
    return DatasetCheck(
        dataset, trained_on.summary(findings.omissions), by_class, findings, trained_on.caveats
    )
