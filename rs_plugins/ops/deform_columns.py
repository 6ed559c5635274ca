"""The deformable-alignment convolution as sampling and matrix products, block by block."""

import ctypes

import torch
from torch import Tensor

from rs_plugins.ops import kernels
from rs_plugins.ops.inputs import accumulator_dtype, dense_map

# A CPU's block stays in its last-level cache. A GPU's is large enough to keep it busy.
BLOCK_BYTES = {"cpu": 10 << 20, "cuda": 64 << 20}


class _Settings(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("height", "width", "channels", "kernel", "first_cell", "cells")
        ),
        ("feature_stride", ctypes.c_double),
    )


def _by_cell(maps: Tensor) -> Tensor:
    """``(N * H * W, C)``, dense."""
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
    """On a CPU torch gives float32 products to a BLAS, and convolutions to the faster oneDNN."""
    return not rows.is_cuda and rows.dtype == torch.float32


def _times_transposed(rows: Tensor, matrix: Tensor) -> Tensor:
    if not _by_convolution(rows):
        return rows @ matrix.t()
    return _by_cell(torch.conv2d(_as_image(rows), matrix[:, :, None, None]))


def _transposed_times(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    if not _by_convolution(left):
        return left.t() @ right
    geometry = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)
    only_weight = [False, True, False]
    arguments = (
        _as_image(left),
        _as_image(right),
        like[:, :, None, None],
        None,
        *geometry,
        only_weight,
    )
    return torch.ops.aten.convolution_backward(*arguments)[1].flatten(1)


class Problem:
    """The operands, in the layouts and dtypes that the kernels read."""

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
        self.precise = accumulator_dtype(input)
        self.boxes = None if boxes is None else boxes.to(self.precise).contiguous()
        self.offsets = None if offset is None else _by_cell(offset).to(self.precise)

    def _blocks(self) -> list[slice]:
        cells = len(self.features)
        most = max(
            1,
            BLOCK_BYTES[self.features.device.type]
            // (self.matrix.shape[1] * self.matrix.element_size()),
        )
        # Equal blocks, since each new shape costs the matrix library a new plan.
        size = max(1, -(-cells // max(1, -(-cells // most))))
        return [slice(start, min(start + size, cells)) for start in range(0, cells, size)]

    def _run(self, kernel: str, block: slice, *buffers: Tensor | None) -> None:
        _, channels, height, width = self.input.shape
        settings = _Settings(
            height, width, channels, self.kernel, block.start, block.stop - block.start, self.stride
        )
        kernels.run(
            kernel, self.features, settings, self.features, self.boxes, self.offsets, *buffers
        )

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
        by_features = torch.zeros_like(self.features, dtype=self.precise)
        by_matrix = torch.zeros_like(self.matrix, dtype=self.precise)
        by_offsets = None if self.offsets is None else torch.empty_like(self.offsets)
        for block in self._blocks():
            rows = _rows_of(upstream, block).to(self.features.dtype)
            columns = _times_transposed(rows, transposed)
            self._run("deform_columns_backward", block, columns, by_features, by_offsets)
            by_matrix += _transposed_times(rows, columns, self.matrix)
            del columns
        by_weight = by_matrix.view(len(by_matrix), self.kernel, self.kernel, -1).permute(0, 3, 1, 2)
        return (
            _as_map(by_features, self.input),
            by_weight,
            None if by_offsets is None else _as_map(by_offsets, self.input),
        )
