import pytest
import torch
from mmengine.registry import MODELS

from rs_plugins.errors import InputError
from tests.shapes import random_boxes

STRIDES, SHAPES = [8, 16], [(9, 12), (5, 6)]


def inputs():
    levels = [torch.randn(2, 8, *shape) for shape in SHAPES]
    return levels, [[random_boxes(h * w, 90).float() for h, w in SHAPES] for _ in range(2)]


def build(kind, **options):
    return MODELS.build(dict(type=kind, feat_channels=8, strides=STRIDES, **options))


@pytest.mark.parametrize("kernel_size", [1, 3, 5])
def test_a_new_layer_equals_mmrotates_align_conv(kernel_size):
    stock, ours = (build(kind, kernel_size=kernel_size) for kind in ("AlignConv", "DFSLayer"))
    ours.conv.weight.data.copy_(stock.deform_conv.weight)
    # Without the ReLU, so that negative values are compared too.
    stock.relu = torch.nn.Identity()
    levels, boxes = inputs()
    expected = stock(levels, boxes)
    torch.testing.assert_close(
        ours(levels, boxes), [level.relu() for level in expected], atol=1e-4, rtol=0
    )
    first_level = torch.stack([image[0] for image in boxes]).view(2, 9, 12, 5)
    torch.testing.assert_close(
        ours.conv(levels[0], first_level, None, 8), expected[0], atol=1e-4, rtol=0
    )


def test_the_plain_layer_is_a_convolution_and_the_aligned_one_needs_boxes():
    plain, (levels, boxes) = build("DFSLayer", aligned=False, deformable=False), inputs()
    expected = torch.conv2d(levels[1], plain.conv.weight, plain.conv.bias, padding=1).relu()
    torch.testing.assert_close(plain(levels, boxes)[1], expected)
    with pytest.raises(InputError, match="boxes"):
        build("DFSLayer")(levels)


def test_branches_are_mixed_by_the_papers_formula():
    module, (levels, boxes) = build("ReceptiveFieldAdaptiveModule").eval(), inputs()
    module.norm.weight.data = torch.tensor([1.0, 2, 3])
    module.norm.bias.data = torch.tensor([0.5, 0, -0.5])
    maps = [branch(levels, boxes)[1] for branch in module.branches]
    gates = [
        (module.gates[i](maps[i]) * (i + 1) / (1 + 1e-5) ** 0.5 + 0.5 - i / 2).relu()
        for i in range(3)
    ]
    expected = sum(
        gate / (1e-4 + sum(gates)) * each for gate, each in zip(gates, maps, strict=True)
    )
    assert [branch.conv.weight.shape[2] for branch in module.branches] == [1, 3, 5]
    torch.testing.assert_close(module(levels, boxes)[1], expected)


def test_no_cell_starts_with_all_its_gates_shut():
    neck = MODELS.build(dict(type="ReceptiveFieldAdaptiveNeck", in_channels=8))
    level = torch.randn(2, 8, 60, 60)

    def shut_share():
        (shares,) = neck.shares([[branch([level])[0] for branch in neck.branches]])
        return (shares.sum(dim=0) < 0.99).float().mean().item()

    assert shut_share() == 0
    neck([level])[0].square().sum().backward()
    assert all(parameter.grad.any() for parameter in neck.parameters())
    neck.norm.reset_parameters()
    assert shut_share() > 0.08


def test_one_image_with_a_one_cell_level_trains():
    neck = MODELS.build(dict(type="ReceptiveFieldAdaptiveNeck", in_channels=8))
    fused = neck([torch.randn(1, 8, 2, 2), torch.randn(1, 8, 1, 1)])
    assert fused[1].isfinite().all()
    assert fused[1].any()
