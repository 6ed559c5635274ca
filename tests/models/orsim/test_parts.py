import cv2
import numpy as np
import pytest
import torch

from rs_plugins.datasets.synthetic import generate_scene
from rs_plugins.models.orsim.boosting import as_trees, fit_run
from rs_plugins.models.orsim.channels import Channels, gradient
from rs_plugins.models.orsim.detector import two_step_nms
from rs_plugins.models.orsim.pyramid import calibrate, levels
from rs_plugins.ops.cascade import soft_cascade
from tests import stock

# An odd number of cells, so that one of them is the centre of every turn.
SIDE = 25 * 4


def turned_objects(degrees):
    """Several objects, each at the centre of a crop, and turned about it."""
    for image, truth in stock.crowded_scenes(128)[:3]:
        for centre in truth.centres[:3]:
            warp = cv2.getRotationMatrix2D(centre - 0.5, degrees, 1.5)
            warp[:, 2] += SIDE / 2 - centre
            yield cv2.warpAffine(
                image, warp, (SIDE, SIDE), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
            )


def plain_hog(image):
    magnitude, direction = gradient(
        cv2.GaussianBlur(image.mean(axis=2, dtype=np.float32) / 255, (3, 3), 0)
    )
    bins = (np.angle(direction) % np.pi / np.pi * 6).astype(int) % 6
    return cv2.resize(
        cv2.GaussianBlur(np.dstack([magnitude * (bins == each) for each in range(6)]), (0, 0), 4),
        (25, 25),
    )


def change_under(degrees, channels):
    before, after = (
        np.array([channels(each)[12, 12] for each in turned_objects(turn)]) for turn in (0, degrees)
    )
    return np.linalg.norm(after - before) / np.linalg.norm(before)


def test_quarter_turns_only_move_the_cells():
    channels, image = Channels(), generate_scene(np.random.default_rng(0), 96)[0][:64]
    values = channels(image)
    assert values.shape == (16, 24, channels.count) and channels.count > 180
    for turns in (1, 2, 3):
        np.testing.assert_allclose(
            channels(np.rot90(image, turns).copy()), np.rot90(values, turns), atol=2e-4
        )


@pytest.mark.parametrize("degrees", [17, 30, 45])
def test_other_angles_change_the_invariants_little_and_plain_hog_much(degrees):
    channels = Channels()
    assert (
        change_under(degrees, lambda image: channels(image)[..., 4:])
        < 0.1
        < change_under(degrees, plain_hog) / 2
    )


@pytest.mark.parametrize("fast", [True, False])
def test_every_level_knows_where_its_cells_are(fast):
    channels, image = Channels(rings=0), np.zeros((150, 231, 3), np.uint8)
    image[40:100, 130:190] = 255
    for level in levels(image, range(-5, 14), channels, calibrate(channels, [image]), fast):
        moments = cv2.moments(level.cells[..., 0].astype(np.float32))
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        assert level.origin + centre * level.cell_size == pytest.approx([160, 70], abs=0.5)


def test_the_power_law_brings_resampled_channels_nearer_to_computed_ones():
    channels = Channels()
    first, second = (generate_scene(np.random.default_rng(seed), 320)[0] for seed in (0, 1))
    fitted = calibrate(channels, [first])

    def strengths(calibration, fast):
        (level,) = levels(second, [4], channels, calibration, fast)
        return level.cells[8:-8, 8:-8, 3:99].mean(axis=(0, 1))

    exact, plain = strengths(fitted, False), fitted._replace(exponents=0 * fitted.exponents)
    with_law, without = (np.abs(strengths(each, True) - exact).mean() for each in (fitted, plain))
    assert with_law < 0.7 * without


def test_the_cascade_gives_lightgbms_own_predictions():
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 256, (30, 20, 3), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(cells, (4, 4, 3)).reshape(-1, 48)
    columns = rng.permutation(48)[:20]
    samples = windows[:, columns].astype(np.float32)
    labels = (samples[:, 0] + samples[:, 1] > 300 + rng.normal(0, 30, len(samples))).astype(int)
    booster = fit_run(samples, labels, np.zeros(len(labels)), 40, seed=0)
    sums = soft_cascade(torch.from_numpy(cells), 4, as_trees(booster, columns))
    np.testing.assert_allclose(sums.flatten(), booster.predict(samples, raw_score=True), atol=1e-5)


def test_the_second_step_removes_a_tail_inside_its_aircraft():
    boxes = np.array(
        [[0, 0, 100, 100], [5, 5, 105, 105], [60, 60, 95, 95], [90, 0, 190, 100]], float
    )
    scores = np.array([0.9, 0.8, 0.7, 0.6])
    assert [two_step_nms(boxes, scores, 0.3, each).tolist() for each in (1, 0.65)] == [
        [0, 2, 3],
        [0, 3],
    ]
