"""The deformable-alignment convolution beside deformable and plain ones, on either device."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from rs_plugins import ops
from scripts.bench import workloads as w
from scripts.bench.timing import Table, measure

STRIDE = 8


def operands(channels: int, side: int, kernel: int, device: str) -> list[Tensor]:
    """Features, a weight, offsets of about a cell, and a boat-sized box near each cell."""
    torch.manual_seed(0)
    boxes = w.scattered(side * side, STRIDE)
    boxes[:, :2] += torch.cartesian_prod(*[torch.arange(side)] * 2).flip(1) * STRIDE
    features = torch.randn(1, channels, side, side)
    weight = torch.randn(channels, channels, kernel, kernel) / 50
    offset = torch.randn(1, 2 * kernel**2, side, side)
    return [each.to(device) for each in (features, weight, offset, boxes.view(1, side, side, 5))]


def ours(boxes: Tensor, features: Tensor, weight: Tensor, offset: Tensor) -> Tensor:
    return ops.deform_align_conv2d(features, weight, None, boxes, offset, STRIDE)


def _offsets_onto(boxes: Tensor) -> Tensor:
    """The offsets that move a plain 3 x 3 grid onto the boxes, for peers that take no boxes."""
    x, y, width, height, angle = boxes[0, ..., None].unbind(-2)
    rows, columns = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1], device=boxes.device)] * 2).t()
    along, across = width * columns / 3, height * rows / 3
    cells = torch.arange(len(x), device=boxes.device)
    dx = (x + along * angle.cos() - across * angle.sin()) / STRIDE - cells[:, None] - columns
    dy = (y + along * angle.sin() + across * angle.cos()) / STRIDE - cells[:, None, None] - rows
    return torch.stack([dy, dx], -1).flatten(2).permute(2, 0, 1)[None].contiguous()


def against_peers(
    table: Table,
    device: str,
    channels: int,
    peers: dict[str, Any],
) -> None:
    *leaves, boxes = operands(channels, 64, 3, device)
    onto_boxes = _offsets_onto(boxes)
    calls = {
        name: lambda x, weight, offset, op=op: op(x, offset + onto_boxes, weight, padding=1)
        for name, op in peers.items()
    }
    for kind, prepare in (("forward", _forward), ("backward", w.forward_and_backward)):
        work = f"deformable 3 x 3{' and backward' * (kind == 'backward')}, 64 x 64 x {channels}"
        theirs = {name: prepare(call, *leaves) for name, call in calls.items()}
        mine = table.compare(
            work, prepare(partial(ours, boxes), *leaves), theirs, w.differing_tensors
        )
        plain = measure(
            prepare(partial(torch.conv2d, padding=1), *leaves[:2]), device, table.budget
        )
        slower = mine.seconds / plain.seconds
        table.show(
            "",
            "plain conv2d",
            plain,
            f"1 / {slower:.2f}",
        )


def _forward(call: Any, *operands: Tensor) -> Any:
    return lambda: (call(*operands),)
