"""Train rfl_quick.py with each classification loss on a long-tailed cut of a dataset."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

from rs_plugins import api
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.engine.configs import packaged_configs
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels import dota
from rs_plugins.formats.labels.record import LabelledImage

RPN, HEAD = "model.rpn_head.loss_cls", "model.roi_head.bbox_head.loss_cls"
LOSSES = {
    "cross entropy": {f"{RPN}.gamma": 0, f"{HEAD}.gamma": 0},
    "focal": {f"{RPN}.threshold": 1e-9, f"{HEAD}.threshold": 1e-9},
    "reduced, continuous": {},
    "reduced, as printed": {f"{HEAD}.continuous": False},
}
IMBALANCE = 50
RARE_SHARE = 0.4


def counts_in(scenes: list[LabelledImage]) -> Counter[str]:
    return Counter(name for scene in scenes for name in scene.labels.names)


def long_tailed(scenes: list[LabelledImage]) -> list[LabelledImage]:
    """Whole images, up to a quota for each class that falls evenly on a log scale."""
    names, counts = zip(*counts_in(scenes).most_common(), strict=True)
    quotas = dict(
        zip(names, np.geomspace(counts[0], counts[0] / IMBALANCE, len(names)), strict=True)
    )
    chosen: list[LabelledImage] = []
    # The rarest choose first, since their images also hold commoner classes.
    for name in reversed(names):
        for index in np.random.default_rng(0).permutation(len(scenes)):
            scene, have = scenes[index], counts_in(chosen)
            rarest = max(scene.labels.classes, key=names.index, default=None)
            if rarest == name and have[name] < quotas[name]:
                chosen.append(scene)
    return chosen


def link(scenes: list[LabelledImage], folder: Path) -> None:
    for part in ("images", "labelTxt"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for scene in scenes:
        if not (image := folder / "images" / scene.image_path.name).exists():
            dota.write_labels(folder / "labelTxt" / f"{scene.name}.txt", scene.labels)
            image.symlink_to(scene.image_path.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="finished runs in it are kept")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    splits = read_dataset(args.data, Findings())
    train = long_tailed(splits.named("train"))
    link(train, args.out / "data/train")
    link(splits.named("val"), args.out / "data/val")
    counts = counts_in(train).most_common()
    rare = [name for name, _ in counts[-max(1, round(RARE_SHARE * len(counts))) :]]

    # No class-balanced sampling: that would undo the tail.
    shared = {
        "train_cfg.max_iters": args.steps,
        "randomness.seed": args.seed,
        "train_dataloader.dataset.balance": 0,
    }
    rows = ["| loss | mAP | rare-class AP | RPN recall | its mean by class |", "|---" * 5 + "|"]
    for number, (loss, options) in enumerate(LOSSES.items()):
        folder = args.out / f"loss{number}-steps{args.steps}-seed{args.seed}"
        if not (folder / "metrics.json").exists():
            config = packaged_configs() / "rfl/rfl_quick.py"
            api.train(config, args.out / "data", folder, resume=True, options=shared | options)
        metrics = json.loads((folder / "metrics.json").read_text())
        rare_ap = np.mean([metrics["AP"][name] for name in rare if name in metrics["AP"]])
        figures = metrics["mAP"], rare_ap, metrics["rpn_recall"], metrics["rpn_mean_recall"]
        rows.append(f"| {loss} | {' | '.join(f'{figure:.3f}' for figure in figures)} |")
    print(
        f"{len(train)} training images: {dict(counts)}. Rare: {', '.join(rare)}.\n", *rows, sep="\n"
    )


if __name__ == "__main__":
    main()
