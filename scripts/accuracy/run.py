"""One row, dataset and seed: its config, its training and its figures."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config

from rs_plugins import api
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import scenes_of
from rs_plugins.engine.configs import dataset_of
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import staged
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.scoring.protocols import Protocol, score
from rs_plugins.training.settings import read_config
from scripts.accuracy.parts import TRAINING_TIME, clock

RESULT = "result.json"
ELONGATED = 5


@dataclass(frozen=True)
class Run:
    table: Path
    row: str
    data: Path
    seed: int
    seconds: float | None
    folder: Path

    def config(self) -> Config:
        table = Config.fromfile(self.table)
        row = table.rows[self.row]
        (self.folder / "row.py").write_text(f"_base_ = {row.base!r}\n")
        config = read_config(self.folder / "row.py")
        if row.base.startswith("mmrotate::"):
            config = with_common_recipe(config, read_config(table.common))
        config.merge_from_dict(table.get("options", {}))
        config.merge_from_dict(row.get("options", {}))
        config.custom_imports.imports += ["rs_plugins.accelerate"]
        stopwatch = dict(type="Stopwatch", budget=self.seconds)
        config.custom_hooks = [*config.get("custom_hooks", []), stopwatch]
        if self.seconds:
            # The number of steps is unknown, so `PlainViewsHook` never starts in any row.
            config.train_cfg.update(max_iters=10**7, val_interval=10**7)
            config.param_scheduler = None
        # Every row, a peer's too, trains on the whole of the official split.
        config.randomness.seed, config.keep_related = self.seed, True
        return config

    def finish(self, threads: int) -> None:
        """Train and score. Call it in a process of its own, since `accelerate` cannot be undone."""
        torch.set_num_threads(threads)
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.config()
        config.dump(self.folder / "config.py")
        api.train(self.folder / "config.py", self.data, self.folder, resume=True)
        scenes = scenes_of(read_dataset(self.data, Findings()), "val")
        model = api.load_model(self.folder / "model.pth")
        figures = measure(model, scenes)
        timing = json.loads((self.folder / TRAINING_TIME).read_text())
        figures["training"], figures["steps"] = timing
        with staged(self.folder) as scratch:
            (scratch / RESULT).write_text(json.dumps(figures, indent=2) + "\n")


def with_common_recipe(stock: Config, common: Config) -> Config:
    """A stock model's neck and heads, with the common backbone, data, optimiser and schedule."""
    stock.model.backbone = common.model.backbone
    stock.model.data_preprocessor.update(common.model.data_preprocessor)
    common.model = stock.model
    # Stock heads learn rectangles, and the common pipeline gives the labelled shapes.
    to_boxes = dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox"))
    dataset_of(common, "train").pipeline.insert(-1, to_boxes)
    return common


def measure(model: api.Model, scenes: list[LabelledImage]) -> dict[str, Any]:
    start = clock()
    found = [model.detect(scene.image_path) for scene in scenes]
    seconds = (clock() - start) / len(scenes)
    truths = [scene.objects(model.classes) for scene in scenes]
    pairs = list(zip(found, truths, strict=True))
    loose, tight = (score(pairs, model.classes, Protocol(iou_threshold=at)) for at in (0.5, 0.75))
    figures = dict(mAP50=loose.mean_ap, mAP75=tight.mean_ap, AP=loose.as_dict()["AP"])
    # Bootstrap the validation images, to estimate the standard error of the mAP.
    draws = np.random.default_rng(0).integers(len(pairs), size=(40, len(pairs)))
    scores = [score([pairs[row] for row in rows], model.classes).mean_ap for rows in draws]
    figures["noise"] = float(np.std(scores))
    confident = [
        (model.confident(each), elongated(truth)) for each, truth in zip(found, truths, strict=True)
    ]
    hits = count = 0
    if any(len(truth) for _, truth in confident):
        curves = score(confident, model.classes).curves.values()
        hits = sum(int(curve.correct.sum()) for curve in curves)
        count = sum(curve.objects for curve in curves)
    return figures | dict(prediction=seconds, elongated_found=hits, elongated=count)


def elongated(truth: Objects) -> Objects:
    lengths, widths = lengths_and_widths(truth.points)
    return truth[(lengths > ELONGATED * widths) & ~truth.difficult]
