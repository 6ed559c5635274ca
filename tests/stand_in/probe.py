"""Records what stock models compute in this process, for test_accelerate.py."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

import torch

side, folder, names = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
if side == "stand-in":
    find = PathFinder.find_spec
    PathFinder.find_spec = lambda name, *rest: None if name == "mmcv._ext" else find(name, *rest)
import_module("rs_plugins.accelerate" if side == "accelerated-first" else "rs_plugins")
_ext, registry, stock = map(import_module, ("mmcv._ext", "mmengine.registry", "tests.stock"))
for package in ("mmrotate.models", "mmrotate.evaluation"):
    import_module(package)
MODELS = registry.MODELS
imports = ["rs_plugins", *["rs_plugins.accelerate"] * side.startswith("accelerated")]
assert import_module("rs_plugins.stand_in").in_use() == (side == "stand-in")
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
    config = stock.small_config(folder, stock.RUNNING[name], imports=imports)
    registry.init_default_scope(config.default_scope)
    boxes = dict(box_type="hbox" if config.default_scope == "mmdet" else "rbox", size=192)
    boxes |= dict(box_type="qbox") if name == "gliding-vertex" else {}
    for part in stock.nested_dicts(config.model):
        # Stock ties on rotated IoU are decided by rounding noise, and its 0 makes every anchor
        # positive.
        if "min_pos_iou" in part and config.model.type.endswith(
            ("RetinaNet", "SingleStageDetector")
        ):
            part.update(match_low_quality=False, pos_iou_thr=0.3, neg_iou_thr=0.2)
        if "score_thr" in part:
            part.update(score_thr=0.0, max_per_img=8)
    model, weights = stock.build(config), folder / f"{name}.pth"
    if side == "stock":
        stock.train_steps(model, 20, lr=3e-4, **boxes)
        torch.save(model.state_dict(), weights)
    model.load_state_dict(torch.load(weights, weights_only=True))

    # With a factor to undo, stock Gliding Vertex gives mmcv's NMS rows that it misreads.
    with torch.no_grad():
        batch = model.data_preprocessor(stock.batch(**boxes))
        found = model.eval().predict(*batch.values(), rescale=False)[0].pred_instances
    rows = getattr(found.bboxes, "tensor", found.bboxes)
    torch.manual_seed(0)
    total, losses = model.parse_losses(
        model.train()(**model.data_preprocessor(stock.batch(**boxes), True), mode="loss")
    )
    total.backward()
    return dict(
        losses={key: value.item() for key, value in losses.items()},
        gradient=torch.cat(
            [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
        ),
        detections=torch.cat([rows, found.scores[:, None], found.labels[:, None]], 1),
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


def other_ops():
    from mmcv import ops

    torch.manual_seed(0)
    features, boxes = torch.randn(2, 3, 9, 8), torch.rand(2, 9, 8, 5) * 70
    rois = torch.tensor([[0, 3.0, 5, 40, 30], [1, -9, 2, 20, 80]])
    return [
        *(ops.rotated_feature_align(features, boxes, 1 / 8, points) for points in (1, 5)),
        *(ops.roi_align(features, rois, 3, 1 / 8, 0, "avg", aligned) for aligned in (True, False)),
    ]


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
results = {name: probe(name) for name in names}
registry.init_default_scope("mmrotate")
loss = MODELS.build(dict(type="RotatedIoULoss", mode="linear"))
results["iou_loss"] = loss(
    torch.tensor([[0.0, 0, 6, 2, 0]]), torch.tensor([[2.0, 0, 6, 2, 0]])
).item()
results["mmcv_calls"] = sorted(calls)
torch.save(
    results | dict(faults=faults(), deformable=deformable_convolutions(), others=other_ops()),
    folder / f"{side}.pth",
)
