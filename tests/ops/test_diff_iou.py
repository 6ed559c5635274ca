import math

import pytest
import torch

from rs_plugins.errors import InputError
from rs_plugins.ops import box_iou_rotated, diff_iou_rotated_2d
from tests.shapes import assert_near, random_boxes


def gradients(first, second):
    first, second = first.clone().requires_grad_(), second.clone().requires_grad_()
    return torch.cat(
        torch.autograd.grad(diff_iou_rotated_2d(first, second).sum(), (first, second)), -1
    )


def test_equals_the_plain_iou(device):
    first, second = (random_boxes(60, 30).float().to(device) for _ in range(2))
    iou = diff_iou_rotated_2d(first.view(3, 20, 5), second.view(3, 20, 5))
    assert torch.equal(iou, box_iou_rotated(first, second, aligned=True).view(3, 20))


@pytest.mark.parametrize("parallel", [False, True])
def test_gradcheck(device, parallel):
    first, second = (random_boxes(30, 20).to(device) for _ in range(2))
    if parallel:
        second[:, 4] = first[:, 4]
    assert torch.autograd.gradcheck(
        diff_iou_rotated_2d, (first.requires_grad_(), second.requires_grad_())
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_identical_touching_disjoint_and_bad_boxes_have_zero_gradient(device, dtype):
    boxes = random_boxes(50).to(device, dtype)
    assert_near(gradients(boxes, boxes), torch.zeros(50, 10), 1e-9)
    others = [
        [4, 0, 4, 2, 0],
        [4, 2, 4, 2, 0],
        [50, 0, 4, 2, 1],
        [0, 0, 0, 0, 0],
        [math.nan, 0, 4, 2, 0],
    ]
    others = torch.tensor(others, dtype=dtype, device=device)
    assert not gradients(others.new_tensor([0, 0, 4, 2, 0]).expand(5, 5), others).any()


def test_nearly_identical_boxes_have_bounded_gradients(device):
    boxes = random_boxes(500, sides=(10, 40)).to(device)
    nudges = torch.randn_like(boxes) * torch.logspace(-16, -3, 500, device=device)[:, None]
    assert gradients(boxes, boxes + nudges).abs().max() < 5


@pytest.mark.parametrize("autocast", [False, True])
def test_float16_does_not_overflow(device, autocast):
    first = torch.tensor(
        [[[512, 512, 300, 300, 0]]], dtype=torch.half, device=device, requires_grad=True
    )
    with torch.autocast(device, enabled=autocast):
        iou = diff_iou_rotated_2d(first, first.new_tensor([[[612, 512, 300, 300, 0]]]))
    iou.sum().backward()
    assert iou.item() == 0.5
    # IoU = (300 - d) / (300 + d) for a distance d, whose slope at 100 is 600 / 400**2.
    assert first.grad[0, 0, 0].item() == pytest.approx(600 / 400**2, rel=1e-3)


def test_empty_and_mismatched_inputs(device):
    none = torch.zeros(1, 0, 5, device=device)
    assert gradients(none, none).shape == (1, 0, 10)
    with pytest.raises(InputError, match="box1 and box2"):
        diff_iou_rotated_2d(torch.ones(1, 2, 5), torch.ones(1, 3, 5))
