"""The ops on a GPU, beside whichever peers are installed and beside the memory's speed.

With no GPU the same code runs on the CPU, on smaller inputs, which shows only that it works.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from rs_plugins import ops, stand_in
from rs_plugins.geometry.overlap import Geometry
from rs_plugins.ops.matching import match
from scripts.bench import deformable
from scripts.bench import workloads as w
from scripts.bench.timing import Measured, Table, measure

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHRINK = 1 if DEVICE == "cuda" else 16


def optional(module: str) -> Any:
    with contextlib.suppress(ImportError, RuntimeError):
        return import_module(module)
    return None


TORCHVISION = import_module("torchvision.ops")
# If our stand-in replaces mmcv's extension, mmcv's ops are ours, and so are no peer.
MMCV = None if optional("mmcv") is None or stand_in.in_use() else optional("mmcv.ops")


class GpuTable(Table):
    def __init__(self) -> None:
        super().__init__(DEVICE, budget=0.5 / SHRINK)
        source = torch.empty((1 << 28) // SHRINK, dtype=torch.uint8, device=DEVICE)
        copied = measure(partial(torch.empty_like(source).copy_, source), DEVICE, self.budget)
        self.bytes_per_second = 2 * len(source) / copied.seconds

    def against_memory(
        self,
        work: str,
        ours: Any,
        peers: dict[str, Any],
        differing: Any,
        moved: int,
    ) -> None:
        """``moved`` is the least that must be read and written, in bytes."""
        usable = {}
        for name, make in peers.items():
            try:
                usable[name] = make()
                usable[name]()
            except (AttributeError, KeyError, RuntimeError):
                usable.pop(name, None)
        mine = self.compare(work, ours, usable, differing)
        for name in peers.keys() - usable.keys():
            self._row("", name, "", "", "", "not installed, or lacks this op on this device")
        limit = moved / self.bytes_per_second
        self.show("", "memory limit", Measured(limit, None, None), f"{limit / mine.seconds:.3f}")


def same_work_only(differing: Callable[..., float]) -> Callable[..., float | None]:
    return lambda peer, *answers: None if "horizontal" in peer else differing(peer, *answers)


def iou(table: GpuTable) -> None:
    objects = w.scattered(2000 // SHRINK**2 + 1, 1024).to(DEVICE)
    anchors = w.anchors((8, 16, 32, 64, 128), 4).to(DEVICE)
    crowd = w.all_overlapping(4000 // SHRINK).to(DEVICE)
    differing = same_work_only(w.differing_overlaps)
    for kind, a, b in (
        ("objects x anchors", objects, anchors),
        ("all overlapping", crowd, crowd.flip(0) + 0.5),
    ):
        peers = {
            "mmcv": lambda a=a, b=b: partial(MMCV.box_iou_rotated, a, b),
            "torchvision": lambda a=a, b=b: w.torchvision_rotated_iou(a, b)["torchvision"],
            "torchvision, horizontal": lambda a=a, b=b: partial(
                TORCHVISION.box_iou, w.upright(a), w.upright(b)
            ),
        }
        work = f"IoU, {len(a):,} x {len(b):,}, {kind}"
        table.against_memory(
            work, partial(ops.box_iou_rotated, a, b), peers, differing, 4 * len(a) * len(b)
        )
    first, second = w.corners(a), w.corners(b)
    peers = {"mmcv": lambda: partial(MMCV.box_iou_quadri, first, second)}
    table.against_memory(
        "quadrilateral IoU, the same",
        partial(ops.box_iou_quadri, first, second),
        peers,
        differing,
        4 * len(a) ** 2,
    )

    priors = w.anchors((4, 8, 16, 32, 64), 8, (0.5, 1.0, 2.0)).to(DEVICE)
    work = f"matching, {len(objects):,} objects x {len(priors):,} anchors"
    table.against_memory(
        work,
        partial(match, priors, objects, Geometry.ROTATED, min_pos_iou=0.3),
        {},
        None,
        60 * len(priors),
    )
    pairs = w.forward_and_backward(ops.diff_iou_rotated_2d, a[None], b[None])
    peers = {"mmcv": lambda: w.forward_and_backward(MMCV.diff_iou_rotated_2d, a[None], b[None])}
    table.against_memory(
        f"differentiable IoU and backward, {len(a):,} pairs",
        pairs,
        peers,
        w.differing_tensors,
        128 * len(a),
    )


def nms(table: GpuTable, count: int) -> None:
    boxes = w.at_constant_density(count).to(DEVICE)
    scores, upright = w.scores_for(boxes), w.upright(boxes)
    peers = {
        "mmcv": lambda: lambda: MMCV.nms_rotated(boxes, scores, 0.1)[1],
        "torchvision, horizontal": lambda: partial(TORCHVISION.nms, upright, scores, 0.1),
    }
    differing = same_work_only(w.differing_indices)
    table.against_memory(
        f"NMS, {count:,} boxes",
        lambda: ops.nms_rotated(boxes, scores, 0.1)[1],
        peers,
        differing,
        32 * count,
    )


def roi_align(table: GpuTable, dtype: torch.dtype, layout: torch.memory_format) -> None:
    features = (
        torch.randn(1, 256 // SHRINK, 256, 256).to(DEVICE, dtype).contiguous(memory_format=layout)
    )
    rois = torch.nn.functional.pad(w.scattered(512, 1024), (1, 0)).to(DEVICE)
    upright = torch.nn.functional.pad(w.upright(rois[:, 1:]), (1, 0))

    def run(op: Any, rois: torch.Tensor, *flags: bool) -> Any:
        return w.forward_and_backward(lambda x: op(x, rois, 7, 0.25, 2, *flags), features)

    peers = {
        "mmcv": lambda: run(MMCV.roi_align_rotated, rois, True, True),
        "torchvision, horizontal": lambda: run(TORCHVISION.roi_align, upright, True),
    }
    plain = layout == torch.contiguous_format
    moved = features.element_size() * (features.numel() + 2 * 512 * 49 * features.shape[1])
    work = f"RoIAlign and backward, {dtype}, {'planar' if plain else 'channels-last'}"
    ours = run(ops.roi_align_rotated, rois, True, True)
    table.against_memory(
        work, ours, peers if plain else {}, same_work_only(w.differing_tensors), moved
    )


def main() -> None:
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU: a dry run on the CPU"
    print(f"{name}; torch {torch.__version__}\n")
    table = GpuTable()
    iou(table)
    for count in (10_000, 100_000):
        nms(table, count // SHRINK**2)
    roi_align(table, torch.float32, torch.contiguous_format)
    roi_align(table, torch.float16, torch.channels_last)
    peers = {"torchvision": TORCHVISION.deform_conv2d}
    deformable.against_peers(table, DEVICE, 256 // SHRINK, peers)
    table.finish()


if __name__ == "__main__":
    main()
