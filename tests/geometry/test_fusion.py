import math

import numpy as np
import pytest

from rs_plugins.geometry.fusion import fuse_views, weighted_box_fusion
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import overlaps
from rs_plugins.geometry.shapes import box_corners, upright_quads


def box(x=0, degrees=0, sides=(40, 10), **columns):
    return Objects.of(box_corners(x, 0, *sides, math.radians(degrees)), **columns)


@pytest.mark.parametrize(
    "other",
    [
        box(degrees=-87),
        box(degrees=3, sides=(10, 40)),
        box(degrees=93).at(box(degrees=93).points[:, ::-1]),
    ],
    ids=["wrapped", "sides swapped", "wound backwards"],
)
def test_the_mean_angle_is_right_across_the_wrap(other):
    assert (
        overlaps(weighted_box_fusion([box(degrees=87), other]).quads, box(degrees=90).quads) > 0.999
    )


def test_boxes_are_weighted_by_score_and_a_lone_box_loses_score():
    first = Objects.joined([box(0, scores=0.9), box(100, scores=0.8), box(0, labels=1, scores=0.2)])
    fused = weighted_box_fusion([first, box(4, scores=0.3)])
    assert fused.centres[:, 0] == pytest.approx([1, 100, 0])
    assert fused.scores == pytest.approx([0.6, 0.4, 0.1])


def test_squares_at_different_angles_keep_their_size():
    assert weighted_box_fusion(
        [box(degrees=each, sides=(20, 20)) for each in (0, 44)]
    ).areas == pytest.approx([400])


def test_no_detections_and_empty_boxes():
    assert not len(weighted_box_fusion([Objects.of(), Objects.of()]))
    assert np.isfinite(weighted_box_fusion([box(sides=(0, 0)), Objects.of()]).quads).all()


def test_views_that_cannot_see_an_object_do_not_lower_its_score():
    seen, unseen = Objects.of([0, 0, 9, 0, 9, 4, 0, 4], 0, 0.9), Objects.of()
    scales = 1, 0.5, 2
    assert fuse_views([seen, unseen, unseen], scales, None).scores.tolist() == [0.9]
    assert fuse_views([unseen, seen, seen], scales, None).scores.tolist() == [0.9]
    assert fuse_views([unseen, seen, unseen], scales, None).scores.tolist() == [0.45]


def test_fused_views_put_as_many_objects_over_a_threshold_as_one_view_does():
    rng = np.random.default_rng(0)
    quads = upright_quads(np.arange(500)[:, None] * (20, 0, 20, 0) + (0, 0, 9, 9))
    truth = rng.random(500)
    views = [Objects.of(quads, 0, truth * rng.uniform(0.4, 1, 500)) for _ in range(8)]
    fused = fuse_views(views, [1] * 8, 0.3)
    assert (fused.scores > 0.6).sum() == pytest.approx((views[0].scores > 0.6).sum(), rel=0.05)
