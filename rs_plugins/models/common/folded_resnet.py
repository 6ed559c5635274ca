"""A ResNet whose frozen batch norms cost almost nothing."""

import math
from typing import Any

import torch
from mmdet.models import ResNet
from torch import Tensor, nn


class FoldedConv(nn.Conv2d):
    """Applies the following norm to its weights instead of leaving it a pass over every pixel."""

    # In a tuple, so that the norm's parameters are not listed twice.
    following: tuple[nn.BatchNorm2d]

    def forward(self, input: Tensor) -> Tensor:
        (norm,) = self.following
        if norm.training:
            return super().forward(input)
        outputs = input.numel() // self.in_channels * self.out_channels // math.prod(self.stride)
        # Deep layers on small inputs have more weights than outputs, and each step would rescale
        # them.
        if 4 * self.weight.numel() > outputs:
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
            pairs = [
                (getattr(block, f"conv{n}", None), getattr(block, f"bn{n}", None)) for n in "123"
            ]
            if isinstance(block, nn.Sequential):
                pairs = list(zip(block, list(block)[1:], strict=False))
            for conv, norm in pairs:
                if (
                    type(conv) is nn.Conv2d
                    and type(norm) is nn.BatchNorm2d
                    and conv.bias is None
                    and norm.affine
                ):
                    conv.__class__, norm.__class__ = FoldedConv, FoldedNorm
                    conv.__dict__["following"] = (norm,)
