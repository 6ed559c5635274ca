"""The deformable-alignment convolution as im2col and a matrix product.

Cells are taken a block at a time, so that the whole column buffer never exists.
"""

import ctypes
import math

import torch
from torch import Tensor

from rs_plugins.ops import kernels
from rs_plugins.ops.inputs import accumulator_dtype, dense_map

# A CPU's block stays in its last-level cache. A GPU's is large enough to keep it busy.
BLOCK_BYTES = {"cpu": 10 << 20, "cuda": 64 << 20}


class _DeformSettings(ctypes.Structure):
    """Mirrors ``DeformSettings`` in ops/deform_grid.h."""

    _integers = "height width channels kernel first_cell cells".split()
    _fields_ = (*((it, ctypes.c_int64) for it in _integers), ("feature_stride", ctypes.c_double))


def _by_cell(maps: Tensor) -> Tensor:
    """Flatten ``(N, C, H, W)`` to a contiguous ``(N * H * W, C)``."""
    return maps.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def _rows_of(maps: Tensor, block: slice) -> Tensor:
    """``_by_cell(maps)[block]``, without transposing the rest."""
    images, cells = maps.flatten(2).transpose(1, 2), maps.shape[2] * maps.shape[3]
    touched = range(block.start // cells, (block.stop - 1) // cells + 1)
    return torch.cat(
        [images[n, max(block.start - n * cells, 0) : block.stop - n * cells] for n in touched]
    ).contiguous()


def _as_map(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.shape[0], *like.shape[2:], rows.shape[1]).permute(0, 3, 1, 2)


def _as_image(rows: Tensor) -> Tensor:
    return rows.view(1, 1, *rows.shape).permute(0, 3, 1, 2)


def _by_convolution(rows: Tensor) -> bool:
    """On a CPU, a float32 product is faster as a 1 x 1 convolution (oneDNN) than by BLAS."""
    return not rows.is_cuda and rows.dtype == torch.float32


def _times_transposed(rows: Tensor, matrix: Tensor) -> Tensor:
    if not _by_convolution(rows):
        return rows @ matrix.t()
    return _by_cell(torch.conv2d(_as_image(rows), matrix[:, :, None, None]))


def _transposed_times(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    if not _by_convolution(left):
        return left.t() @ right
    operands = _as_image(left), _as_image(right), like[:, :, None, None], None
    geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    only_weight = [False, True, False]
    return torch.ops.aten.convolution_backward(*operands, *geometry, only_weight)[1].flatten(1)


class BlockwiseConv:
    """One convolution, with its operands in the layouts and dtypes that the kernels read."""

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        boxes: Tensor | None,
        offset: Tensor | None,
        stride: float,
    ) -> None:
        self.input, self.kernel, self.stride = input, weight.shape[2], stride
        self.features = _by_cell(dense_map(input))
        self.matrix = weight.permute(0, 2, 3, 1).to(self.features.dtype).contiguous().flatten(1)
        self.accumulator = accumulator_dtype(input)
        self.boxes = None if boxes is None else boxes.to(self.accumulator).contiguous()
        self.offsets = None if offset is None else _by_cell(offset).to(self.accumulator)

    def _blocks(self) -> list[slice]:
        cells = len(self.features)
        row_bytes = self.matrix.shape[1] * self.matrix.element_size()
        max_size = max(1, BLOCK_BYTES[self.features.device.type] // row_bytes)
        # The blocks are of equal size, since the matrix library plans anew for each new shape.
        count = max(1, math.ceil(cells / max_size))
        size = max(1, math.ceil(cells / count))
        return [slice(start, min(start + size, cells)) for start in range(0, cells, size)]

    def _run(self, kernel: str, block: slice, *buffers: Tensor | None) -> None:
        _, channels, height, width = self.input.shape
        cells = block.start, block.stop - block.start
        settings = _DeformSettings(height, width, channels, self.kernel, *cells, self.stride)
        operands = self.features, self.boxes, self.offsets
        kernels.run(kernel, self.features, settings, *operands, *buffers)

    def forward(self, bias: Tensor | None) -> Tensor:
        """The result, channels-last."""
        result = self.features.new_empty(len(self.features), len(self.matrix))
        blocks = self._blocks()
        buffer = self.features.new_empty(blocks[0].stop if blocks else 0, self.matrix.shape[1])
        for block in blocks:
            columns = buffer[: block.stop - block.start]
            self._run("deform_columns", block, columns)
            result[block] = _times_transposed(columns, self.matrix)
        return _as_map(result if bias is None else result.add_(bias), self.input)

    def backward(self, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The gradients of the input, the weight and the offsets, all channels-last."""
        transposed = self.matrix.t().contiguous()
        grad_features = torch.zeros_like(self.features, dtype=self.accumulator)
        grad_matrix = torch.zeros_like(self.matrix, dtype=self.accumulator)
        grad_offsets = None if self.offsets is None else torch.empty_like(self.offsets)
        for block in self._blocks():
            rows = _rows_of(upstream, block).to(self.features.dtype)
            columns = _times_transposed(rows, transposed)
            self._run("deform_columns_backward", block, columns, grad_features, grad_offsets)
            grad_matrix += _transposed_times(rows, columns, self.matrix)
            del columns
        grad_weight = grad_matrix.unflatten(1, (self.kernel, self.kernel, -1)).permute(0, 3, 1, 2)
        if grad_offsets is not None:
            grad_offsets = _as_map(grad_offsets, self.input)
        return _as_map(grad_features, self.input), grad_weight, grad_offsets
