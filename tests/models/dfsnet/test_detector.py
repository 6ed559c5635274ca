import math

import pytest
import torch
from mmengine.config import Config
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes

from rs_plugins.engine.configs import packaged_configs
from tests import stock

FOLDER = packaged_configs() / "dfsnet"


def small(tmp_path, name):
    return stock.build(stock.small_config(tmp_path, str(FOLDER / name)))


@pytest.mark.parametrize("name", ["dfsnet_quick.py", "dfsnet_r50_fpn_2x_dota.py"])
def test_learns_a_tiny_set(tmp_path, name):
    model = small(tmp_path, name)
    stock.train_steps(model, 120, box_type="qbox")
    assert stock.overlap_with_labels(model) > 0.7


@pytest.mark.parametrize("objects", [True, False])
@pytest.mark.parametrize(
    ("ablation", "aligned", "offsets"),
    [
        ("plain_", False, 0),
        ("deformable_", False, 1),
        ("aligned_", True, 0),
        ("deformable_aligned_", True, 1),
        ("", True, 3),
    ],
)
def test_each_ablation_takes_a_step(tmp_path, ablation, aligned, offsets, objects):
    model = small(tmp_path, f"dfsnet_{ablation}r50_fpn_2x_dota.py")
    layers = [module for module in model.modules() if type(module).__name__ == "DFSLayer"]
    learned = [layer.conv_offset.weight for layer in layers if hasattr(layer, "conv_offset")]
    assert (layers[0].aligned, len(learned)) == (aligned, offsets)
    assert not any(weight.any() for weight in learned)
    assert math.isfinite(stock.train_steps(model, 1, box_type="qbox", objects=objects)[0]["loss"])
    assert all(weight.any() for weight in learned)


def targets(head, anchors, objects, ignored):
    objects, ignored = (torch.tensor(rows).view(-1, 5).float() for rows in (objects, ignored))
    truth = InstanceData(bboxes=objects, labels=torch.zeros(len(objects)).long())
    arguments = (
        torch.ones(len(anchors), dtype=torch.bool),
        truth,
        dict(img_shape=(999, 999)),
        InstanceData(bboxes=ignored),
    )
    labels, weights, *_ = head._get_targets_single(
        RotatedBoxes(torch.tensor(anchors).float()), *arguments
    )
    return [
        "ignored" if not weight else "object" if label == 0 else "background"
        for label, weight in zip(labels, weights, strict=True)
    ]


def test_stage_one_matches_enclosing_boxes_and_stage_two_rotated_ones(tmp_path):
    model = small(tmp_path, "dfsnet_r50_fpn_2x_dota.py")
    diagonal = [50, 50, 44, 4, math.pi / 4]
    anchors = [[50, 50, 32, 32, 0], diagonal]
    assert targets(model.bbox_head_init, anchors, [diagonal], []) == ["object", "object"]
    assert targets(model.bbox_head_refine[0], anchors, [diagonal], []) == ["background", "object"]


def test_a_small_ignored_object_is_not_background(tmp_path):
    model = small(tmp_path, "dfsnet_r50_fpn_2x_dota.py")
    for head in (model.bbox_head_init, model.bbox_head_refine[0]):
        found = targets(head, [[50, 50, 32, 32, 0], [200, 50, 32, 32, 0]], [], [[50, 50, 12, 4, 0]])
        assert found == ["ignored", "background"]


def test_the_papers_schedule():
    config = Config.fromfile(FOLDER / "dfsnet_r50_fpn_2x_dota.py")
    assert (config.train_cfg.max_epochs, config.param_scheduler[1].milestones) == (24, [18, 22])
    assert (config.optim_wrapper.optimizer.lr, config.auto_scale_lr.base_batch_size) == (0.01, 16)
