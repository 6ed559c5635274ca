"""RoIAlign and deformable convolution in operators that ONNX has. Both take a single image."""

import torch
from torch import Tensor
from torch.nn import functional


def _sampled(input: Tensor, x: Tensor, y: Tensor, outside: str) -> Tensor:
    """Sample bilinearly at ``(x, y)``, in cells whose centres are at whole numbers."""
    grid = torch.stack([(2 * x + 1) / input.shape[3] - 1, (2 * y + 1) / input.shape[2] - 1], dim=-1)
    return functional.grid_sample(input, grid[None], padding_mode=outside, align_corners=False)


def roi_align_rotated(
    input: Tensor, rois: Tensor, output_size: int, spatial_scale: float, sampling_ratio: int
) -> Tensor:
    """The native op with ``aligned`` and ``clockwise``, but laid out as ``(K, size, size, C)``."""
    side, channels = output_size * sampling_ratio, int(input.shape[1])
    steps = ((torch.arange(side) + 0.5) / side - 0.5).view(output_size, sampling_ratio).T
    # The samples of a bin go on the outer axis, so that their mean adds whole contiguous rows.
    shape = sampling_ratio, sampling_ratio, output_size, output_size
    down = steps[:, None, :, None].expand(shape).reshape(sampling_ratio**2, 1, -1)
    across = steps[None, :, None, :].expand(shape).reshape(sampling_ratio**2, 1, -1)
    x, y, width, height = (rois[:, 1:5] * spatial_scale).split(1, dim=1)
    cos, sin, u, v = rois[:, 5:].cos(), rois[:, 5:].sin(), across * width, down * height
    x, y = (u * cos - v * sin + x - 0.5).flatten(1), (u * sin + v * cos + y - 0.5).flatten(1)
    near = (x >= -1) & (x <= input.shape[3]) & (y >= -1) & (y <= input.shape[2])
    pooled = (_sampled(input, x, y, "border")[0] * near.float()).mean(dim=1)
    return pooled.T.reshape(-1, output_size, output_size, channels)


def deform_conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None, offset: Tensor | None
) -> Tensor:
    kernel = int(weight.shape[2])
    if offset is None:
        return functional.conv2d(input, weight, bias, padding=kernel // 2)
    rows, columns = (torch.arange(side).float() - kernel // 2 for side in input.shape[2:])
    total = None
    # Sampling one tap at a time needs a ninth of the memory, for a 3 x 3 kernel.
    for tap in range(kernel**2):
        row, column = divmod(tap, kernel)
        y = offset[0, 2 * tap] + (rows[:, None] + row)
        x = offset[0, 2 * tap + 1] + (columns + column)
        part = weight[:, :, row, column, None, None]
        part = functional.conv2d(_sampled(input, x, y, "zeros"), part, None if tap else bias)
        total = part if total is None else total + part
    assert total is not None
    return total
