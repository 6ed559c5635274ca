"""Train APE with and without LIIoU, on generated piers that are longer than the network can see."""

import argparse
import itertools
import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import shapely
from mmengine.config import Config

from rs_plugins import api
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import scenes_of
from rs_plugins.datasets.synthetic import generate_scene, write_scene
from rs_plugins.files.findings import Findings
from rs_plugins.geometry.shapes import box_corners, lengths_and_widths
from rs_plugins.scoring.protocols import score
from rs_plugins.training.settings import read_config

SIZE, WIDTHS = 448, (5, 14)
# A cell of the backbone's last level sees 211 pixels.
LENGTHS = (30, 100, 200, 420)


def write_piers(split: Path, count: int, rng: np.random.Generator) -> None:
    for number in range(count):
        image, piers = generate_scene(rng, SIZE)[0], []
        for length in np.sort(
            np.geomspace(LENGTHS[0], LENGTHS[-1], 200)[rng.integers(200, size=7)]
        )[::-1]:
            for _ in range(100):
                centre, angle = rng.uniform(0, SIZE, 2), rng.uniform(0, math.pi)
                corners = box_corners(*centre, length, rng.uniform(*WIDTHS), angle).reshape(4, 2)
                is_clear = not shapely.dwithin(
                    shapely.Polygon(corners), shapely.polygons(np.reshape(piers, (-1, 4, 2))), 6
                ).any()
                if is_clear and corners.min() > 0 and corners.max() < SIZE:
                    outline = np.rint((corners - 0.5) * 16).astype(np.int32)
                    colour = (rng.uniform(0.7, 1.3) * np.array([170, 120, 90])).tolist()
                    cv2.fillPoly(image, [outline], colour, cv2.LINE_AA, 4)
                    piers.append(corners)
                    break
        write_scene(
            split, f"{split.name}{number}", image, np.reshape(piers, (-1, 8)), ["pier"] * len(piers)
        )


def config_for(papers_heads: bool, liiou: bool) -> Config:
    config = read_config("ape_demo.py")
    loader, model = config.train_dataloader, config.model
    load, view, _, pack = loader.dataset.pipeline
    loader.dataset.pipeline, loader.batch_size = [load, {**view, "size": SIZE}, pack], 1
    model.train_cfg.rpn_proposal.update(nms_pre=400, max_per_img=150)
    if papers_heads:
        stages = read_config("ape_r50_pafpn_18e_dota.py").model.train_cfg.rcnn
        stages[0].assigner.type = "LIIoUAssigner" if liiou else "SparseMaxIoUAssigner"
        model.train_cfg.rcnn = [
            {**each, "sampler": {**each.sampler, "num": 128}} for each in stages
        ]
        model.rpn_head.type, model.roi_head.type = "APERPNHead", "APECascadeRoIHead"
        for ours in ("refine_angle", "jittered", "labels_a_view", "objectness_share"):
            del model.roi_head[ours]
        del model.test_cfg.rcnn["vote_iou"]
    else:
        model.roi_head.length_independent = liiou
    return config


def figures(model: api.Model, data: Path) -> list[float]:
    """The AP, and the recall at the model's threshold in each band of lengths."""
    scenes = scenes_of(read_dataset(data, Findings()), "val")
    pairs = [(model.detect(each.image_path), each.objects(model.classes)) for each in scenes]
    (whole,) = score(pairs, model.classes).curves.values()
    # The AP on 11 points stops at 0.909 unless every object is found.
    row = [replace(whole, eleven_points=False).average_precision]
    for low, high in itertools.pairwise(LENGTHS):
        band = []
        for found, truth in pairs:
            lengths = lengths_and_widths(truth.points)[0]
            band.append((model.confident(found), truth[(lengths >= low) & (lengths < high)]))
        (curve,) = score(band, model.classes).curves.values()
        row.append(curve.correct.sum() / curve.objects)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="finished runs in it are kept")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()

    data, rng = args.out / "piers", np.random.default_rng(0)
    if not data.exists():
        write_piers(data / "train", 120, rng)
        write_piers(data / "val", 60, rng)
    bands = [f"found, {low} to {high} px" for low, high in itertools.pairwise(LENGTHS)]
    rows = [f"| heads | stage 1 matches by | AP | {' | '.join(bands)} |", "|---" * 6 + "|"]
    for papers_heads, liiou in itertools.product((True, False), (False, True)):
        heads, measure = "paper" if papers_heads else "ours", "LIIoU" if liiou else "IoU"
        runs = []
        for seed in args.seeds:
            folder = args.out / f"{heads}-{measure}-steps{args.steps}-seed{seed}"
            if not (folder / "model.pth").exists():
                folder.mkdir(exist_ok=True)
                config = config_for(papers_heads, liiou)
                config.randomness.seed = seed
                config.dump(folder / "config.py")
                api.train(folder / "config.py", data, folder, steps=args.steps, resume=True)
            runs.append(figures(api.load_model(folder / "model.pth"), data))
        cells = (
            f"{each.mean():.2f} ± {each.std(ddof=len(each) > 1):.2f}" for each in np.transpose(runs)
        )
        rows.append(f"| {heads} | {measure} | {' | '.join(cells)} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
