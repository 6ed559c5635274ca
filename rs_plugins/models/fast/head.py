"""A head of one convolution a level."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.models.common.aligned_head import FIRST_LOGIT, AlignedHead, Config, started


class SubPixelConv(nn.Conv2d):
    """Predicts for each quarter of a cell, and so gives a map twice as fine."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.pixel_shuffle(super().forward(input), 2)


class _Predictor(nn.Module):
    def __init__(self, in_channels: Sequence[int], outputs: int, bias: float) -> None:
        super().__init__()
        self.quarters = SubPixelConv(in_channels[0], 4 * outputs, 1)
        self.levels = nn.ModuleList(nn.Conv2d(each, outputs, 1) for each in in_channels)
        started(self, bias)

    def forward(self, x: Sequence[Tensor]) -> list[Tensor]:
        whole = (layer(level) for layer, level in zip(self.levels, x, strict=True))
        return [self.quarters(x[0]), *whole]


class FastHead(AlignedHead):
    """One convolution a level, and for the finest another that predicts for each quarter of a cell.

    That parts crowded objects at far less cost than a finer map. ``test_cfg`` may give
    ``score_thr`` and ``nms.iou_threshold``. ``train_cfg`` is not used.

    Args:
        num_classes: Classes, not counting background.
        in_channels: Of each level.
        strides: Of each level.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int] = (8, 16, 32),
        train_cfg: Config | None = None,
        test_cfg: Config | None = None,
    ) -> None:
        super().__init__(num_classes, [strides[0] // 2, *strides], test_cfg)
        self.conv_cls = _Predictor(in_channels, num_classes, FIRST_LOGIT)
        self.conv_reg = _Predictor(in_channels, self.code_size, 0)

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return self.conv_cls(x), self.conv_reg(x)
