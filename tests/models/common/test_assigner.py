import pytest
import torch
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.registry import TASK_UTILS
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes

from rs_plugins.errors import InputError
from tests.shapes import assert_near, random_boxes

SETTINGS = [
    dict(min_pos_iou=0.1),
    dict(min_pos_iou=0.1, gt_max_assign_all=False),
    dict(match_low_quality=False, neg_iou_thr=(0.1, 0.3)),
    dict(min_pos_iou=0.01, ignore_iof_thr=0.5),
    dict(min_pos_iou=0.01, ignore_iof_thr=0.3, ignore_wrt_candidates=False),
]


def assigner(kind, **settings):
    return TASK_UTILS.build({"type": kind, "pos_iou_thr": 0.5, "neg_iou_thr": 0.3, **settings})


def scene(prior_type, object_type):
    """Anchors on a grid and whole-pixel objects, some duplicated, so that there are many ties."""
    centres = torch.cartesian_prod(*[torch.arange(0.0, 200, 8)] * 2)
    anchors = [
        torch.cat([centres, torch.tensor([[*size, 0.0]]).expand(len(centres), 3)], 1)
        for size in ((32, 32), (40, 16))
    ]
    objects = random_boxes(60, 200).float()
    objects[:30] = objects[:30].round() * torch.tensor([1, 1, 1, 1, 0])
    objects = RotatedBoxes(torch.cat([objects, objects[25:35]])).convert_to(object_type)
    return (
        InstanceData(priors=RotatedBoxes(torch.cat(anchors)).convert_to(prior_type)),
        InstanceData(bboxes=objects, labels=torch.randint(5, (70,))),
        InstanceData(
            bboxes=RotatedBoxes(random_boxes(6, 200, (20, 50)).float()).convert_to(object_type)
        ),
    )


def assert_same(found, expected):
    assert found.num_gts == expected.num_gts
    assert (expected.gt_inds > 0).sum() > 10
    assert torch.equal(found.gt_inds, expected.gt_inds)
    assert torch.equal(found.labels, expected.labels)
    assert_near(found.max_overlaps, expected.max_overlaps, 1e-6)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(
    ("kind", "calculator", "box_type"),
    [
        ("SparseMaxIoUAssigner", "mmdet.BboxOverlaps2D", "hbox"),
        ("SparseMaxIoUAssigner", "FastRBboxOverlaps2D", "rbox"),
        ("LIIoUAssigner", "LIIoUOverlaps", "rbox"),
    ],
)
def test_equals_the_matrix_assigner(kind, calculator, box_type, settings):
    inputs = scene(box_type, box_type)
    expected = assigner(
        "mmdet.MaxIoUAssigner", iou_calculator=dict(type=calculator), **settings
    ).assign(*inputs)
    assert_same(assigner(kind, **settings).assign(*inputs), expected)


@pytest.mark.parametrize(
    ("calculator", "object_type"),
    [("RBbox2HBboxOverlaps2D", "rbox"), ("QBbox2HBboxOverlaps2D", "qbox")],
)
def test_horizontal_priors_with_oriented_objects(calculator, object_type):
    inputs = scene("hbox", object_type)
    settings = dict(min_pos_iou=0.1, iou_calculator=dict(type=calculator))
    expected = assigner("mmdet.MaxIoUAssigner", **settings).assign(*inputs)
    assert_same(assigner("SparseMaxIoUAssigner", **settings).assign(*inputs), expected)
    ignoring = assigner("SparseMaxIoUAssigner", ignore_iof_thr=0.5, **settings).assign(*inputs)
    assert (ignoring.max_overlaps == -1).any()


@pytest.mark.parametrize("calculator", ["RBboxOverlaps2D", "FakeRBboxOverlaps2D"])
def test_equals_mmrotate_on_boxes_in_general_position(calculator):
    inputs = (
        InstanceData(priors=RotatedBoxes(random_boxes(800).float())),
        InstanceData(bboxes=RotatedBoxes(random_boxes(20).float()), labels=torch.arange(20)),
    )
    settings = dict(min_pos_iou=0.1, iou_calculator=dict(type=calculator))
    found, expected = (
        assigner(kind, **settings).assign(*inputs)
        for kind in ("SparseMaxIoUAssigner", "mmdet.MaxIoUAssigner")
    )
    assert torch.equal(found.gt_inds, expected.gt_inds)
    assert_near(found.max_overlaps, expected.max_overlaps, 1e-4)


PRIORS = InstanceData(priors=HorizontalBoxes(torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10]])))


def objects(*rows):
    return InstanceData(
        bboxes=torch.tensor(rows).view(-1, 4).float(), labels=torch.zeros(len(rows)).long()
    )


@pytest.mark.parametrize("assign_all", [True, False])
def test_an_object_that_touches_no_prior_claims_none(assign_all):
    sparse = assigner("SparseMaxIoUAssigner", min_pos_iou=0, gt_max_assign_all=assign_all)
    assert sparse.assign(PRIORS, objects([500, 500, 510, 510])).gt_inds.tolist() == [0, 0]


def test_ignored_regions_hold_with_no_other_objects():
    sparse = assigner("SparseMaxIoUAssigner", ignore_iof_thr=0.5)
    assert sparse.assign(PRIORS, objects(), objects([0, 0, 12, 12])).gt_inds.tolist() == [-1, 0]
    assert (
        sparse.assign(PRIORS[:0], objects([0, 0, 9, 9]), objects([0, 0, 12, 12])).gt_inds.tolist()
        == []
    )


def test_a_calculator_that_needs_the_matrix_is_refused():
    with pytest.raises(InputError, match="LIIoUOverlaps"):
        assigner("SparseMaxIoUAssigner", iou_calculator=dict(type="LIIoUOverlaps"))


def test_the_drop_in_calculator_takes_what_the_stock_one_does():
    ours, stock = (
        TASK_UTILS.build(dict(type=name)) for name in ("FastRBboxOverlaps2D", "RBboxOverlaps2D")
    )
    first = RotatedBoxes(random_boxes(9, 30).float())
    scored = torch.cat([random_boxes(9, 30).float(), torch.rand(9, 1)], 1)
    for options in (dict(), dict(mode="iof"), dict(is_aligned=True)):
        assert_near(ours(first, scored, **options), stock(first, scored, **options), 1e-4)
