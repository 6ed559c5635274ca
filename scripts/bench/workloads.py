"""Seeded inputs, and how to tell whether two answers agree. Needs only torch."""

import math
from typing import Any

import torch
from torch import Tensor


def _uniform(count: int, low: list[float], high: list[float]) -> Tensor:
    shares = torch.rand(count, len(low), generator=torch.Generator().manual_seed(count))
    return torch.lerp(torch.tensor(low).float(), torch.tensor(high).float(), shares)


def scattered(count: int, span: float) -> Tensor:
    """Boat-sized boxes anywhere in a square."""
    return _uniform(count, [0, 0, 25, 8, -math.pi / 2], [span, span, 60, 20, math.pi / 2])


def at_constant_density(count: int) -> Tensor:
    """Five jittered detections for each object, with objects as dense as in a marina."""
    return jittered(scattered(count // 5, 45 * (count / 5) ** 0.5), count)


def all_overlapping(count: int) -> Tensor:
    return _uniform(count, [95, 95, 40, 20, -math.pi / 2], [105, 105, 80, 40, math.pi / 2])


def jittered(boxes: Tensor, count: int) -> Tensor:
    noise = _uniform(count, [-4, -4, -0.15, -0.15, -0.1], [4, 4, 0.15, 0.15, 0.1])
    boxes = boxes[torch.arange(count) % len(boxes)]
    noise[:, 2:4] *= boxes[:, 2:4]
    return boxes + noise


def scores_for(boxes: Tensor) -> Tensor:
    """Scores with no ties, so that every peer ranks the boxes alike."""
    order = torch.randperm(len(boxes), generator=torch.Generator().manual_seed(1))
    return ((order + 1) / len(boxes)).to(boxes.device)


def anchors(strides: tuple[int, ...], scale: int, ratios: tuple[float, ...] = (1.0,)) -> Tensor:
    """Upright boxes on each level of a 1024-pixel tile."""
    levels = []
    for stride in strides:
        centres = torch.cartesian_prod(*[torch.arange(0.0, 1024, stride)] * 2).flip(1)
        shapes = torch.tensor([[ratio**0.5, ratio**-0.5, 0] for ratio in ratios]) * stride * scale
        levels.append(
            torch.cat(
                [centres.repeat_interleave(len(ratios), 0), shapes.repeat(len(centres), 1)], 1
            )
        )
    return torch.cat(levels)


def corners(boxes: Tensor) -> Tensor:
    x, y, w, h, angle = boxes[:, :, None].unbind(1)
    along = w * boxes.new_tensor([-0.5, 0.5, 0.5, -0.5])
    across = h * boxes.new_tensor([-0.5, -0.5, 0.5, 0.5])
    cos, sin = angle.cos(), angle.sin()
    return torch.stack(
        [x + along * cos - across * sin, y + along * sin + across * cos], -1
    ).flatten(1)


def upright(boxes: Tensor) -> Tensor:
    points = corners(boxes).view(-1, 4, 2)
    return torch.cat([points.amin(1), points.amax(1)], 1)


def in_degrees(boxes: Tensor, sign: int = 1) -> Tensor:
    return torch.cat([boxes[:, :4], sign * boxes[:, 4:].rad2deg()], 1)


def iou_jobs(objects: Tensor) -> dict[str, tuple[Tensor, ...]]:
    """Two IoU workloads: one where few pairs overlap, and one where all do."""
    priors = anchors((8, 16, 32, 64, 128), 4)
    return {
        f"IoU, {len(objects)} objects x {len(priors):,} anchors": (objects, priors),
        "IoU, 500 x 500, all overlapping": all_overlapping(1000).chunk(2),
    }


def torchvision_rotated_iou(first: Tensor, second: Tensor) -> dict[str, Any]:
    """The peer, if this torchvision has the op."""
    import torchvision

    if not hasattr(torch.ops.torchvision, "box_iou_rotated"):
        return {}
    a, b = in_degrees(first, -1), in_degrees(second, -1)
    return {"torchvision": lambda: torchvision.ops.box_iou(a, b, fmt="cxcywhr")}


def forward_and_backward(call: Any, *leaves: Tensor) -> Any:
    """A function that gives the result of ``call(*leaves)`` and its gradients."""
    leaves = tuple(leaf.detach().requires_grad_() for leaf in leaves)
    shape = call(*leaves).detach()
    upstream = torch.randn(shape.shape, generator=torch.Generator().manual_seed(2)).to(shape)

    def run() -> tuple[Tensor, ...]:
        result = call(*leaves)
        return result.detach(), *torch.autograd.grad(result, leaves, upstream)

    return run


def differing_overlaps(peer: str, ours: Tensor, theirs: Any) -> float:
    """The share that differ, among the pairs that either side finds to overlap."""
    theirs = torch.as_tensor(theirs).to(ours)
    # powerboxes gives a distance.
    theirs = 1 - theirs if peer == "powerboxes" else theirs
    wrong = ~((ours - theirs).abs() <= (1e-5 if peer == "shapely" else 1e-3))
    return float(wrong.sum() / ((ours > 0) | wrong).sum())


def differing_indices(peer: str, ours: Tensor, theirs: Any) -> float:
    return len(set(ours.tolist()) ^ set(theirs.tolist())) / len(ours)


def differing_tensors(peer: str, ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> float:
    return max(
        float(((a - b).abs() > 2e-3 * b.abs().max()).float().mean())
        for a, b in zip(ours, theirs, strict=True)
    )
