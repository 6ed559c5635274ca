import itertools
import math

import pytest
import torch

from rs_plugins.errors import InputError
from rs_plugins.ops import roi_align_rotated
from tests.shapes import assert_near, random_boxes


def pixel_at(image, x, y):
    height, width = image.shape[1:]
    if not (-1 <= x <= width and -1 <= y <= height):
        return image[:, 0, 0] * 0
    x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
    left, top = int(x), int(y)
    right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
    upper = torch.lerp(image[:, top, left], image[:, top, right], x - left)
    lower = torch.lerp(image[:, bottom, left], image[:, bottom, right], x - left)
    return torch.lerp(upper, lower, y - top)


def slow_roi_align(features, rois, size, scale, ratio, aligned, clockwise):
    pooled = []
    for index, x, y, w, h, angle in rois.tolist():
        x, y = x * scale - 0.5 * aligned, y * scale - 0.5 * aligned
        w, h = (max(side * scale, 0 if aligned else 1) for side in (w, h))
        cos, sin = math.cos(angle), math.sin(angle if clockwise else -angle)
        down, across = (
            ratio or math.ceil(side / bins) for side, bins in zip((h, w), size, strict=True)
        )
        samples = []
        for row, column in itertools.product(range(size[0] * down), range(size[1] * across)):
            u = ((column + 0.5) / (size[1] * across) - 0.5) * w
            v = ((row + 0.5) / (size[0] * down) - 0.5) * h
            samples.append(
                pixel_at(features[int(index)], x + u * cos - v * sin, y + u * sin + v * cos)
            )
        pooled.append(torch.stack(samples, 1).view(-1, size[0], down, size[1], across).mean((2, 4)))
    return torch.stack(pooled)


def some_rois(count, images):
    return torch.cat([torch.randint(images, (count, 1)), random_boxes(count, 24, (1, 20))], 1)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("ratio", "aligned", "clockwise", "channels_last"),
    [
        (2, True, True, False),
        (0, True, False, True),
        (0, False, True, False),
        (1, False, False, True),
    ],
)
def test_values_and_gradients_agree_with_a_slow_reference(
    device, layout, ratio, aligned, clockwise, channels_last
):
    features = torch.randn(3, 37, 9, 13, dtype=torch.float64, requires_grad=True)
    rois = some_rois(7, 2)
    rois[0, 3:5] = torch.tensor([90, 50])
    settings = ((3, 2), 0.5, ratio, aligned, clockwise)
    expected = slow_roi_align(features, rois, *settings)
    upstream = torch.randn_like(expected)

    placed = features.detach().to(device).contiguous(memory_format=layout).requires_grad_()
    pooled = roi_align_rotated(placed, rois.to(device), *settings, channels_last=channels_last)
    assert pooled.is_contiguous() != channels_last
    assert_near(pooled, expected.detach(), 1e-10)
    pooled.backward(torch.empty_like(pooled).copy_(upstream))
    assert_near(placed.grad, torch.autograd.grad(expected, features, upstream)[0], 1e-10)


def test_clockwise_rois_follow_the_box_convention(device):
    rows = torch.arange(32.0, device=device).view(1, 1, 32, 1).expand(1, 1, 32, 32)
    roi = torch.tensor([[0, 16, 16, 8, 2, math.pi / 2]], device=device)
    pooled = roi_align_rotated(rows, roi, (1, 2), 1.0, 2, clockwise=True)
    assert_near(pooled.flatten(), [13.5, 17.5], 1e-5)


def test_gradcheck(device):
    features = torch.randn(2, 2, 5, 4, dtype=torch.float64, device=device, requires_grad=True)
    rois = some_rois(3, 2).to(device)
    assert torch.autograd.gradcheck(
        lambda x: roi_align_rotated(x, rois, 2, 0.25, 2), features, nondet_tol=1e-10
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_positions_stay_exact_when_features_are_not(device, dtype, layout):
    features = torch.randn(1, 40, 8, 900).to(device, dtype).contiguous(memory_format=layout)
    exact = features.double().requires_grad_()
    roi = torch.tensor([[0, 801.9, 4, 9, 5, 0.3]], device=device)
    with torch.autocast(device):
        pooled = roi_align_rotated(features.requires_grad_(), roi, 3, 1.0, 2)
    expected = roi_align_rotated(exact, roi, 3, 1.0, 2)
    (pooled.sum() + expected.sum()).backward()
    assert pooled.dtype == features.grad.dtype == dtype
    assert_near(pooled, expected.detach(), 0.01)
    assert_near(features.grad, exact.grad, 0.01)


def test_strided_inputs(device):
    features, rois = torch.randn(2, 6, 20, 20, device=device), some_rois(8, 2).float().to(device)
    expected = roi_align_rotated(
        features[:, ::2, :, 3:].contiguous(), rois[::2].contiguous(), 3, 0.5
    )
    assert torch.equal(roi_align_rotated(features[:, ::2, :, 3:], rois[::2], 3, 0.5), expected)


@pytest.mark.parametrize("ratio", [0, 2])
def test_bad_and_enormous_rois_give_zeros(device, ratio):
    features = torch.ones(1, 3, 8, 8, device=device, requires_grad=True)
    changes = [(column, value) for column in range(6) for value in (math.nan, math.inf)]
    changes += [(0, -1), (0, 1), (1, 1e30), (2, -1e9), (3, -2), (3, 1e30), (4, 8e6)]
    rois = torch.tensor([[0, 4, 4, 3, 3, 0.2]], device=device).repeat(len(changes) + 1, 1)
    for row, (column, value) in enumerate(changes):
        rois[row, column] = value
    pooled = roi_align_rotated(features, rois, 2, 1.0, ratio)
    pooled.sum().backward()
    assert_near(pooled.mean((1, 2, 3)), [0] * len(changes) + [1], 1e-5)
    assert features.grad.sum().item() == pytest.approx(12, abs=1e-3)


@pytest.mark.parametrize(("images", "rois"), [(2, 0), (0, 0), (0, 2)])
def test_empty_inputs(device, images, rois):
    features = torch.ones(images, 3, 8, 8, device=device, requires_grad=True)
    pooled = roi_align_rotated(features, torch.zeros(rois, 6, device=device), 2, 1.0)
    pooled.sum().backward()
    assert pooled.shape == (rois, 3, 2, 2)
    assert not pooled.any()
    assert not features.grad.any()


def test_wrong_arguments_are_named():
    features = torch.ones(1, 3, 8, 8)
    with pytest.raises(InputError, match="rois must have shape"):
        roi_align_rotated(features, torch.ones(2, 5), 2, 1.0)
    with pytest.raises(InputError, match="input must be"):
        roi_align_rotated(features[0], torch.ones(2, 6), 2, 1.0)
    with pytest.raises(InputError, match="output_size"):
        roi_align_rotated(features, torch.ones(2, 6), 0, 1.0)
