"""A sliding-window detector for each class, on one shared pyramid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import nms
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.models.orsim.channels import CELL, Channels
from rs_plugins.models.orsim.pyramid import STEPS, Calibration, Level, levels
from rs_plugins.ops.cascade import Trees, soft_cascade

# The image is enlarged twice at most, and shrunk 64 times.
FIRST_STEP, LAST_STEP = -STEPS, 6 * STEPS
MAX_RINGS, MAX_TREES = 5, 65536
# Sums run far beyond what a sigmoid can tell apart.
_TEMPERATURE = 4.0


def two_step_nms(
    boxes: np.ndarray, scores: np.ndarray, iou: float, containment: float
) -> np.ndarray:
    """By IoU, then by overlap over the smaller box, which removes a tail inside its aircraft."""
    rows = nms(upright_quads(boxes), scores, iou)
    low, high = boxes[rows, :2], boxes[rows, 2:]
    areas, kept = (high - low).prod(axis=1), np.ones(len(rows), bool)
    for index in range(len(rows)):
        if kept[index]:
            later = slice(index + 1, None)
            shared = (
                (np.minimum(high[index], high[later]) - np.maximum(low[index], low[later]))
                .clip(min=0)
                .prod(axis=1)
            )
            kept[later] &= shared <= containment * np.minimum(areas[index], areas[later])
    return rows[kept]


class ORSIm(nn.Module):
    """Its state is tensors alone. ``models.orsim.training`` fills them.

    Args:
        window: A window's side in pixels; a multiple of 4.
        object_size: The side of the square that is as large as an object's box, in a window.
        rings: Of the Fourier channels. With 0 there are only colour and gradient magnitude.
        half_width: Of a ring, in pixels.
        trees: In each class's cascade.
        rejection: A window is left when its running sum falls below this.
        fast_pyramid: Compute the channels once an octave, and resample the rest.
    """

    low: Tensor
    high: Tensor
    exponents: Tensor
    features: Tensor
    thresholds: Tensor
    leaves: Tensor
    steps: Tensor
    box_sides: Tensor

    def __init__(
        self,
        num_classes: int = 1,
        window: int = 80,
        object_size: float = 60.0,
        rings: int = 3,
        half_width: float = 6.0,
        trees: int = 2048,
        rejection: float = -1.5,
        nms_iou: float = 0.3,
        nms_containment: float = 0.65,
        fast_pyramid: bool = True,
    ) -> None:
        super().__init__()
        if (
            window % CELL
            or not 8 <= object_size <= window <= 256
            or not (0 <= rings <= MAX_RINGS and 2 <= half_width <= 32 and 0 < trees <= MAX_TREES)
        ):
            raise InputError(
                f"ORSIm needs a window of up to 256 pixels that is a multiple of {CELL} and holds "
                f"the object, up to {MAX_RINGS} rings 2 to 32 pixels wide, and up to {MAX_TREES} "
                "trees."
            )
        self.window, self.object_size = window, object_size
        self.channels, self.fast_pyramid = Channels(rings, half_width), fast_pyramid
        self.rejection, self.nms = rejection, (nms_iou, nms_containment)
        for name in Calibration._fields:
            self.register_buffer(name, torch.zeros(self.channels.count))
        for name, width, dtype in zip(
            Trees._fields, (7, 7, 8), (torch.int32, torch.uint8, torch.float32), strict=True
        ):
            self.register_buffer(name, torch.zeros(num_classes, trees, width, dtype=dtype))
        # Each class's first and last level, and its box's width and height in a window.
        self.register_buffer("steps", torch.zeros(num_classes, 2, dtype=torch.long))
        self.register_buffer("box_sides", torch.zeros(num_classes, 2))

    @property
    def calibration(self) -> Calibration:
        return Calibration(*(each.cpu().numpy() for each in (self.low, self.high, self.exponents)))

    def steps_of(self, label: int) -> range:
        first, last = self.steps[label].clamp(FIRST_STEP, LAST_STEP).tolist()
        return range(first, last + 1)

    def pyramid(self, image: np.ndarray, labels: Sequence[int]) -> Iterator[Level]:
        steps = sorted({step for label in labels for step in self.steps_of(label)})
        return levels(image, steps, self.channels, self.calibration, self.fast_pyramid)

    def boxes_at(self, level: Level, cells: np.ndarray, label: int) -> np.ndarray:
        """For the windows whose top left cells are ``(N, 2)`` rows and columns."""
        centres = level.origin + (cells[:, ::-1] + self.window / CELL / 2) * level.cell_size
        half = self.box_sides[label].cpu().numpy() / CELL * level.cell_size / 2
        return np.hstack([centres - half, centres + half])

    def scan(self, level: Level, label: int) -> tuple[np.ndarray, np.ndarray]:
        """The cells of the windows that pass the whole cascade, and their sums."""
        trees = Trees(self.features[label], self.thresholds[label], self.leaves[label])
        sums = soft_cascade(
            torch.from_numpy(level.cells), self.window // CELL, trees, self.rejection
        ).numpy()
        passed = np.isfinite(sums)
        return np.argwhere(passed), sums[passed]

    def detect(self, image: np.ndarray) -> InstanceData:
        """Horizontal boxes in an RGB image."""
        found: list[list[np.ndarray]] = [[np.empty((0, 5))] for _ in self.steps]
        for level in self.pyramid(image, range(len(found))):
            for label, parts in enumerate(found):
                if level.step in self.steps_of(label):
                    cells, sums = self.scan(level, label)
                    parts.append(np.column_stack([self.boxes_at(level, cells, label), sums]))
        tables = [np.concatenate(parts) for parts in found]
        kept = [
            table[two_step_nms(table[:, :4], table[:, 4].copy(), *self.nms)] for table in tables
        ]
        rows = torch.from_numpy(np.concatenate(kept))
        labels = torch.repeat_interleave(torch.tensor(list(map(len, kept))))
        return InstanceData(
            bboxes=rows[:, :4], scores=(rows[:, 4] / _TEMPERATURE).sigmoid(), labels=labels
        )

    def test_step(self, batch: dict[str, Any]) -> list[DetDataSample]:
        """As MMDetection's: the inputs are BGR, channels first."""
        for pixels, sample in zip(batch["inputs"], batch["data_samples"], strict=True):
            sample.pred_instances = self.detect(
                pixels.flip(0).permute(1, 2, 0).contiguous().numpy()
            )
        return batch["data_samples"]
