"""The fast detector's head."""

from collections.abc import Sequence

from mmdet.utils import OptConfigType
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.models.common.task_aligned import INITIAL_CLS_BIAS, TaskAlignedHead, init_predictor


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
