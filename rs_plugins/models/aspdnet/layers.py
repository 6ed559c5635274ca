"""ASPDNet's three modules. None pools over the whole image, so tiling does not change a count."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.ops import DeformAlignConv2d

_WINDOW = 7


class FreezingBatchNorm(nn.BatchNorm2d):
    """A batch norm whose statistics are frozen after ``steps`` steps.

    A batch's own statistics vary with the number of objects in it, which would bias the counts.
    """

    def __init__(self, channels: int, steps: int) -> None:
        super().__init__(channels, momentum=0.02)
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        self.training = self.training and int(self.get_buffer("num_batches_tracked")) < self.steps
        return super().forward(x)


def _norm(channels: int, steps: int) -> nn.Module:
    return FreezingBatchNorm(channels, steps) if steps else nn.Identity()


class Attention(nn.Module):
    """CBAM (Woo et al. 2018), but its channel gate pools a window and not the whole image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(8, channels // 16)
        self.channel_gate = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1)
        )
        self.spatial_gate = nn.Conv2d(2, 1, _WINDOW, padding=_WINDOW // 2)

    def forward(self, x: Tensor) -> Tensor:
        pooled = functional.avg_pool2d(x, _WINDOW, 1, _WINDOW // 2, count_include_pad=False)
        # The gates are doubled, so that an untrained one, at about 0.5, keeps the features' scale.
        x = x * 2 * self.channel_gate(pooled).sigmoid()
        summary = torch.cat([x.mean(dim=1, keepdim=True), x.amax(dim=1, keepdim=True)], dim=1)
        return x * 2 * self.spatial_gate(summary).sigmoid()


class ScalePyramid(nn.Module):
    def __init__(
        self, in_channels: int, channels: int, dilations: Sequence[int], norm_steps: int
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Conv2d(in_channels, channels, 3, padding=each, dilation=each) for each in dilations
        )
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.kaiming_normal_(weight)
        self.norm = _norm(channels * len(dilations), norm_steps)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(torch.cat([branch(x) for branch in self.branches], dim=1)).relu_()


class DeformableBlock(nn.Module):
    """A 3 x 3 convolution with learned offsets, which start at zero, and a ReLU."""

    def __init__(self, in_channels: int, channels: int, deformable: bool, norm_steps: int) -> None:
        super().__init__()
        self.conv = DeformAlignConv2d(in_channels, channels)
        self.norm = _norm(channels, norm_steps)
        self.conv_offset = nn.Conv2d(in_channels, 18, 3, padding=1) if deformable else None
        for parameter in self.conv_offset.parameters() if self.conv_offset else ():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        offset = self.conv_offset(x) if self.conv_offset else None
        return self.norm(self.conv(x, offset=offset)).relu_()
