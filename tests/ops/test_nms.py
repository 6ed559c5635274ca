import math

import pytest
import torch

from rs_plugins.errors import InputError
from rs_plugins.ops import box_iou_quadri, box_iou_rotated, nms_quadri, nms_rotated
from tests.shapes import corners, random_boxes, shapely_overlap

each_op = pytest.mark.parametrize(
    ("nms", "shapes_of"), [(nms_rotated, lambda boxes: boxes), (nms_quadri, corners)]
)


def greedy(covers, scores, labels):
    alive, kept = torch.ones(len(scores), dtype=torch.bool), []
    for index in sorted(range(len(scores)), key=scores.neg().tolist().__getitem__):
        if alive[index]:
            kept.append(index)
            alive &= ~(covers[index] & (labels == labels[index]))
    return kept


@each_op
@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
def test_agrees_with_greedy_nms_on_shapely(device, nms, shapes_of, threshold):
    boxes, scores = random_boxes(90, 60) - torch.tensor([30, 30, 0, 0, 0]), torch.rand(90)
    labels, quads = torch.randint(-1, 2, (90,)), corners(boxes)
    iou = shapely_overlap(quads.repeat_interleave(90, 0), quads.repeat(90, 1)).view(90, 90)
    shapes = shapes_of(boxes)
    dets, keep = nms(shapes.to(device), scores.to(device), threshold, labels.to(device))
    assert keep.tolist() == greedy(iou > threshold, scores, labels)
    assert torch.equal(dets.cpu(), torch.cat([shapes, scores[:, None]], 1)[keep.cpu()])


@each_op
@pytest.mark.parametrize("label_count", [1, 3])
def test_many_boxes_with_tied_scores(device, nms, shapes_of, label_count):
    boxes = random_boxes(9000, 900)
    boxes[17, 2:4] = 1e6
    shapes, scores = shapes_of(boxes).float(), torch.randint(50, (9000,)) / 50
    labels = torch.randint(label_count, (9000,))
    overlap = box_iou_rotated if nms is nms_rotated else box_iou_quadri
    covers = torch.cat(
        [overlap(part.double(), shapes.double()) > 0.2 for part in shapes.split(1000)]
    )
    given = labels.to(device) if label_count > 1 else None
    assert nms(shapes.to(device), scores.to(device), 0.2, given)[1].tolist() == greedy(
        covers, scores, labels
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scores_of_any_sign_are_ranked(dtype):
    scores = torch.tensor([0.0, -0.0, 2, -1, -3, 1e-30, math.inf, -math.inf], dtype=dtype)[
        torch.randint(8, (40_000,))
    ]
    keep = nms_rotated(torch.zeros(40_000, 5), scores, 0.1)[1]
    assert keep.tolist() == sorted(range(40_000), key=scores.neg().tolist().__getitem__)


def test_a_dense_crowd_after_scattered_boxes():
    # The CPU kernel's batches grow on the scattered boxes, and overflow their store in the crowd.
    boxes = torch.cat([random_boxes(3000, 5000), random_boxes(3000, 40)])
    scores, labels = torch.linspace(1, 0, 6000), torch.zeros(6000)
    expected = greedy(box_iou_rotated(boxes, boxes) > 0.3, scores, labels)
    assert nms_rotated(boxes, scores, 0.3)[1].tolist() == expected


@each_op
def test_suppresses_only_above_the_threshold(device, nms, shapes_of):
    half = shapes_of(torch.tensor([[0.0, 0, 6, 2, 0], [2, 0, 6, 2, 0]])).float().to(device)
    scores = torch.tensor([0.5, 0.5], device=device)
    assert nms(half, scores, 0.5)[1].tolist() == [0, 1]
    assert nms(half, scores, 0.5 - 1e-9)[1].tolist() == [0]


@each_op
def test_bad_rows_are_kept_and_suppress_nothing(device, nms, shapes_of):
    shapes = shapes_of(torch.tensor([[5.0, 5, 4, 4, 0]])).repeat(5, 1).to(device)
    shapes[0, 0], shapes[1, 1] = math.nan, math.inf
    scores = torch.tensor([0.9, 0.8, math.nan, 0.2, 0.1], device=device)
    assert nms(shapes, scores, 0.1)[1].tolist() == [0, 1, 3]


@each_op
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_empty_strided_and_other_dtypes(device, nms, shapes_of, dtype):
    shapes = shapes_of(random_boxes(200)).to(device, dtype)
    scores = torch.rand(200).to(device, dtype)
    dets, keep = nms(shapes[:0], scores[:0], 0.1, scores[:0].long())
    assert (dets.shape, keep.shape, keep.dtype) == ((0, shapes.shape[1] + 1), (0,), torch.int64)
    expected = nms(shapes[::2].double(), scores[::2].double(), 0.1)[1]
    with torch.autocast(device):
        dets, keep = nms(shapes[::2], scores[::2], 0.1)
    assert dets.dtype == dtype
    assert torch.equal(keep, expected)


def test_anticlockwise_angles(device):
    boxes = torch.tensor([[0, 0, 60, 6, math.pi / 4], [9, 9, 6, 6, 0]], device=device)
    scores = torch.tensor([0.9, 0.8], device=device)
    assert len(nms_rotated(boxes, scores, 0.01)[1]) == 1
    assert torch.equal(nms_rotated(boxes, scores, 0.01, clockwise=False)[0][:, :5], boxes)


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match="labels must have shape"):
        nms_rotated(random_boxes(3), torch.rand(3), 0.1, torch.zeros(2))
    with pytest.raises(InputError, match="iou_threshold"):
        nms_rotated(random_boxes(3), torch.rand(3), math.nan)
