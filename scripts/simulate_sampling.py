"""How often `estimate`'s interval holds the truth, where every image's true count is known.

python -m scripts.simulate_sampling MODEL DATASET [--plots N] [--draws N]

Each image is one plot. The rows after the model's own shuffle its counts, which makes it useless.
"""

import argparse
from pathlib import Path

import numpy as np

from rs_plugins import api
from rs_plugins.datasets.reading import read_scenes
from rs_plugins.scoring import estimation


def simulated(
    counted: np.ndarray, true: np.ndarray, size: int, seed: int
) -> list[estimation.Estimate]:
    """Each class's estimate from one sample of plots of equal area."""
    areas = np.ones(len(true))
    chances = estimation.chances(counted, areas)
    priorities = np.append(estimation.priorities(chances, seed), np.inf)
    order = np.argsort(priorities)
    drawn = (each[order[:size]] for each in (true, counted, areas, chances))
    true, counts, own_areas, own_chances = drawn
    following, empty = priorities[order[1 : size + 1]], estimation.empty_chance(areas)
    sample = estimation.Sample(true, counts, own_areas, own_chances, following, empty)
    return [sample.estimate(*each, len(areas)) for each in enumerate(counted.sum(axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--plots", type=int, default=15)
    parser.add_argument("--draws", type=int, default=400)
    args = parser.parse_args()
    model, scenes = api.load_model(args.model), read_scenes(args.dataset)
    counted = np.array(list(api.count(model, [each.image_path for each in scenes]).values()))
    true = np.array([it.objects(model.classes).counts(len(model.classes)) for it in scenes], float)
    totals = true.sum(axis=0)
    by_hand = len(true) * true.std(axis=0, ddof=1) * np.sqrt(1 / args.plots - 1 / len(true))
    print("| class | model | its error | held | estimate's error | by hand |\n" + "|---" * 6 + "|")
    for name, counts in dict(
        own=counted, shuffled=np.random.default_rng(0).permutation(counted)
    ).items():
        draws = np.array([simulated(counts, true, args.plots, seed) for seed in range(args.draws)])
        estimate, low, high = draws.transpose(2, 0, 1)
        held = ((low <= totals) & (totals <= high)).mean(axis=0)
        errors = np.sqrt(np.square(estimate - totals).mean(axis=0))
        for it in np.flatnonzero(totals).tolist():
            off, error, hand = (
                np.array([counts[:, it].sum() - totals[it], errors[it], by_hand[it]]) / totals[it]
            )
            figures = f"{off:+.0%} | {held[it]:.1%} | {error:.0%} | {hand:.0%}"
            print(f"| {model.classes[it]} | {name} | {figures} |")


if __name__ == "__main__":
    main()
