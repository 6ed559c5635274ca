"""The DFS layer, and the module and neck that fuse three of them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rs_plugins.errors import InputError
from rs_plugins.ops import DeformAlignConv2d

# Stage 1's boxes as MMRotate passes them: [image][level], each (H * W, 5).
Boxes = Sequence[Sequence[Tensor]]


class DFSLayer(nn.Module):
    """Samples each cell's features over its stage-1 box, then adjusts by learned offsets.

    It fits MMRotate's ``frm_cfg`` slot, with ``AlignConv``'s arguments.

    Args:
        feat_channels: Channels in and out.
        kernel_size: Taps along each side; odd.
        strides: The levels' strides. Needed only with boxes.
        aligned: Spread the taps over the box.
        deformable: Add learned offsets.
    """

    def __init__(
        self,
        feat_channels: int,
        kernel_size: int = 3,
        strides: Sequence[int] = (),
        aligned: bool = True,
        deformable: bool = True,
    ) -> None:
        super().__init__()
        self.strides, self.aligned = strides, aligned
        self.conv = DeformAlignConv2d(feat_channels, feat_channels, kernel_size)
        # The name matters: MMDetection's heads zero each `conv_offset` after initialising the rest.
        if deformable:
            self.conv_offset = nn.Conv2d(feat_channels, 2 * kernel_size**2, 3, padding=1)
            for parameter in self.conv_offset.parameters():
                nn.init.zeros_(parameter)

    def forward(self, x: Sequence[Tensor], anchors: Boxes | None = None) -> list[Tensor]:
        if self.aligned and (anchors is None or len(self.strides) != len(x)):
            raise InputError(
                "An aligned DFSLayer needs stage 1's boxes, and a stride for each of its "
                f"{len(x)} levels."
            )
        refined = []
        for level, features in enumerate(x):
            offset = self.conv_offset(features) if hasattr(self, "conv_offset") else None
            boxes, stride = None, 1
            if self.aligned and anchors is not None:
                boxes = torch.stack([image[level] for image in anchors])
                boxes = boxes.view(-1, *features.shape[2:], 5)
                stride = self.strides[level]
            refined.append(self.conv(features, boxes, offset, stride).relu_())
        return refined


class ReceptiveFieldAdaptiveModule(nn.Module):
    """DFS layers of several kernel sizes, mixed by weights that are predicted for each cell.

    It fits MMRotate's ``frm_cfg`` slot. Arguments are as for :class:`DFSLayer`; a ``kernel_size``
    inherited from a stock config is accepted and not used.
    """

    def __init__(
        self,
        feat_channels: int,
        strides: Sequence[int] = (),
        kernel_sizes: Sequence[int] = (1, 3, 5),
        aligned: bool = True,
        kernel_size: int | None = None,
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            DFSLayer(feat_channels, size, strides, aligned) for size in kernel_sizes
        )
        self.gates = nn.ModuleList(nn.Conv2d(feat_channels, 1, 1, bias=False) for _ in kernel_sizes)
        self.norm = nn.BatchNorm1d(len(kernel_sizes))
        # With the default initialisation, the ReLU would close all the gates at one cell in eight,
        # and such a cell gets no gradient.
        nn.init.constant_(self.norm.weight, 0.1)
        nn.init.ones_(self.norm.bias)

    def forward(self, x: Sequence[Tensor], anchors: Boxes | None = None) -> list[Tensor]:
        by_level = list(zip(*(branch(x, anchors) for branch in self.branches), strict=True))
        fused = []
        for maps, shares in zip(by_level, self.shares(by_level), strict=True):
            total = maps[0] * shares[0]
            for features, share in zip(maps[1:], shares[1:], strict=True):
                total = torch.addcmul(total, features, share)
            fused.append(total)
        return fused

    def shares(self, by_level: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """For each level, the branches' weights as ``(branches, N, 1, H, W)``."""
        logits = [
            torch.stack([gate(each) for gate, each in zip(self.gates, maps, strict=True)])
            for maps in by_level
        ]
        # All levels are normalised together, to match the single set of statistics at test time.
        joined = torch.cat([level.flatten(1) for level in logits], dim=1)
        gates = self.norm(joined[None].float())[0].relu()
        sizes = [level[0].numel() for level in logits]
        shares = (gates / (1e-4 + gates.sum(dim=0))).split(sizes, dim=1)
        return [
            share.reshape(level.shape).to(level.dtype)
            for share, level in zip(shares, logits, strict=True)
        ]


class ReceptiveFieldAdaptiveNeck(ReceptiveFieldAdaptiveModule):
    """The module without boxes, to follow the FPN of any detector: ``neck=[fpn, this]``."""

    def __init__(self, in_channels: int, kernel_sizes: Sequence[int] = (1, 3, 5)) -> None:
        super().__init__(in_channels, kernel_sizes=kernel_sizes, aligned=False)
