"""One stage's network: pool each RoI from every level, and fuse the levels."""

from collections.abc import Sequence

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from rs_plugins.ops import portable, roi_align_rotated


class FusedLevelsHead(BaseModule):
    """Each level has its own first layer, as in PANet; a maximum fuses them before the second."""

    def __init__(
        self,
        in_channels: int,
        strides: Sequence[int],
        roi_size: int,
        sampling_ratio: int,
        fc_channels: int,
        num_classes: int,
        code_size: int,
    ) -> None:
        predictors = [
            dict(type="Normal", name="fc_cls", std=0.01),
            dict(type="Normal", name="fc_reg", std=0.001),
        ]
        super().__init__(
            dict(type="Xavier", layer="Linear", distribution="uniform", override=predictors)
        )
        self.strides, self.roi_size, self.sampling_ratio = strides, roi_size, sampling_ratio
        self.level_fcs = nn.ModuleList(
            nn.Linear(in_channels * roi_size**2, fc_channels) for _ in strides
        )
        self.fused_fc = nn.Linear(fc_channels, fc_channels)
        self.fc_cls = nn.Linear(fc_channels, num_classes + 1)
        self.fc_reg = nn.Linear(fc_channels, code_size)

    def forward(self, levels: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits, with background last, and regression codes; both in float32."""
        per_level = []
        for level, stride, fc in zip(
            levels[: len(self.strides)], self.strides, self.level_fcs, strict=True
        ):
            per_level.append(fc(self._pooled(level, rois, stride).flatten(1)))
        hidden = self.fused_fc(torch.stack(per_level).amax(dim=0).relu()).relu()
        return self.fc_cls(hidden).float(), self.fc_reg(hidden).float()

    def _pooled(self, level: Tensor, rois: Tensor, stride: int) -> Tensor:
        """``(K, size, size, C)``"""
        settings = level, rois, self.roi_size, 1 / stride, self.sampling_ratio
        if torch.jit.is_tracing():
            return portable.roi_align_rotated(*settings)
        return roi_align_rotated(*settings, clockwise=True, channels_last=True).permute(0, 2, 3, 1)
