import math

import numpy as np
import pytest
import shapely

from rs_plugins.geometry.fusion import box_voting
from rs_plugins.geometry.shapes import box_corners


def quads_of(*boxes):
    return np.array([box_corners(*box).ravel() for box in boxes])


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 3, 0, 1], [1, 0, 3, 2]])
def test_near_boxes_of_the_class_vote_by_their_squared_scores(order):
    quads = quads_of(*[(x, 0, 20, 10, 0) for x in (0, 5, 9, -2, 100)])
    quads[1] = quads[1].reshape(4, 2)[order].ravel()
    scores, labels = np.array([0.8, 0.4, 0.7, 0.7, 0.1]), np.array([0, 0, 0, 1, 0])
    # The third overlaps the first by only 0.38. The second weighs a quarter of the first.
    expected = quads_of(*[(x, 0, 20, 10, 0) for x in (1, -2, 100)])
    assert box_voting(quads, scores, labels, np.array([0, 3, 4]), 0.5) == pytest.approx(expected)


def test_squares_round_a_round_object_keep_their_size():
    quads = quads_of((50, 50, 10, 10, 0), (50, 50, 10, 10, math.radians(40)))
    (mean,) = box_voting(quads, np.ones(2), np.zeros(2, int), np.array([0]), 0.5)
    expected = shapely.Polygon(box_corners(50, 50, 10, 10, math.radians(20)))
    assert shapely.Polygon(mean.reshape(4, 2)).symmetric_difference(expected).area < 1e-6


@pytest.mark.parametrize("count", [0, 1])
def test_nothing_and_a_box_with_no_area_stay_as_they_are(count):
    quads, rows = np.full((count, 8), 3, np.float32), np.arange(count)
    assert np.array_equal(box_voting(quads, np.ones(count), rows, rows, 0.5), quads)
