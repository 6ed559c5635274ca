"""ASPDNet's head, which predicts a density map for each class, and its training targets."""

import itertools
from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.errors import InputError
from rs_plugins.models.aspdnet.layers import Attention, DeformableBlock, ScalePyramid
from rs_plugins.models.common.boxes import as_quads

# The initial bias under a softplus, which gives about one object in 13,000 cells.
_SOFTPLUS_BIAS = -9.5
_POINTS_AT_ONCE = 4096


class DensityHead(nn.Module):
    """Attention, a pyramid of dilations, deformable convolutions, and the loss.

    Args:
        level: The index of the feature level to use.
        stride: The stride of that level.
        pyramid_channels: Channels of each dilated branch. The default is ``in_channels``.
        channels: Output channels of each deformable convolution.
        norm_steps: If above 0, add batch norms, which the paper lacks, and freeze their statistics
            after this many steps.
        sigma: The standard deviation of each object's Gaussian, in input pixels.
        loss: ``l2``, as in the paper, or ``poisson``: a Poisson negative log-likelihood, with a
            softplus on the densities. The second converges in far fewer steps.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int = 1,
        level: int = 0,
        stride: int = 8,
        attention: bool = True,
        dilations: Sequence[int] = (2, 4, 8, 12),
        pyramid_channels: int | None = None,
        channels: Sequence[int] = (256, 128, 64),
        deformable: bool = True,
        norm_steps: int = 0,
        sigma: float = 15.0,
        loss: str = "l2",
    ) -> None:
        super().__init__()
        if sigma <= 0 or stride not in (1, 2, 4, 8, 16, 32) or loss not in ("l2", "poisson"):
            raise InputError(
                "DensityHead needs a positive sigma, a stride that divides 32, and the loss "
                "'l2' or 'poisson'."
            )
        self.level, self.stride, self.sigma = level, stride, sigma
        self.poisson = loss == "poisson"
        branch = pyramid_channels or in_channels
        widths = [branch * len(dilations), *channels]
        self.layers = nn.Sequential(
            Attention(in_channels) if attention else nn.Identity(),
            ScalePyramid(in_channels, branch, dilations, norm_steps),
            *(
                DeformableBlock(*pair, deformable, norm_steps)
                for pair in itertools.pairwise(widths)
            ),
        )
        self.conv_density = nn.Conv2d(widths[-1], num_classes, 1)
        nn.init.normal_(self.conv_density.weight, std=0.001)
        nn.init.constant_(self.conv_density.get_parameter("bias"), _SOFTPLUS_BIAS * self.poisson)

    def forward(self, x: Sequence[Tensor]) -> Tensor:
        """Densities, which may still be negative, and are not yet cut to the image."""
        raw = self.conv_density(self.layers(x[self.level])).float()
        return functional.softplus(raw) if self.poisson else raw

    def _in_image(self, raw: Tensor, samples: Sequence[DetDataSample]) -> Tensor:
        """Multiply each cell by the share of its area that is image and not padding."""
        shares = []
        for sample in samples:
            padded = getattr(sample, "batch_input_shape", sample.img_shape)
            sizes = zip(padded, raw.shape[2:], strict=False)
            if any(abs(side / self.stride - cells) >= 1 for side, cells in sizes):
                raise InputError(
                    f"DensityHead has the stride {self.stride}, but level {self.level} has "
                    f"{tuple(raw.shape[2:])} cells for {tuple(padded[:2])} pixels. "
                    "Correct one of them."
                )
            down = cell_edges(sample.img_shape[0], self.stride, raw.shape[2], raw).diff()
            across = cell_edges(sample.img_shape[1], self.stride, raw.shape[3], raw).diff()
            shares.append(down[:, None] * across / self.stride**2)
        return raw * torch.stack(shares)[:, None]

    def predict(self, x: Sequence[Tensor], samples: Sequence[DetDataSample]) -> Tensor:
        """``(N, classes, rows, columns)``; never negative."""
        return self._in_image(self(x), samples).relu()

    def loss(self, x: Sequence[Tensor], samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        raw = self._in_image(self(x), samples)
        target = torch.stack([self.target(sample, raw.shape[1:]) for sample in samples])
        if self.poisson:
            # The terms in `target` alone are constants that make the loss of a perfect map 0.
            errors = raw - target + torch.xlogy(target, target) - target * (raw + 1e-20).log()
        else:
            # The loss sees the ReLU that prediction applies, but its gradient passes straight
            # through: a cell that is stuck below zero can still rise.
            errors = (raw + (raw.relu() - raw).detach() - target).square() / 2
        # Distributed training needs a gradient for every weight, even those of unused levels.
        unused = 0 * sum(level[0, 0, 0, 0] for level in x)
        return dict(loss_density=errors.sum() / len(raw) + unused)

    def target(self, sample: DetDataSample, shape: Sequence[int]) -> Tensor:
        """The target map. It counts every object centred in the image, even an ignored one."""
        groups = [sample.get(key) for key in ("gt_instances", "ignored_instances") if key in sample]
        centres = torch.cat([as_quads(each.bboxes).view(-1, 4, 2).mean(dim=1) for each in groups])
        labels = torch.cat([each.labels for each in groups])
        size = centres.new_tensor(sample.img_shape[1::-1])
        inside = ((centres > -1e-3) & (centres < size + 1e-3)).all(dim=1)
        return density_target(
            centres[inside], labels[inside], shape, sample.img_shape, self.stride, self.sigma
        )


def cell_edges(length: int, stride: int, cells: int, like: Tensor) -> Tensor:
    """The cells' edges along one axis in pixels, clamped to the image's ``length``."""
    edges = stride * torch.arange(cells + 1, dtype=like.dtype, device=like.device)
    return edges.clamp(max=length)


def _gaussian_mass(positions: Tensor, edges: Tensor, sigma: float) -> Tensor:
    """Integrate each point's 1-D Gaussian over each cell. Every row is normalised to sum to 1."""
    below = torch.special.ndtr((edges - positions.clamp(0, edges[-1].item())[:, None]) / sigma)
    return below.diff(dim=1) / (below[:, -1:] - below[:, :1])


def density_target(
    points: Tensor,
    labels: Tensor,
    shape: Sequence[int],
    image_shape: Sequence[int],
    stride: int,
    sigma: float,
) -> Tensor:
    """A ``(classes, rows, columns)`` map of ``(N, 2)`` points. Shapes give height first."""
    points = points.float()
    down = cell_edges(image_shape[0], stride, shape[1], points)
    across = cell_edges(image_shape[1], stride, shape[2], points)
    target = points.new_zeros(tuple(shape))
    # A 2-D Gaussian is separable, so the sum over points is a matrix product.
    with torch.autocast(points.device.type, enabled=False):
        for label in labels.unique().tolist():
            for chunk in points[labels == label].split(_POINTS_AT_ONCE):
                x, y = chunk.unbind(dim=1)
                target[label] += _gaussian_mass(y, down, sigma).T @ _gaussian_mass(x, across, sigma)
    return target
