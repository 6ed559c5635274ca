"""Small versions of stock configs, and batches to feed them."""

import functools

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmrotate.structures import QuadriBoxes

from rs_plugins.datasets.synthetic import generate_scene
from rs_plugins.engine.configs import nested_dicts
from rs_plugins.models.common.boxes import as_quads
from rs_plugins.ops import box_iou_quadri

ORIENTED_RCNN = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"
RETINANET = "mmrotate::rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py"
S2ANET = "mmrotate::s2anet/s2anet-le135_r50_fpn_1x_dota.py"
ROI_TRANSFORMER = "mmrotate::roi_trans/roi-trans-le90_r50_fpn_1x_dota.py"
HORIZONTAL_RETINANET = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
FASTER_RCNN = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
RTMDET = "mmrotate::rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py"
# All that the docs say run without a compiled mmcv.
RUNNING = {
    "oriented-rcnn": ORIENTED_RCNN,
    "roi-transformer": ROI_TRANSFORMER,
    "rotated-faster-rcnn": (
        "mmrotate::rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota.py"
    ),
    "gliding-vertex": "mmrotate::gliding_vertex/gliding-vertex-rbox_r50_fpn_1x_dota.py",
    "rotated-retinanet": RETINANET,
    "fcos": "mmrotate::rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py",
    "atss": "mmrotate::rotated_atss/rotated-atss-le90_r50_fpn_1x_dota.py",
    "rtmdet": RTMDET,
    "s2anet": S2ANET,
    "r3det": "mmrotate::r3det/r3det-oc_r50_fpn_1x_dota.py",
    "gwd": "mmrotate::gwd/rotated-retinanet-rbox-le90_r50_fpn_gwd_1x_dota.py",
    "kld": "mmrotate::kld/rotated-retinanet-rbox-le90_r50_fpn_kld-stable_1x_dota.py",
    "kfiou": "mmrotate::kfiou/rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota.py",
    "faster-rcnn": FASTER_RCNN,
    "retinanet": HORIZONTAL_RETINANET,
}


def small_config(folder, base, changes="", imports=("rs_plugins",)):
    """The stock config with a user's changes, narrowed."""
    path = folder / "config.py"
    path.write_text(
        f"_base_ = {base!r}\ncustom_imports = dict(imports={list(imports)})\n{changes}\n"
    )
    return narrowed(Config.fromfile(path))


# The tests download no weights, so a ResNet must learn all of its own.
FROM_SCRATCH = {
    "model.backbone.init_cfg": None,
    "model.backbone.norm_eval": False,
    "model.backbone.frozen_stages": -1,
}


def narrowed(config):
    """So that a step takes milliseconds."""
    model = config.model
    model.backbone.init_cfg = None
    if "depth" in model.backbone:
        stages = model.backbone.get("num_stages", 4)
        model.backbone.update(depth=18, base_channels=8, frozen_stages=-1, norm_eval=False)
        for part in nested_dicts(model, skipping=("backbone",)):
            for key in ("in_channels", "out_channels", "feat_channels", "fc_out_channels"):
                if isinstance(part.get(key), int):
                    part[key] = 32
            if "stacked_convs" in part:
                # At this width, a deep tower with stock initial weights lets no signal through.
                part["stacked_convs"] = 1
        fpn = model.neck[0] if isinstance(model.neck, list) else model.neck
        fpn.in_channels = [8, 16, 32, 64][:stages]
    for part in nested_dicts(model):
        if "num_classes" in part:
            part["num_classes"] = 3
        if part.get("type") == "SyncBN":
            part["type"] = "BN"
        for key in ("nms_pre", "max_per_img", "num"):
            if key in part:
                part[key] = 100
    return config


def build(config):
    torch.manual_seed(0)
    model = MODELS.build(config.model)
    model.init_weights()
    return model


@functools.cache
def crowded_scenes(size):
    scenes = [generate_scene(np.random.default_rng(seed), size) for seed in range(30)]
    return sorted(scenes, key=lambda scene: -len(scene[1]))


def batch(box_type="rbox", count=2, size=128, objects=True):
    inputs, samples = [], []
    for image, truth in crowded_scenes(size)[:count]:
        truth = truth if objects else truth[:0]
        boxes = QuadriBoxes(torch.from_numpy(truth.quads).float()).convert_to(box_type)
        sample = DetDataSample(
            metainfo=dict(img_shape=(size, size), ori_shape=(size, size), scale_factor=(1.0, 1.0))
        )
        sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.from_numpy(truth.labels))
        sample.ignored_instances = sample.gt_instances[:0]
        inputs.append(torch.from_numpy(image).permute(2, 0, 1))
        samples.append(sample)
    return dict(inputs=inputs, data_samples=samples)


def train_steps(model, steps, lr=2e-3, **batch_options):
    """Each step's losses, on one fixed batch."""
    optimiser = OptimWrapper(torch.optim.AdamW(model.train().parameters(), lr))
    history = [model.train_step(batch(**batch_options), optimiser) for _ in range(steps)]
    return [{name: value.item() for name, value in losses.items()} for losses in history]


@torch.no_grad()
def detections(model, **batch_options):
    return [sample.pred_instances for sample in model.eval().test_step(batch(**batch_options))]


def overlap_with_labels(model, box_type="rbox"):
    """The mean, over the batch's objects, of the best IoU among the ten surest detections."""
    best = []
    for sample, found in zip(batch(box_type)["data_samples"], detections(model), strict=True):
        iou = box_iou_quadri(as_quads(sample.gt_instances.bboxes), as_quads(found.bboxes)[:10])
        best += [max(row, default=0) for row in iou.tolist()]
    assert len(best) >= 4
    return sum(best) / len(best)
