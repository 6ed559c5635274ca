"""A ResNet whose frozen batch norms cost almost nothing."""

import itertools
import math
from typing import Any

import torch
from mmdet.models import ResNet
from torch import Tensor, nn


class FoldedConv(nn.Conv2d):
    """Applies the following norm to its weights instead of leaving it a pass over every pixel."""

    # The block and its name for the norm, which a conversion may have replaced. In a tuple, so
    # that the block is not listed as a part of its own part.
    following: tuple[nn.Module, str]

    def forward(self, input: Tensor) -> Tensor:
        norm = getattr(*self.following)
        if not isinstance(norm, FoldedNorm) or norm.training:
            return super().forward(input)
        outputs = input.numel() // self.in_channels * self.out_channels // math.prod(self.stride)
        # Deep layers on small inputs have more weights than outputs, and each step would rescale
        # them.
        if self.training and 4 * self.weight.numel() > outputs:
            return nn.BatchNorm2d.forward(norm, super().forward(input))
        assert norm.running_var is not None and norm.running_mean is not None
        gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return self._conv_forward(
            input, self.weight * gain.view(-1, 1, 1, 1), norm.bias - norm.running_mean * gain
        )


class FoldedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self.training else input


class FoldedResNet(ResNet):
    """MMDetection's ``ResNet``, with the same arguments, weights, results and gradients."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for block in self.modules():
            pairs = [(f"conv{n}", f"bn{n}") for n in "123"]
            if isinstance(block, nn.Sequential):
                pairs = list(itertools.pairwise(name for name, _ in block.named_children()))
            for first, second in pairs:
                conv, norm = getattr(block, first, None), getattr(block, second, None)
                if (
                    type(conv) is nn.Conv2d
                    and type(norm) is nn.BatchNorm2d
                    and conv.bias is None
                    and norm.affine
                ):
                    conv.__class__, norm.__class__ = FoldedConv, FoldedNorm
                    conv.__dict__["following"] = (block, second)
