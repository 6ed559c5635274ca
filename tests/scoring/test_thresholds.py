from itertools import permutations

import numpy as np
import pytest

from rs_plugins.scoring.points import matched_points
from rs_plugins.scoring.report import Curve, fit_thresholds


def curve(right, wrong):
    scores = np.array([*right, *wrong])
    order = np.argsort(-scores)
    return Curve(scores[order], order < len(right), len(right))


def test_a_clean_class_gets_the_middle_of_its_gap_and_a_rare_one_is_pulled_in():
    thresholds = fit_thresholds(
        dict(clean=curve([0.997] * 200, [0.003] * 200), rare=curve([0.9, 0.8, 0.023], [0.02] * 9))
    )
    assert thresholds["clean"] == pytest.approx(0.5, abs=0.2)
    assert 0.15 < thresholds["rare"] < 0.8


@pytest.mark.parametrize("seed", range(10))
def test_points_match_as_often_as_any_pairing_can(seed):
    found, truth = np.random.default_rng(seed).uniform(0, 10, (2, 6, 2))
    near = np.linalg.norm(found[:, None] - truth, axis=2) <= 3
    most = max(near[range(6), order].sum() for order in permutations(range(6)))
    partners = matched_points(found, truth, 3)
    rows = np.flatnonzero(partners >= 0)
    assert len(set(partners[rows])) == len(rows) == most and near[rows, partners[rows]].all()
