import numpy as np
import pytest

from rs_plugins.geometry.objects import Objects
from rs_plugins.scoring.protocols import Protocol, proposal_outcomes, proposal_recall, score


def bars(lefts, **columns):
    """Rectangles 6 by 2, which overlap by exactly a half when 2 apart."""
    return Objects.of([[x, 0, x + 6, 0, x + 6, 2, x, 2] for x in lefts], **columns)


def ap(found, truth, **options):
    return score([(found, truth)], ["a", "b"], Protocol(**options)).mean_ap


def test_a_match_needs_more_than_half():
    assert ap(bars([2]), bars([0])) == 0
    assert ap(bars([1.99]), bars([0])) == 1


def test_a_second_detection_gets_no_second_choice():
    assert ap(bars([0, 0.2], scores=[0.9, 0.8]), bars([0, 1])) == pytest.approx(6 / 11)


def test_the_devkits_recall_points_are_slightly_too_large():
    assert ap(bars([0, 10, 20]), bars(range(0, 100, 10))) == pytest.approx(3 / 11)


def test_difficult_objects_count_only_from_v1_5():
    found, truth = bars([0, 0, 10], scores=[0.9, 0.8, 0.7]), bars([0, 10], difficult=[True, False])
    assert ap(found, truth) == 1
    assert ap(found, truth, name="dota-v1.5") == pytest.approx((6 + 5 * 2 / 3) / 11)


def test_images_and_classes_are_kept_apart():
    images = [
        (bars([0], scores=0.9), bars([])),
        (bars([0, 0], labels=[1, 0], scores=[0.95, 0.5]), bars([0])),
        (bars([0], scores=0.99), bars([0], difficult=True)),
    ]
    assert score(images, ["a", "b"]).as_dict() == {
        "mAP": 0.5,
        "AP": {"a": 0.5},
        "unlabelled": {"b": 1},
    }


def test_nothing_found_scores_zero():
    report = score([(bars([]), bars([0]))], ["a"])
    assert (report.ap, report.thresholds) == ({"a": 0}, {})


def test_the_threshold_has_the_best_f1_and_does_not_split_ties():
    found = bars([0, 10, 20, 50, 60, 70], scores=np.array([0.9, 0.8, 0.4, 0.4, 0.4, 0.4]))
    thresholds = score([(found, bars([0, 10, 20]))], ["a"]).thresholds
    # Half way between the odds of 0.4 and of 0.8.
    assert thresholds == pytest.approx(dict(a=0.62), abs=0.005)


def test_task_2_counts_both_end_pixels_and_truncates_labels():
    # 7 by 3 with the ends counted: 2.3 apart, they share 4.7 of 9.3.
    assert ap(bars([2.3]), bars([0]), task=2) == 1
    assert ap(bars([2.4]), bars([0]), task=2) == 0
    assert ap(bars([2.4]), bars([0.9]), task=2) == 0


def test_a_stricter_overlap():
    assert [ap(bars([1]), bars([0]), iou_threshold=each) for each in (0.7, 0.75)] == [1, 0]


def test_xview_matches_at_a_half_and_takes_the_whole_area():
    found = bars([2, 50, 10], scores=[0.9, 0.8, 0.7])
    assert ap(found, bars([0, 10, 20], difficult=True), name="xview") == pytest.approx(
        (1 + 2 / 3) / 3
    )


def test_xview_counts_the_car_that_the_official_scorer_forgets():
    images = [(bars([0]), bars([0])), (bars([]), bars([0, 20], labels=[0, 1]))]
    ours = score(images, ["Small Car", "Yacht"], Protocol("xview"))
    official = score(images, ["Small Car", "Yacht"], Protocol("xview", forget_unpredicted=True))
    assert (ours.ap, official.ap) == ({"Small Car": 0.5, "Yacht": 0}, {"Small Car": 1, "Yacht": 0})
    assert ours.group_ap == {"small": 0.5, "medium": 0, "common": 0.5, "rare": 0}


def test_one_far_outlier_spoils_no_other_match():
    images = [(bars([1.99, 1e9]), bars([0])), *[(bars([2]), bars([0]))] * 50]
    assert score(images, ["a"]).curves["a"].correct.sum() == 1


def test_proposal_recall_by_object_and_by_class():
    truth = bars([0, 10, 20, 30, 40], labels=[0, 0, 0, 1, 1], difficult=[0, 0, 0, 0, 1])
    outcome = proposal_outcomes(bars([0, 0.1, 10, 20, 33, 40], labels=9), truth, Protocol())
    assert proposal_recall([outcome]) == dict(rpn_recall=0.75, rpn_mean_recall=0.5)
