import json
import math

import pytest
import torch

from rs_plugins.errors import InputError
from rs_plugins.ops import box_iou_quadri, box_iou_rotated, liiou
from tests.shapes import (
    assert_near,
    corners,
    random_boxes,
    shapely_box_overlap,
    shapely_overlap,
    uniform,
)

PAIRS = 600


def general():
    return random_boxes(PAIRS, 30), random_boxes(PAIRS, 30)


def near_parallel():
    first, second = general()
    quarter_turns = torch.randint(4, (PAIRS,)).double() * math.pi / 2
    second[:, 4] = first[:, 4] + quarter_turns + 10 ** uniform(PAIRS, -9, -2)
    return first, second


def near_identical():
    first = random_boxes(PAIRS)
    return first, first + torch.randn(PAIRS, 5) * 10 ** uniform(PAIRS, -7, -1)[:, None]


def thin():
    first = random_boxes(PAIRS)
    first[:, 2], first[:, 3] = uniform(PAIRS, 50, 500), 10 ** uniform(PAIRS, -3, 0)
    return first, first + torch.randn(PAIRS, 5) * first[:, 3:4] * torch.tensor(
        [0.3, 0.3, 9, 0.1, 0.002]
    )


def far_from_origin():
    offset = torch.tensor([250_000, 4_000_000, 0, 0, 0])
    return tuple(boxes + offset for boxes in general())


def upright_on_a_grid():
    scale = torch.tensor([1, 1, 2, 2, 0])
    return tuple((torch.randint(1, 5, (PAIRS, 5)) * scale).double() for _ in range(2))


KINDS = [general, near_parallel, near_identical, thin, far_from_origin, upright_on_a_grid]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("kind", KINDS)
def test_boxes_agree_with_shapely(device, tolerance, kind, mode, dtype):
    first, second = (boxes.to(device, dtype) for boxes in kind())
    for a, b in ((first, second), (second, first)):
        expected = shapely_box_overlap(a, b, mode)
        assert (expected > 0.05).sum() > PAIRS / 4
        assert_near(box_iou_rotated(a, b, mode, aligned=True), expected, tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_rectangles_of_either_winding_agree_with_shapely(device, tolerance, kind, dtype):
    first, second = (corners(boxes).to(device, dtype) for boxes in kind())
    expected = shapely_overlap(first, second)
    reverse = second.view(-1, 4, 2).flip(1).flatten(1)
    for a, b in ((first, second), (second, first), (first, reverse), (reverse, first)):
        assert_near(box_iou_quadri(a, b, aligned=True), expected, tolerance)


@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_concave_and_crossed_quadrilaterals_agree_with_shapely(device, tolerance, mode):
    # Four random points are convex, concave or crossed in about equal shares.
    first, second = (torch.rand(2, 3000, 8) * 50 + 20_000).to(device)
    expected = shapely_overlap(first, second, mode)
    found = box_iou_quadri(first, second, mode, aligned=True)
    assert_near(found, expected, tolerance)
    assert (expected == 0).sum() > 100
    assert not found.cpu()[expected == 0].any()


def test_disjoint_boxes_give_exactly_zero(device):
    first, second = (random_boxes(3000, 50).float().to(device) for _ in range(2))
    disjoint = shapely_box_overlap(first, second) == 0
    assert disjoint.sum() > 500
    assert not box_iou_rotated(first, second, aligned=True).cpu()[disjoint].any()


@pytest.mark.realdata
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "op"), [("boxes", box_iou_rotated), ("quads", box_iou_quadri)])
def test_known_hard_pairs(shared, device, name, op, dtype):
    cases = json.loads((shared / f"cases/{name}.json").read_text())
    a, b = (torch.tensor([case[key] for case in cases], dtype=dtype, device=device) for key in "ab")
    for first, second in ((a, b), (b, a)):
        for found in (op(first, second, aligned=True), op(first, second).diagonal()):
            assert_near(found, [case["iou"] for case in cases], 1e-5)


def test_hand_worked_values(device):
    def iou(first, second, **options):
        pair = torch.tensor([first, second], dtype=torch.float64, device=device)
        op = box_iou_rotated if len(first) == 5 else box_iou_quadri
        return op(pair[:1], pair[1:], **options).item()

    assert iou([0, 0, 6, 2, 0], [2, 0, 6, 2, 0]) == 0.5
    assert iou([0, 0, 6, 0, 6, 2, 0, 2], [2, 0, 8, 0, 8, 2, 2, 2]) == 0.5
    assert iou([7, 7, 3, 3, 0], [7, 7, 3, 3, math.pi / 4]) == pytest.approx(0.5**0.5)
    assert iou([0, 0, 4, 4, 4, 0, 0, 4], [0, 0, 4, 0, 4, 4, 0, 4]) == 1
    # A positive angle points the long side at larger y.
    diagonal, small = [0, 0, 60, 6, math.pi / 4], [9, 9, 2, 2, 0]
    assert iou(small, diagonal, mode="iof") == pytest.approx(1)
    assert iou(small, diagonal, mode="iof", clockwise=False) == 0


OPS = [
    (box_iou_rotated, lambda boxes: boxes),
    (liiou, lambda boxes: boxes),
    (box_iou_quadri, corners),
]
each_op = pytest.mark.parametrize(("op", "shapes_of"), OPS)


@each_op
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (33, 17), (5, 4200), (300, 257)])
def test_matrix_holds_every_pair(device, op, shapes_of, rows, columns):
    first, second = random_boxes(rows, 300), random_boxes(columns, 300)
    second[0, 2:4] = 1e5
    first, second = (shapes_of(boxes).float().to(device) for boxes in (first, second))
    pairs = op(first.repeat_interleave(columns, 0), second.repeat(rows, 1), aligned=True)
    assert torch.equal(op(first, second), pairs.view(rows, columns))


@each_op
@pytest.mark.parametrize("poison", [math.nan, math.inf, -math.inf])
def test_bad_rows_overlap_nothing_and_spoil_nothing(device, op, shapes_of, poison):
    good = shapes_of(random_boxes(40, 20)).float().to(device)
    columns = good.shape[1]
    bad = good.clone()
    bad[range(columns), range(columns)] = poison
    expected = op(good, good)
    expected[:columns] = expected[:, :columns] = 0
    assert torch.equal(op(bad, bad), expected)
    assert torch.equal(op(bad, bad, aligned=True), expected.diagonal())


def test_empty_and_negative_boxes_overlap_nothing(device):
    sides = [[0, 0], [0, 4], [-4, 4], [-4, -4], [4, 4]]
    boxes = torch.tensor([[1.0, 1, *pair, 0.3] for pair in sides], device=device)
    assert box_iou_rotated(boxes, boxes, "iof").nonzero().tolist() == [[4, 4]]


@each_op
def test_empty_inputs(device, op, shapes_of):
    some = shapes_of(random_boxes(3)).to(device)
    assert op(some[:0], some).shape == (0, 3)
    assert op(some, some.new_empty(0)).shape == (3, 0)
    assert op(some[:0], some[:0], aligned=True).shape == (0,)


@each_op
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int64])
def test_other_dtypes_and_strides(device, op, shapes_of, dtype):
    # Areas this large overflow float16.
    shapes = shapes_of(random_boxes(30, 500, (300, 400))).to(device, dtype)
    strided = shapes.t().contiguous().t()[::2]
    found = op(strided, shapes)
    assert found.dtype == (dtype if dtype.is_floating_point else torch.float32)
    assert_near(found, op(shapes[::2].double(), shapes.double()), 4e-3)


@each_op
def test_autocast_keeps_float32(device, op, shapes_of):
    shapes = shapes_of(random_boxes(30)).float().to(device)
    with torch.autocast(device):
        assert torch.equal(op(shapes, shapes), op(shapes.clone(), shapes))
        under_autocast = op(shapes.bfloat16(), shapes.bfloat16())
    assert torch.equal(under_autocast, op(shapes.bfloat16().float(), shapes.bfloat16().float()))


def test_wrong_arguments_are_named():
    boxes = random_boxes(3)
    with pytest.raises(InputError, match=r"bboxes2 must have shape \(N, 5\)"):
        box_iou_rotated(boxes, boxes[:, :4])
    with pytest.raises(InputError, match="equally long"):
        box_iou_rotated(boxes, boxes[:2], aligned=True)
    with pytest.raises(InputError, match="mode"):
        box_iou_rotated(boxes, boxes, "giou")


def test_liiou_slides_its_window_but_not_past_the_end(device):
    target = torch.tensor([[0.0, 0, 100, 10, 0]], device=device)
    proposals = torch.tensor([[x, 0.0, 30, 10, 0] for x in (0, 45, 200)], device=device)
    assert_near(liiou(proposals, target), [[1], [0.5], [0]], 1e-6)
    assert_near(liiou(target, proposals[:1]), [[0.3]], 1e-6)


def test_liiou_agrees_with_a_plain_reference(device, tolerance):
    proposals, targets = (random_boxes(500, 20, (3, 60)).float() for _ in range(2))
    windows = []
    for proposal, (x, y, w, h, angle) in zip(proposals.tolist(), targets.tolist(), strict=True):
        if h > w:
            w, h, angle = h, w, angle + math.pi / 2
        length = min(w, max(proposal[2:4]))
        along = (proposal[0] - x) * math.cos(angle) + (proposal[1] - y) * math.sin(angle)
        along = max(-(w - length) / 2, min((w - length) / 2, along))
        windows.append([x + along * math.cos(angle), y + along * math.sin(angle), length, h, angle])
    expected = shapely_box_overlap(proposals, torch.tensor(windows, dtype=torch.float64))
    assert_near(liiou(proposals.to(device), targets.to(device), aligned=True), expected, tolerance)
