"""DFSNet's two stages in one head, trained with task-aligned assignment."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.utils import unpack_gt_instances
from mmdet.utils import OptConfigType
from torch import Tensor, nn

from rs_plugins.models.common.detections import by_cell, grid_of
from rs_plugins.models.common.task_aligned import INITIAL_CLS_BIAS, TaskAlignedHead, init_predictor
from rs_plugins.models.dfsnet.layers import ReceptiveFieldAdaptiveModule

Outputs = tuple[list[Tensor], list[Tensor]]


class _Stage(nn.Module):
    def __init__(self, channels: int, num_classes: int, code_size: int) -> None:
        super().__init__()
        self.hidden = ConvModule(channels, channels, 3, padding=1)
        self.conv_cls = init_predictor(nn.Conv2d(channels, num_classes, 1), INITIAL_CLS_BIAS)
        self.conv_reg = init_predictor(nn.Conv2d(channels, code_size, 1), 0)

    def forward(self, x: Sequence[Tensor]) -> Outputs:
        hidden = [self.hidden(level) for level in x]
        return list(map(self.conv_cls, hidden)), [self.conv_reg(each).float() for each in hidden]


class AlignedDFSHead(TaskAlignedHead):
    """Stage 1 predicts a box for each cell. Stage 2 refines it from features sampled over it.

    It is anchor-free, since anchors match long objects badly. ``test_cfg`` may give ``score_thr``
    and ``nms.iou_threshold``. ``train_cfg`` is not used.

    Args:
        num_classes: Classes, not counting background.
        in_channels: Channels of every level.
        strides: The stride of each level.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        strides: Sequence[int],
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
    ) -> None:
        super().__init__(num_classes, strides, test_cfg)
        self.first = _Stage(in_channels, num_classes, self.code_size)
        self.second = _Stage(in_channels, num_classes, self.code_size)
        self.selection = ReceptiveFieldAdaptiveModule(in_channels, strides)

    def stages(self, x: Sequence[Tensor]) -> tuple[Outputs, Outputs]:
        logits, codes = self.first(x)
        grid, coarse = grid_of(x, self.strides), [each.detach() for each in codes]
        cells = torch.arange(len(x[0]) * len(grid), device=x[0].device)
        boxes = self.decode(by_cell(coarse).flatten(0, 1), *grid.locate(cells))
        boxes = boxes.view(len(x[0]), -1, 5)
        selected = self.selection(x, [image.split(grid.level_sizes) for image in boxes])
        final, deltas = self.second([own + more for own, more in zip(x, selected, strict=True)])
        return (logits, codes), (final, [a + b for a, b in zip(coarse, deltas, strict=True)])

    def forward(self, x: Sequence[Tensor]) -> Outputs:
        return self.stages(x)[1]

    def loss(self, x: Sequence[Tensor], batch_data_samples: list[Any]) -> dict[str, Tensor]:
        objects, ignored, metas = unpack_gt_instances(batch_data_samples)
        return {
            f"s{stage}.{name}": value
            for stage, outputs in enumerate(self.stages(x))
            for name, value in self.loss_by_feat(*outputs, objects, metas, ignored).items()
        }
