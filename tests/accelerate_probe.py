"""Records what stock models compute in this process, for test_accelerate.py."""

import sys
from importlib import import_module
from pathlib import Path

import torch

side, folder = sys.argv[1], Path(sys.argv[2])
if side == "accelerated-first":
    import_module("rs_plugins.accelerate")

from mmcv import _ext  # noqa: E402
from mmengine.registry import MODELS, init_default_scope  # noqa: E402

from tests import stock  # noqa: E402

for package in ("mmrotate.models", "mmrotate.evaluation"):
    import_module(package)
init_default_scope("mmrotate")
imports = ["rs_plugins"] if side == "stock" else ["rs_plugins", "rs_plugins.accelerate"]
calls = set()


def record_calls(name):
    function = getattr(_ext, name)
    setattr(_ext, name, lambda *args, **kwargs: calls.add(name) or function(*args, **kwargs))


def reference_iou(box1, box2):
    """mmcv's differentiable IoU sorts vertices only on a GPU. This sorts them with torch."""
    mmcv = import_module("mmcv.ops.diff_iou_rotated")

    def sort_indices(vertices, mask):
        centre = (vertices * mask[..., None]).sum(2, keepdim=True) / mask.sum(2).clamp(min=1)[
            ..., None, None
        ]
        angles = torch.atan2(*(vertices - centre).unbind(-1)).masked_fill(~mask, 9)
        order = angles.argsort(dim=2)[..., :9]
        return torch.where(mask.gather(2, order), order, order[..., :1])

    mmcv.sort_indices = sort_indices
    return mmcv.diff_iou_rotated_2d(box1, box2)


def probe(name):
    config = stock.small_config(folder, getattr(stock, name), imports=imports)
    for part in stock.nested_dicts(config.model):
        # Stock ties on rotated IoU are decided by rounding noise, and its 0 makes every anchor
        # positive.
        if "min_pos_iou" in part and name in ("S2ANET", "RETINANET"):
            part.update(match_low_quality=False, pos_iou_thr=0.3, neg_iou_thr=0.2)
        if "score_thr" in part:
            part.update(score_thr=0.0, max_per_img=8)
    model, weights = stock.build(config), folder / f"{name}.pth"
    if side == "stock":
        stock.train_steps(model, 20, lr=3e-4)
        torch.save(model.state_dict(), weights)
    model.load_state_dict(torch.load(weights, weights_only=True))

    found = stock.detections(model)[0]
    boxes = getattr(found.bboxes, "tensor", found.bboxes)
    torch.manual_seed(0)
    total, losses = model.parse_losses(
        model.train()(**model.data_preprocessor(stock.batch(), True), mode="loss")
    )
    total.backward()
    return dict(
        losses={key: value.item() for key, value in losses.items()},
        gradient=torch.cat(
            [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
        ),
        detections=torch.cat([boxes, found.scores[:, None], found.labels[:, None]], 1),
    )


def faults():
    from mmdet.models.layers.bbox_nms import batched_nms

    square = torch.tensor([[-9.0, -9, -1, -9, -1, -1, -9, -1]] * 2)
    kept = batched_nms(
        square, torch.rand(2), torch.arange(2), dict(type="nms_quadri", iou_threshold=0.1)
    )[1]
    layer = dict(type="RoIAlignRotated", output_size=1, sampling_ratio=1, aligned=False)
    extractor = MODELS.build(
        dict(type="RotatedSingleRoIExtractor", roi_layer=layer, out_channels=1, featmap_strides=[1])
    )
    if side == "stock":
        # mmcv has no bfloat16 kernel, so the RoIs are taken as they reach it.
        extractor.roi_layers[0].forward = lambda features, rois: rois[0, 1] - 800
    ramp = (torch.arange(900.0) - 800).expand(1, 1, 4, 900).bfloat16()
    pooled = extractor([ramp], torch.tensor([[0, 801.9, 2, 2, 2, 0]]))
    return dict(kept_across_classes=len(kept), pooled_at=pooled.item() + 800)


def deformable_convolutions():
    from mmcv.ops import DeformConv2dPack

    found = []
    for options in (
        dict(padding=1),
        dict(padding=(2, 3), dilation=(2, 3)),
        dict(stride=2),
        dict(padding=1, groups=2),
    ):
        torch.manual_seed(0)
        layer = DeformConv2dPack(4, 6, 3, **options)
        layer.conv_offset.weight.data.normal_(std=0.1)
        found.append(layer(torch.randn(2, 4, 9, 8)).detach())
    return found


results = {}
for op in (
    "box_iou_rotated",
    "nms_rotated",
    "roi_align_rotated_forward",
    "roi_align_rotated_backward",
    "deform_conv_forward",
):
    record_calls(op)
if side == "stock":
    import_module("mmrotate.models.losses.rotated_iou_loss").diff_iou_rotated_2d = reference_iou
if side != "accelerated-first":
    results = {
        name: probe(name)
        for name in ("ORIENTED_RCNN", "ROI_TRANSFORMER", "S2ANET", "RETINANET", "RTMDET")
    }
loss = MODELS.build(dict(type="RotatedIoULoss", mode="linear"))
results["iou_loss"] = loss(
    torch.tensor([[0.0, 0, 6, 2, 0]]), torch.tensor([[2.0, 0, 6, 2, 0]])
).item()
results["mmcv_calls"] = sorted(calls)
torch.save(
    results | dict(faults=faults(), deformable=deformable_convolutions()), folder / f"{side}.pth"
)
