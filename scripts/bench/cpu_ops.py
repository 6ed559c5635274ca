"""The ops on a CPU, beside mmcv, shapely, powerboxes and torchvision."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mmcv.ops
import numpy as np
import powerboxes
import shapely
import torch
import torchvision
from mmdet.models.losses import FocalLoss
from mmengine.registry import TASK_UTILS
from mmengine.structures import InstanceData
from scipy.ndimage import gaussian_filter
from torch import Tensor

from rs_plugins import ops
from rs_plugins.models.aspdnet.head import density_target
from rs_plugins.models.rfl.loss import ReducedFocalLoss
from scripts.bench import deformable
from scripts.bench import workloads as w
from scripts.bench.timing import Table, measure


def _shapely_iou(first: Tensor, second: Tensor) -> np.ndarray:
    a, b = (shapely.polygons(quads.view(-1, 4, 2).numpy()) for quads in (first, second))
    rows, columns = shapely.STRtree(b).query(a, "intersects")
    shared = shapely.area(shapely.intersection(a[rows], b[columns]))
    iou = np.zeros((len(a), len(b)), np.float32)
    iou[rows, columns] = shared / (shapely.area(a)[rows] + shapely.area(b)[columns] - shared)
    return iou


def _for_powerboxes(boxes: Tensor) -> np.ndarray:
    return w.in_degrees(boxes.double()).numpy()


def iou(table: Table, objects: Tensor) -> None:
    for work, (a, b) in w.iou_jobs(objects).items():
        peers = dict(
            powerboxes=partial(
                powerboxes.parallel_rotated_iou_distance, _for_powerboxes(a), _for_powerboxes(b)
            ),
            mmcv=partial(mmcv.ops.box_iou_rotated, a, b),
            shapely=partial(_shapely_iou, w.corners(a.double()), w.corners(b.double())),
            **w.torchvision_rotated_iou(a, b),
        )
        table.compare(work, partial(ops.box_iou_rotated, a, b), peers, w.differing_overlaps)

    a, b = w.corners(w.all_overlapping(1000)).chunk(2)
    peers = dict(
        mmcv=partial(mmcv.ops.box_iou_quadri, a, b),
        shapely=partial(_shapely_iou, a.double(), b.double()),
    )
    work = "quadrilateral IoU, 500 x 500, all overlapping"
    table.compare(work, partial(ops.box_iou_quadri, a, b), peers, w.differing_overlaps)


def _nms(boxes: Tensor, op: Any = ops.nms_rotated) -> Any:
    scores = w.scores_for(boxes)
    return lambda: op(boxes, scores, 0.1)[1]


def nms(table: Table, objects: Tensor) -> None:
    boxes = w.jittered(objects, 10_000)
    scores = w.scores_for(boxes).double().numpy()
    peers = dict(
        powerboxes=partial(powerboxes.rtree_rotated_nms, _for_powerboxes(boxes), scores, 0.1, 0.0),
        mmcv=_nms(boxes, mmcv.ops.nms_rotated),
    )
    table.compare(
        "NMS, 10,000 clustered boxes",
        _nms(boxes),
        peers,
        w.differing_indices,
    )

    small = measure(_nms(w.at_constant_density(100_000)), budget=3)
    table.show("NMS, 100,000 boxes at constant density", "rs-plugins", small)
    million = w.at_constant_density(1_000_000)
    with_giant = million.clone()
    with_giant[0, 2:4] = 1e6
    for work, boxes in (
        ("1,000,000 boxes", million),
        ("1,000,000, one of them enormous", with_giant),
    ):
        large = measure(_nms(boxes), budget=3)
        growth = large.seconds / small.seconds
        table.show(
            f"NMS, {work}",
            "rs-plugins",
            large,
            f"{growth:.1f} x 100,000",
        )


def roi_align(table: Table, objects: Tensor) -> None:
    features = torch.randn(1, 256, 256, 256)
    rois = torch.nn.functional.pad(w.jittered(objects, 512), (1, 0))

    def run(op: Any) -> Any:
        return w.forward_and_backward(lambda x: op(x, rois, 7, 0.25, 2, True, True), features)

    work = "RoIAlign and backward, 512 RoIs, 256 x 256 x 256"
    table.compare(
        work,
        run(ops.roi_align_rotated),
        dict(mmcv=run(mmcv.ops.roi_align_rotated)),
        w.differing_tensors,
    )


def assigner(table: Table, objects: Tensor) -> None:
    anchors, crowd = w.anchors((4, 8, 16, 32, 64), 8, (0.5, 1.0, 2.0)), w.jittered(objects, 2000)

    def assign(kind: str, priors: Tensor, boxes: Tensor, **options: Any) -> Any:
        built = TASK_UTILS.build(
            dict(type=kind, pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3, **options)
        )
        truth = InstanceData(bboxes=boxes, labels=torch.zeros(len(boxes), dtype=torch.long))
        return lambda: built.assign(InstanceData(priors=priors), truth).gt_inds

    for kind, priors in (("horizontal", w.upright(anchors)), ("rotated", anchors)):
        result = measure(assign("SparseMaxIoUAssigner", priors, crowd))
        work = f"assigner, 2,000 objects x {len(anchors):,} {kind} anchors"
        table.show(work, "rs-plugins", result)
    # The stock assigner holds several matrices at once, so it is given fewer objects.
    inputs = w.upright(anchors), w.upright(objects)
    stock = assign(
        "mmdet.MaxIoUAssigner", *inputs, iou_calculator=dict(type="mmdet.BboxOverlaps2D")
    )
    work = f"assigner, {len(objects)} objects, horizontal"
    table.compare(
        work,
        assign("SparseMaxIoUAssigner", *inputs),
        dict(mmdet=stock),
        lambda _, a, b: float((a != b).float().mean()),
    )


def deform_conv(table: Table, objects: Tensor) -> None:
    peers = dict(
        torchvision=torchvision.ops.deform_conv2d,
        mmcv=lambda x, offset, weight, padding: mmcv.ops.deform_conv2d(
            x, offset, weight, 1, padding
        ),
    )
    deformable.against_peers(table, "cpu", 256, peers)

    features, weight, offset, boxes = deformable.operands(256, 128, 5, "cpu")
    result = measure(
        w.forward_and_backward(partial(deformable.ours, boxes), features, weight, offset)
    )
    extra = (result.megabytes or 0) - sum(each.nbytes for each in result.answer) / 1e6
    work = "deformable 5 x 5 and backward, 128 x 128 x 256"
    table.show(
        work,
        "rs-plugins",
        result,
        answer=f"{extra:.0f} MB beyond",
    )


def loss(table: Table, _: Tensor) -> None:
    logits, labels = torch.randn(196_416, 15) - 4, torch.randint(15, 16, (196_416,))
    labels[::200] = 3

    def step(criterion: Any) -> Callable[[], Any]:
        leaf, weights = logits.clone().requires_grad_(), torch.ones(len(logits))
        return lambda: torch.autograd.grad(criterion(leaf, labels, weights, avg_factor=1000), leaf)

    ours, theirs = (measure(step(each)) for each in (ReducedFocalLoss(True), FocalLoss()))
    ratio = ours.seconds / theirs.seconds
    table.show("Reduced Focal Loss and backward, 196,416 x 15", "rs-plugins", ours)
    table.show("", "mmdet's focal loss", theirs, f"1 / {ratio:.2f}")


def density(table: Table, _: Tensor) -> None:
    points, labels = 1024 * torch.rand(10_000, 2), torch.zeros(10_000, dtype=torch.long)
    dots = np.histogram2d(*points.T.numpy(), 1024)[0].astype(np.float32)
    table.compare(
        "density target, 10,000 points on a 1024 tile",
        lambda: density_target(points, labels, (1, 128, 128), (1024, 1024), 8, 15),
        {"one scipy Gaussian filter": lambda: gaussian_filter(dots, 15)},
        lambda *_: None,
    )
