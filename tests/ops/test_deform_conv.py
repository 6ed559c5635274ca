import math

import pytest
import torch

from rs_plugins.errors import InputError
from rs_plugins.ops import DeformAlignConv2d, deform_align_conv2d, deform_columns
from tests.shapes import assert_near, random_boxes

STRIDE = 4


def operands(device, kernel=3, images=2, channels=5, size=(6, 7), dtype=torch.float64):
    shapes = [
        (images, channels, *size),
        (3, channels, kernel, kernel),
        (3,),
        (images, 2 * kernel**2, *size),
    ]
    leaves = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    boxes = random_boxes(images * math.prod(size), 28, (2, 25)).view(images, *size, 5)
    return leaves, boxes.to(device, torch.promote_types(dtype, torch.float32))


def ours(boxes, features, weight, bias, offset):
    return deform_align_conv2d(features, weight, bias, boxes, offset, STRIDE)


def by_torchvision(boxes, features, weight, bias, offset):
    """Fed the positions of the specification, one tap at a time."""
    torchvision = pytest.importorskip("torchvision")
    kernel, moves = weight.shape[2], []
    if boxes is not None:
        x, y, w, h, angle = boxes.unbind(-1)
        rows, columns = (torch.arange(side, device=boxes.device) for side in x.shape[1:])
        for ry in range(-(kernel // 2), kernel // 2 + 1):
            for rx in range(-(kernel // 2), kernel // 2 + 1):
                u, v = w * rx / kernel, h * ry / kernel
                moves.append(
                    (y + u * angle.sin() + v * angle.cos()) / STRIDE - (rows[:, None] + ry)
                )
                moves.append((x + u * angle.cos() - v * angle.sin()) / STRIDE - (columns + rx))
        offset = offset + torch.stack(moves, 1)
    return torchvision.ops.deform_conv2d(features, offset, weight, bias, padding=kernel // 2)


def with_gradients(result, leaves):
    upstream = torch.linspace(-1, 2, result.numel()).view(result.shape).sin().to(result)
    return [result.detach(), *torch.autograd.grad(result, leaves, upstream)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-3)])
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize(
    ("kernel", "images", "channels"), [(1, 1, 1), (3, 3, 37), (5, 2, 16), (7, 1, 3)]
)
def test_values_and_gradients_equal_torchvisions(
    device, kernel, images, channels, aligned, dtype, tolerance, monkeypatch
):
    # Small blocks, which end in the middle of rows and of images.
    monkeypatch.setitem(deform_columns.BLOCK_BYTES, device, 11 * kernel**2 * channels * 8)
    leaves, boxes = operands(device, kernel, images, channels, dtype=dtype)
    found, expected = (
        with_gradients(op(boxes if aligned else None, *leaves), leaves)
        for op in (ours, by_torchvision)
    )
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


def test_zero_offsets_have_torchvisions_gradient_at_the_border(device):
    leaves, _ = operands(device)
    leaves[3].data.zero_()
    torch.testing.assert_close(
        *(with_gradients(op(None, *leaves), leaves) for op in (ours, by_torchvision))
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_with_neither_boxes_nor_offsets_it_is_a_plain_convolution(device, layout):
    (features, weight, *_), _ = operands(device, 5)
    found = deform_align_conv2d(features.contiguous(memory_format=layout), weight)
    assert found.is_contiguous(memory_format=layout)
    expected = torch.conv2d(features, weight, padding=2)
    torch.testing.assert_close(
        *(with_gradients(result, [features, weight]) for result in (found, expected))
    )


def test_gradcheck(device):
    leaves, boxes = operands(device, images=1, channels=2, size=(2, 3))
    assert torch.autograd.gradcheck(lambda *each: ours(boxes / 3, *each), leaves, nondet_tol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "box",
    [
        [math.nan] * 5,
        [8, 8, math.inf, 4, 0],
        [8, 8, 4, 4, math.nan],
        [1e30, 8, 4, 4, 0],
        [-3e9, -3e9, 4, 4, 1],
        [900, 8, 1e38, 1e38, 0.3],
    ],
)
def test_wild_boxes_sample_zeros(device, box, dtype):
    leaves, boxes = operands(device, dtype=dtype)
    result, by_features, by_weight, _, by_offset = with_gradients(
        ours(boxes.new_tensor(box).expand_as(boxes), *leaves), leaves
    )
    assert torch.equal(result, leaves[2].view(1, 3, 1, 1).expand_as(result))
    assert not any(gradient.any() for gradient in (by_features, by_weight, by_offset))


def test_a_wild_offset_spoils_no_other_cell(device):
    leaves, boxes = operands(device)
    expected = ours(boxes, *leaves).detach()
    leaves[3].data[0, ::2, 0, 0], leaves[3].data[0, 1::2, 0, 0] = math.nan, -math.inf
    result, *gradients = with_gradients(ours(boxes, *leaves), leaves)
    assert torch.equal(result.flatten(2)[..., 1:], expected.flatten(2)[..., 1:])
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_lowers_features_but_not_positions(device, dtype):
    if device == "cpu" and dtype == torch.float16 and torch.__version__ < "2.2":
        pytest.skip("this torch has no float16 on a CPU")
    leaves, boxes = operands(device, images=1, channels=20, size=(3, 700), dtype=torch.float32)
    boxes[..., 0] += 2600
    with torch.autocast(device, dtype):
        lowered = ours(boxes, *leaves)
    assert lowered.dtype == dtype
    for found, expected in zip(
        *(with_gradients(result, leaves) for result in (lowered, ours(boxes, *leaves))), strict=True
    ):
        assert_near(found, expected, 0.03 * max(expected.abs().max().item(), 20))


def test_strided_and_empty_inputs(device):
    (features, weight, bias, offset), boxes = operands(device)
    views = boxes[:, :, 1::2], features[:, 1:, :, 1::2], weight[:, 1:], bias, offset[..., 1::2]
    assert torch.equal(ours(*views), ours(*(each.contiguous() for each in views)))
    result, _, by_weight = with_gradients(
        ours(boxes[:0], features[:0], weight, bias, offset[:0]), [features, weight]
    )
    assert result.shape == (0, 3, 6, 7)
    assert not by_weight.any()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("input", (5, 6, 7)),
        ("weight", (3, 4, 3, 3)),
        ("weight", (3, 5, 2, 2)),
        ("bias", (4,)),
        ("offset", (2, 9, 6, 7)),
        ("boxes", (2, 42, 5)),
    ],
)
def test_a_wrong_shape_is_refused_by_name(name, shape):
    arguments = dict(input=torch.ones(2, 5, 6, 7), weight=torch.ones(3, 5, 3, 3)) | {
        name: torch.ones(shape)
    }
    with pytest.raises(InputError, match=f"^{name} must"):
        deform_align_conv2d(**arguments)


def test_the_module_holds_the_weights(device):
    module = DeformAlignConv2d(5, 3, 3).to(device, torch.float64)
    (features, *_, offset), boxes = operands(device)
    assert torch.equal(
        module(features, boxes, offset, STRIDE),
        ours(boxes, features, module.weight, module.bias, offset),
    )
