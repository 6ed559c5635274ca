import pytest
import torch

from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.ops import overlaps
from rs_plugins.ops.matching import match
from tests.shapes import corners, random_boxes


def shapes_for(geometry, boxes):
    if geometry == Geometry.HORIZONTAL:
        return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)
    return corners(boxes) if geometry == Geometry.QUADRILATERAL else boxes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("divisor", Divisor)
@pytest.mark.parametrize("geometry", Geometry)
def test_gives_the_maxima_of_the_matrix(device, geometry, divisor, dtype):
    # Repeated rows make ties in both directions.
    priors, objects = (
        shapes_for(geometry, random_boxes(count, 500)).repeat(2, 1).to(device, dtype)
        for count in (700, 150)
    )
    matrix = overlaps.compute(geometry, priors, objects, divisor, aligned=False).cpu()
    found = match(priors, objects, geometry, divisor, min_pos_iou=0.25)
    claims = (matrix == matrix.amax(0)) & (matrix >= 0.25)
    assert torch.equal(found.prior_overlap.cpu(), matrix.amax(1))
    assert torch.equal(found.prior_object.cpu(), matrix.argmax(1))
    assert torch.equal(found.object_overlap.cpu(), matrix.amax(0))
    assert torch.equal(
        found.object_prior.cpu(), torch.where(claims, torch.arange(1400)[:, None], 1400).amin(0)
    )
    assert torch.equal(found.assigned_to.cpu(), torch.where(claims, torch.arange(300), -1).amax(1))


def test_nothing_to_match(device):
    boxes = random_boxes(3).to(device)
    assert match(boxes, boxes[:0], Geometry.ROTATED, min_pos_iou=0).assigned_to.tolist() == [-1] * 3
    assert (
        match(boxes[:0], boxes, Geometry.ROTATED, min_pos_iou=0).object_overlap.tolist() == [0] * 3
    )
