"""A narrow top-down neck."""

from collections.abc import Sequence
from itertools import pairwise

from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional


class SumNeck(BaseModule):
    """An FPN whose levels may differ in width, and which smooths each sum before passing it down.

    Args:
        in_channels: Channels of the backbone's levels, finest first.
        out_channels: Channels of each output. Fine levels cost most, and can be the narrowest.
            Each entry beyond ``in_channels`` adds a coarser level.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: Sequence[int]) -> None:
        super().__init__()
        norm, given = dict(norm_cfg=dict(type="BN")), len(in_channels)
        self.laterals = nn.ModuleList(
            nn.Identity() if wide == narrow else ConvModule(wide, narrow, 1, act_cfg=None, **norm)
            for wide, narrow in zip(in_channels, out_channels, strict=False)
        )
        self.coarser = nn.ModuleList(
            ConvModule(fine, coarse, 3, 2, 1, **norm)
            for fine, coarse in pairwise(out_channels[given - 1 :])
        )
        self.finer = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1, bias=False) for fine, coarse in pairwise(out_channels)
        )
        self.smooth = nn.ModuleList(
            ConvModule(each, each, 3, 1, 1, **norm) for each in out_channels
        )

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(each) for lateral, each in zip(self.laterals, inputs, strict=True)]
        for coarser in self.coarser:
            levels.append(coarser(levels[-1]))
        levels[-1] = self.smooth[-1](levels[-1])
        for index in reversed(range(len(levels) - 1)):
            above = self.finer[index](levels[index + 1])
            above = functional.interpolate(above, levels[index].shape[2:])
            levels[index] = self.smooth[index](levels[index] + above)
        return tuple(levels)
