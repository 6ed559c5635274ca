"""Fitting trees of depth 3 with LightGBM, and turning them into tensors."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rs_plugins.ops.cascade import Trees

if TYPE_CHECKING:
    from lightgbm import Booster

# A window has tens of thousands of features, and binning them all would be slow. So each run of
# trees draws a subset, and each tree uses a random half of that.
TREES_PER_RUN, FEATURES_PER_RUN = 32, 1500
_SETTINGS: dict[str, Any] = dict(
    max_depth=3,
    num_leaves=8,
    learning_rate=0.25,
    lambda_l2=1.0,
    min_data_in_leaf=1,
    min_sum_hessian_in_leaf=1.0,
    feature_fraction=0.5,
    max_bin=63,
    bin_construct_sample_cnt=2000,
    enable_bundle=False,
    use_missing=False,
    deterministic=True,
    force_col_wise=True,
    verbose=-1,
)


def as_trees(booster: "Booster", columns: np.ndarray) -> Trees:
    """Convert a booster. ``columns`` maps its feature indices to those of a whole window."""
    dumped = booster.dump_model()["tree_info"]
    features, thresholds = np.zeros((2, len(dumped), 7), np.int32)
    leaves = np.zeros((len(dumped), 8), np.float32)

    def fill(tree: int, index: int, node: dict[str, Any]) -> None:
        if index >= 7:
            leaves[tree, index - 7] = node["leaf_value"]
            return
        if "split_feature" in node:
            features[tree, index] = columns[node["split_feature"]]
            thresholds[tree, index] = node["threshold"]
        # A leaf above the last level stands for both of its children.
        fill(tree, 2 * index + 1, node.get("left_child", node))
        fill(tree, 2 * index + 2, node.get("right_child", node))

    for tree, each in enumerate(dumped):
        fill(tree, 0, each["tree_structure"])
    return Trees(*map(torch.from_numpy, (features, thresholds.astype(np.uint8), leaves)))


def fit_run(
    samples: np.ndarray, labels: np.ndarray, start: np.ndarray, count: int, seed: int
) -> "Booster":
    """Add trees to the sums ``start`` by Gentle AdaBoost, with the two classes balanced."""
    import lightgbm  # Only training needs it, and it loads an OpenMP library of its own.

    signs, priors = 2.0 * labels - 1, 1 / np.bincount(labels)[labels]

    def exponential_loss(sums: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        margins = signs * sums
        weights = priors * np.exp(margins.min() - margins)
        # Scaled to a mean of 1, or they would vanish once all samples are classified rightly.
        weights /= weights.mean()
        return -signs * weights, weights

    settings = _SETTINGS | dict(seed=seed, num_threads=torch.get_num_threads())
    data = lightgbm.Dataset(samples, labels, init_score=start, params=settings)
    settings["objective"] = exponential_loss
    return lightgbm.train(settings, data, count)


def boost(
    positives: np.ndarray,
    negatives: np.ndarray,
    count: int,
    rng: np.random.Generator,
    advance: Callable[[int], object],
) -> Trees:
    """Fit up to ``count`` trees to windows, each given as a row of uint8 features."""
    labels = np.repeat([1, 0], [len(positives), len(negatives)])
    sums, runs = np.zeros(len(labels)), []
    for first in range(0, count, TREES_PER_RUN):
        columns = np.sort(rng.permutation(positives.shape[1])[:FEATURES_PER_RUN])
        samples = np.concatenate(
            [each.take(columns, axis=1) for each in (positives, negatives)], dtype=np.float32
        )
        size = min(TREES_PER_RUN, count - first)
        booster = fit_run(samples, labels, sums, size, int(rng.integers(2**31)))
        sums = sums + np.asarray(booster.predict(samples, raw_score=True))
        runs.append(as_trees(booster, columns))
        advance(size)
    return Trees(*map(torch.cat, zip(*runs, strict=True)))
