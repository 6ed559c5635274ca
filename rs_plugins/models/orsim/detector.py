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
from rs_plugins.models.orsim.pyramid import STEPS, ChannelCalibration, PyramidLevel, levels
from rs_plugins.ops.cascade import Trees, soft_cascade

# The image is enlarged twice at most, and shrunk 64 times.
FIRST_STEP, LAST_STEP = -STEPS, 6 * STEPS
MAX_RINGS, MAX_TREES = 5, 65536
# The trees' sums are divided by this before the sigmoid, which they would otherwise saturate.
_TEMPERATURE = 4.0


def two_step_nms(
    boxes: np.ndarray, scores: np.ndarray, iou: float, containment: float
) -> np.ndarray:
    """NMS by IoU, and then by intersection over the smaller box, to remove parts of objects."""
    rows = nms(upright_quads(boxes), scores, iou)
    low, high = boxes[rows, :2], boxes[rows, 2:]
    areas, kept = (high - low).prod(axis=1), np.ones(len(rows), bool)
    for index in range(len(rows)):
        if kept[index]:
            later = slice(index + 1, None)
            sides = np.minimum(high[index], high[later]) - np.maximum(low[index], low[later])
            shared = sides.clip(min=0).prod(axis=1)
            kept[later] &= shared <= containment * np.minimum(areas[index], areas[later])
    return rows[kept]


class ORSIm(nn.Module):
    """The ORSIm detector. Its whole state is in buffers, which ``models.orsim.training`` fills.

    Args:
        window: A window's side in pixels; a multiple of 4.
        object_size: The square root of the area of an object's box, in a window's pixels.
        rings: Rings of the Fourier channels. With 0 there are only colour and gradient magnitude.
        half_width: Half the width of a ring, in pixels.
        trees: The number of trees in each class's cascade.
        rejection: A window is rejected as soon as its running sum falls below this.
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
        for name in ChannelCalibration._fields:
            self.register_buffer(name, torch.zeros(self.channels.count))
        self.register_buffer("features", torch.zeros(num_classes, trees, 7, dtype=torch.int32))
        self.register_buffer("thresholds", torch.zeros(num_classes, trees, 7, dtype=torch.uint8))
        self.register_buffer("leaves", torch.zeros(num_classes, trees, 8, dtype=torch.float32))
        # Each class's first and last level, and its box's width and height in a window.
        self.register_buffer("steps", torch.zeros(num_classes, 2, dtype=torch.long))
        self.register_buffer("box_sides", torch.zeros(num_classes, 2))

    @property
    def calibration(self) -> ChannelCalibration:
        return ChannelCalibration(
            *(each.cpu().numpy() for each in (self.low, self.high, self.exponents))
        )

    def steps_of(self, label: int) -> range:
        first, last = self.steps[label].clamp(FIRST_STEP, LAST_STEP).tolist()
        return range(first, last + 1)

    def pyramid(self, image: np.ndarray, labels: Sequence[int]) -> Iterator[PyramidLevel]:
        steps = sorted({step for label in labels for step in self.steps_of(label)})
        return levels(image, steps, self.channels, self.calibration, self.fast_pyramid)

    def boxes_at(self, level: PyramidLevel, cells: np.ndarray, label: int) -> np.ndarray:
        """The boxes, in image pixels, of the windows whose top left (row, column) is ``cells``."""
        centres = level.origin + (cells[:, ::-1] + self.window / CELL / 2) * level.cell_size
        half = self.box_sides[label].cpu().numpy() / CELL * level.cell_size / 2
        return np.hstack([centres - half, centres + half])

    def scan(self, level: PyramidLevel, label: int) -> tuple[np.ndarray, np.ndarray]:
        """The cells of the windows that pass the whole cascade, and their sums."""
        trees = Trees(self.features[label], self.thresholds[label], self.leaves[label])
        features = torch.from_numpy(level.cells)
        sums = soft_cascade(features, self.window // CELL, trees, self.rejection).numpy()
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
        """Detect in a batch as MMDetection packs it: BGR, with channels first."""
        for pixels, sample in zip(batch["inputs"], batch["data_samples"], strict=True):
            image = pixels.flip(0).permute(1, 2, 0).contiguous().numpy()
            sample.pred_instances = self.detect(image)
        return batch["data_samples"]
