"""The fast detector's narrow top-down neck, and its head of one convolution a level."""

from collections.abc import Sequence
from itertools import pairwise

from mmcv.cnn import ConvModule
from mmdet.utils import OptConfigType
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.models.common.task_aligned import INITIAL_CLS_BIAS, TaskAlignedHead, init_predictor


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


class SubPixelConv(nn.Conv2d):
    """Sub-pixel convolution (Shi et al. 2016): its output has twice its input's resolution."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.pixel_shuffle(super().forward(input), 2)


class _Predictor(nn.Module):
    def __init__(self, in_channels: Sequence[int], outputs: int, bias: float) -> None:
        super().__init__()
        self.quarters = SubPixelConv(in_channels[0], 4 * outputs, 1)
        self.levels = nn.ModuleList(nn.Conv2d(each, outputs, 1) for each in in_channels)
        init_predictor(self, bias)

    def forward(self, x: Sequence[Tensor]) -> list[Tensor]:
        whole = (layer(level) for layer, level in zip(self.levels, x, strict=True))
        return [self.quarters(x[0]), *whole]


class FastHead(TaskAlignedHead):
    """A 1 x 1 convolution for each level, and a sub-pixel one that adds a level at half the stride.

    The added level separates crowded objects at far less cost than a finer feature map.
    ``test_cfg`` may give ``score_thr`` and ``nms.iou_threshold``. ``train_cfg`` is not used.

    Args:
        num_classes: Classes, not counting background.
        in_channels: Channels of each level.
        strides: The stride of each level.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int] = (8, 16, 32),
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
    ) -> None:
        super().__init__(num_classes, [strides[0] // 2, *strides], test_cfg)
        self.conv_cls = _Predictor(in_channels, num_classes, INITIAL_CLS_BIAS)
        self.conv_reg = _Predictor(in_channels, self.code_size, 0)

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return self.conv_cls(x), self.conv_reg(x)
