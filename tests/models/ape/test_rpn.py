import math

import pytest
import torch
from mmengine.registry import MODELS
from mmengine.structures import InstanceData

from rs_plugins.models.ape.rpn_targets import BACKGROUND, IGNORED, assign_cells
from rs_plugins.models.common.boxes import long_side_first
from rs_plugins.models.common.detections import CellGrid
from tests.shapes import assert_near, corners, random_boxes, shapely_box_overlap

STRIDES = (4, 8, 16, 32, 64)
SHAPES = [(192 // stride, 256 // stride) for stride in STRIDES]
GRID = CellGrid(SHAPES, STRIDES, torch.device("cpu"))
NONE = torch.zeros(0, 5)


def slow_assignment(boxes):
    cells = [
        (s, (j + 0.5) * s, (i + 0.5) * s)
        for s, (h, w) in zip(STRIDES, SHAPES, strict=True)
        for i in range(h)
        for j in range(w)
    ]
    assigned = [BACKGROUND] * len(cells)
    for index, (x, y, w, h, angle) in sorted(
        enumerate(boxes), key=lambda item: -item[1][2] * item[1][3]
    ):
        stride = min(max(2 ** math.floor(math.log2(h / 4)), 4), 64)
        level = {n: (cx - x, cy - y) for n, (s, cx, cy) in enumerate(cells) if s == stride}
        positive = []
        for n, (dx, dy) in level.items():
            along = abs(dx * math.cos(angle) + dy * math.sin(angle))
            across = abs(dy * math.cos(angle) - dx * math.sin(angle))
            if along <= (w - 0.5 * h) / 2 and across <= 0.25 * h:
                positive.append(n)
            elif along <= (w - 0.2 * h) / 2 and across <= 0.4 * h and assigned[n] == BACKGROUND:
                assigned[n] = IGNORED
        for n in positive or [min(level, key=lambda n: math.hypot(*level[n]))]:
            assigned[n] = index
    return assigned


@pytest.mark.parametrize("sides", [(1, 12), (2, 90), (60, 600)])
def test_labels_agree_with_a_slow_reference(sides):
    boxes = long_side_first(random_boxes(25, 190, sides))
    assert assign_cells(GRID, boxes, NONE).tolist() == slow_assignment(boxes.tolist())


def test_an_ignored_object_is_background_on_no_level():
    ignored = torch.tensor([[100.0, 100, 60, 2, 0.5]])
    assigned = assign_cells(GRID, NONE, ignored)
    assert [(level == IGNORED).any() for level in assigned.split(GRID.level_sizes)] == [True] * 5
    assert assigned[0] == BACKGROUND
    assert (assign_cells(GRID, ignored, ignored) == 0).any()


def head():
    return MODELS.build(dict(type="APERPNHead", in_channels=4, test_cfg=dict(score_thr=0.5)))


def test_hand_worked_regression_target():
    target = head().encode(
        torch.tensor([[100.0, 52, 96, 48, 0]]), torch.tensor([[76.0, 52]]), torch.tensor([[8]])
    )
    assert_near(target, [[0.5, 0, math.log(2), 0, 1, 0, 1, 0]], 1e-6)


def outputs():
    return (
        [torch.zeros(1, channels, *shape, requires_grad=True) for shape in SHAPES]
        for channels in (1, 8)
    )


@pytest.mark.parametrize("spelling", ["w long", "h long", "quadrilateral"])
def test_fitted_outputs_decode_to_the_labels(spelling):
    boxes = torch.tensor([[50, 60, 70, 12, 1.2], [170, 110, 90, 40, -0.6]])
    turned = boxes[:, [0, 1, 3, 2, 4]] - torch.tensor([0, 0, 0, 0, math.pi / 2])
    labels = {"w long": boxes, "h long": turned, "quadrilateral": corners(boxes).float()}[spelling]
    rpn, (scores, codes), metas = head(), outputs(), [dict(img_shape=(192, 256))]
    optimiser = torch.optim.Adam(scores + codes, 0.05)
    for _ in range(120):
        optimiser.zero_grad()
        sum(
            rpn.loss_by_feat(scores, codes, [InstanceData(bboxes=labels)], metas).values()
        ).backward()
        optimiser.step()
    found = rpn.predict_by_feat([score - 0.1 for score in scores], codes, metas)[0].bboxes.tensor
    assert shapely_box_overlap(found[found[:, 0].argsort()], boxes).min() > 0.9


def test_ignored_objects_give_no_gradient():
    scores, codes = outputs()
    ignored = [InstanceData(bboxes=torch.tensor([[100.0, 100, 40, 40, 0]]))]
    sum(
        head().loss_by_feat(scores, codes, [InstanceData(bboxes=NONE)], [{}], ignored).values()
    ).backward()
    assert not scores[0].grad[0, 0, 20:30, 20:30].any()
    assert scores[0].grad[0, 0, :20].all()
