"""Train rfl_quick.py with each classification loss, over several seeds, on unbalanced data."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

from rs_plugins import api
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import scenes_of
from rs_plugins.files.findings import Findings

RPN, HEAD = "model.rpn_head.loss_cls", "model.roi_head.bbox_head.loss_cls"
VIEWS = [dict(type="LoadScene"), dict(type="RandomView", size=160, upright=True, object_prob=0.8)]
PACK, UNDERSAMPLE = dict(type="PackDetInputs"), dict(type="RandomUndersample", max_share=0.1)
PIPELINE = "train_dataloader.dataset.pipeline"
# No class-balanced sampling: that would hide what the losses do.
SHARED = {
    PIPELINE: [*VIEWS, PACK],
    "train_dataloader.batch_size": 4,
    "train_dataloader.dataset.balance": 0,
    "optim_wrapper.optimizer": dict(type="MuonAdamW", lr=2e-3),
}
LOSSES = {
    "cross entropy": {f"{RPN}.gamma": 0, f"{HEAD}.gamma": 0},
    "focal": {f"{RPN}.threshold": 1e-9, f"{HEAD}.threshold": 1e-9},
    "reduced, continuous": {},
    "reduced, with undersampling": {PIPELINE: [*VIEWS, UNDERSAMPLE, PACK]},
    "reduced, as printed": {f"{HEAD}.continuous": False},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="finished runs in it are kept")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()

    scenes = scenes_of(read_dataset(args.data, Findings()), "train")
    (commonest, _), *_ = Counter(n for each in scenes for n in each.labels.names).most_common()
    rows = [f"| loss | mAP | AP of all but {commonest} | RPN recall |", "|---" * 4 + "|"]
    for number, (loss, options) in enumerate(LOSSES.items()):
        figures = []
        for seed in args.seeds:
            folder = args.out / f"loss{number}-steps{args.steps}-seed{seed}"
            if not (folder / "metrics.json").exists():
                chosen = SHARED | options | {"randomness.seed": seed}
                api.train(
                    "rfl_quick.py", args.data, folder, steps=args.steps, resume=True, options=chosen
                )
            metrics = json.loads((folder / "metrics.json").read_text())
            rare = np.mean([ap for name, ap in metrics["AP"].items() if name != commonest])
            figures.append((metrics["mAP"], rare, metrics["rpn_recall"]))
        cells = (
            f"{each.mean():.3f} ± {each.std(ddof=len(each) > 1):.3f}"
            for each in np.transpose(figures)
        )
        rows.append(f"| {loss} | {' | '.join(cells)} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
