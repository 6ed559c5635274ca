"""Things that are linked, directly or through others."""

import numpy as np


def connected_groups(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number from 0 for each of ``count`` things, the same for each pair that is linked.

    scipy has this, but takes longer to import than a scene takes to join.
    """
    group = np.arange(count)
    while (group[first] != group[second]).any():
        lower = np.minimum(group[first], group[second])
        for ends in (group[first], group[second]):
            np.minimum.at(group, ends, lower)
        while (group[group] != group).any():
            group = group[group]
    return np.unique(group, return_inverse=True)[1]
