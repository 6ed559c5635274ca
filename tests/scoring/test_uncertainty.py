"""Scores say what they are worth, and `test`, `review` and `count` agree."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rs_plugins import api
from rs_plugins.datasets.inspection import inspected
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.files.findings import Findings
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.scoring.protocols import Protocol, score
from rs_plugins.scoring.uncertainty import cross_fitted, with_intervals, with_tally
from tests.layouts import write_files
from tests.runners import model_of

rescore = partial(score, classes=["a"])


def boxes(places, labels=0, scores=1.0):
    return Objects.of(
        upright_quads(np.outer(places, (20, 0, 20, 0)) + np.array([0, 0, 9, 9])), labels, scores
    )


def tallied(pairs, kept):
    return with_tally(rescore(pairs), map(Protocol().match, kept, (it[1] for it in pairs)))


def test_a_threshold_is_not_judged_on_the_images_that_it_was_fitted_to():
    """Each image has a perfect threshold of its own, which is useless on the other."""
    pairs = [
        (boxes(range(20), 0, np.repeat(scores, 10)), boxes(range(10)))
        for scores in ((0.95, 0.8), (0.3, 0.1))
    ]
    kept = cross_fitted(pairs, rescore(pairs), np.arange(2), rescore)
    assert list(map(len, kept)) == [20, 0]
    assert tallied(pairs, kept).total == dict(precision=0.5, recall=0.5, F1=0.5)


def test_a_lone_image_is_cross_fitted_in_strips():
    pairs = [(boxes(range(60), 0, np.tile([0.2, 0.02], 30)), boxes(range(0, 60, 2)))]
    assert (
        tallied(pairs, cross_fitted(pairs, rescore(pairs), np.zeros(1), rescore)).total["F1"] == 1
    )


def test_the_interval_holds_the_truth_when_groups_differ():
    """Twelve videos of four like frames. Over all videos, the recall is a half."""
    rng, held, groups = np.random.default_rng(0), dict(groups=0, images=0), np.arange(48) // 4
    for _ in range(30):
        pairs = [(boxes(range(it)), boxes(range(10))) for it in rng.integers(0, 11, 12).repeat(4)]
        report = tallied(pairs, [found for found, _ in pairs])
        for name, units in dict(groups=groups, images=np.arange(48)).items():
            low, high = with_intervals(report, units).intervals["recall"]
            held[name] += low <= 0.5 <= high
    assert held["groups"] >= 27 and held["images"] <= 24


def test_a_small_set_is_said_to_be_too_small():
    pairs = [(boxes(range(30)), boxes(range(30)))] * 8
    report = tallied(pairs, [found for found, _ in pairs])
    assert "too small to tell" in with_intervals(report, np.zeros(8)).remarks[0]
    assert "too small" not in str(with_intervals(report, np.arange(8)).remarks)


@pytest.fixture
def data(tmp_path):
    """21 images of three objects, of which the last is difficult."""
    lines = "".join(
        f"{' '.join(map(str, it))} a {at // 2}\n" for at, it in enumerate(boxes(range(3)).quads)
    )
    files = {f"{n}.png": (99, 20 + n) for n in range(21)} | {f"{n}.txt": lines for n in range(21)}
    return write_files(tmp_path, files)


def test_an_unsplit_set_is_scored_whole_at_the_models_own_thresholds(data):
    # A hit, a hit below the threshold, a rival class on the first, and a false one.
    found = boxes([0, 1, 0, 4], [0, 0, 1, 0], [0.9, 0.3, 0.8, 0.7])
    model = model_of(lambda tiles: [found], score_thresholds=dict(a=0.6))
    figures = api.test(model, data=data).as_dict()
    assert [figures[key] for key in ("objects", "precision", "recall", "F1")] == [42, 0.5, 0.5, 0.5]
    assert figures["best_f1"]["a"]["threshold"] == 0.6
    assert api.review(model, data).by_class()[1][-3:] == ["0.500"] * 3
    assert sum(api.count(model, data).values()).sum() == 42


def test_a_score_on_training_images_says_so(data):
    dataset = inspected(read_dataset(data, Findings()), Findings())
    model = model_of(lambda tiles: [boxes([0])])
    card = replace(model.card, train_images=" ".join(map(dataset.key_of, dataset.scenes[:4])))
    report = api.test(replace(model, card=card), data=data)
    assert "4 of these 21 images were trained on" in report.remarks[-1]
