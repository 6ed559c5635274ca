import math

import pytest
import torch

from rs_plugins.errors import InputError
from rs_plugins.ops.cascade import Trees, soft_cascade


def random_trees(count, features):
    return Trees(
        torch.randint(features, (count, 7)),
        torch.randint(256, (count, 7)).byte(),
        torch.randn(count, 8),
    )


def running_sums(window, trees):
    values = []
    for features, thresholds, leaves in zip(*trees, strict=True):
        node = 0
        while node < 7:
            node = 2 * node + 1 + int(window.flatten()[features[node]] > thresholds[node])
        values.append(leaves[node - 7])
    return torch.stack(values).cumsum(0)


@pytest.mark.parametrize("rejection", [-math.inf, -1.0])
def test_it_equals_a_plain_walk_of_each_window(rejection):
    cells = torch.randint(256, (11, 7, 5)).byte().transpose(0, 1)
    trees = random_trees(12, 3 * 3 * 5)
    sums = torch.stack(
        [
            running_sums(cells[row : row + 3, column : column + 3], trees)
            for row in range(5)
            for column in range(9)
        ]
    )
    expected = sums[:, -1].masked_fill(sums.amin(dim=1) < rejection, -math.inf).view(5, 9)
    assert expected.isfinite().any()
    torch.testing.assert_close(soft_cascade(cells, 3, trees, rejection), expected)


def test_a_map_smaller_than_the_window_has_no_windows():
    assert soft_cascade(torch.zeros(2, 9, 1).byte(), 3, random_trees(1, 9)).shape == (0, 7)


@pytest.mark.parametrize("index", [-1, 9])
def test_a_feature_outside_the_window_is_refused(index):
    trees = random_trees(2, 9)
    trees.features[1, 3] = index
    with pytest.raises(InputError, match="do not fit"):
        soft_cascade(torch.zeros(5, 5, 1).byte(), 3, trees)
