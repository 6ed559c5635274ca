"""The interval holds the truth, whatever the model is worth."""

import numpy as np
import pytest

from rs_plugins.scoring import estimation
from scripts.simulate_sampling import simulated

RANDOM = np.random.default_rng(0)
CROWDED, RARE = RANDOM.negative_binomial(2, 0.04, 300), RANDOM.poisson(0.02, 2000)
POPULATIONS = dict(
    short=(RANDOM.binomial(CROWDED, RANDOM.beta(6, 4, 300)), CROWDED),
    useless=(RANDOM.permutation(CROWDED), CROWDED),
    blind=(0 * CROWDED, CROWDED),
    rare=(RANDOM.binomial(RARE, 0.7) + RANDOM.poisson(0.01, 2000), RARE),
)


def estimates(counted, true, size, draws):
    counted, true = counted[:, None] * 1.0, true[:, None] * 1.0
    return np.array([simulated(counted, true, size, it)[0] for it in range(draws)])


@pytest.mark.parametrize("name", POPULATIONS)
def test_the_interval_holds_the_truth(name):
    counted, true = POPULATIONS[name]
    totals, low, high = estimates(counted, true, 20, 200).T
    assert ((low <= true.sum()) & (true.sum() <= high)).mean() >= 0.92
    by_hand = len(true) * true.std() * np.sqrt(1 / 20 - 1 / len(true))
    error = np.sqrt(np.square(totals - true.sum()).mean())
    assert error < dict(short=0.6, rare=1).get(name, 1.25) * by_hand


def test_a_census_is_exact():
    assert estimates(*(each[:8] for each in POPULATIONS["short"]), 8, 1).tolist() == [
        [CROWDED[:8].sum()] * 3
    ]


def test_plots_to_halve():
    assert estimation.plots_to_halve(10, 10**9) == 40
    # 1/25 - 1/50 is a quarter of 1/10 - 1/50.
    assert estimation.plots_to_halve(10, 50) == 25
