import math

import pytest
import torch
from mmengine.registry import DefaultScope

from rs_plugins.models.fast.layers import FastHead
from rs_plugins.ops import box_iou_rotated
from rs_plugins.training.settings import read_config
from tests import stock


@pytest.fixture(autouse=True)
def scope():
    with DefaultScope.overwrite_default_scope("mmrotate"):
        yield


def test_it_learns_a_tiny_set():
    model = stock.build(read_config("fast_quick.py", {"model.backbone.init_cfg": None}))
    stock.train_steps(model, 120, box_type="qbox")
    assert stock.overlap_with_labels(model, "qbox") > 0.75


def test_a_code_decodes_to_its_box_at_any_angle():
    head, angles = FastHead(1, (8, 8, 8)), torch.linspace(-math.pi, math.pi, 41)[:, None]
    cell = torch.tensor([[20.0, 28]]), torch.tensor([[8.0]])
    for sides in ([30, 6], [12, 11], [10, 10]):
        boxes = torch.cat([torch.tensor([[17.5, 31, *sides]]).expand(41, 4), angles], dim=1)
        decoded = head.decode(head.encode(boxes, *cell), *cell)
        assert box_iou_rotated(decoded, boxes, aligned=True).min() > 0.999


@pytest.mark.parametrize("name", ["fast_dota.py", "best_gpu.py"])
def test_the_gpu_recipes_reach_every_parameter(name):
    model = stock.build(read_config(name, {"model.backbone.init_cfg": None}))
    batch = model.data_preprocessor(stock.batch("qbox", 2, 128), True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert all(each.grad.isfinite().all() for each in model.parameters() if each.requires_grad)
