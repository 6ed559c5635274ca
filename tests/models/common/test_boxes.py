import pytest
import shapely
import torch

from rs_plugins.models.common.boxes import as_boxes, as_quads, clockwise_corners
from tests.shapes import assert_near, corners, random_boxes, shapely_overlap


def test_corners_follow_the_convention():
    boxes = random_boxes(50)
    assert_near(as_quads(boxes), corners(boxes), 1e-9)
    assert as_quads(torch.tensor([[1.0, 2, 5, 4]])).tolist() == [[1, 2, 5, 2, 5, 4, 1, 4]]


def test_the_box_of_a_quadrilateral_is_the_smallest():
    quads = torch.rand(300, 8, dtype=torch.float64) * 50 + 1000
    boxes = as_boxes(quads)
    smallest = shapely.minimum_rotated_rectangle(
        shapely.multipoints(quads.view(-1, 4, 2).numpy() - 1000)
    )
    assert (boxes[:, 2] >= boxes[:, 3]).all()
    assert boxes[:, 2:4].prod(1).numpy() == pytest.approx(shapely.area(smallest))
    assert_near(shapely_overlap(quads, corners(boxes), "iof"), torch.ones(300), 1e-6)


def test_untangled_outlines_are_simple_and_clockwise_on_screen():
    quads = torch.rand(300, 8, dtype=torch.float64)
    rings = shapely.linearrings(clockwise_corners(quads).view(-1, 4, 2).numpy())
    # Anticlockwise with y up is clockwise with y down.
    assert (shapely.is_simple(rings) & shapely.is_ccw(rings)).all()
    assert_near(shapely_overlap(quads, clockwise_corners(quads)), torch.ones(300), 1e-9)
