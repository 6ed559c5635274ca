"""One row, dataset and seed: its config, its training and its figures."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config

from rs_plugins import api
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.engine.configs import dataset_of
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import staged
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.scoring.protocols import Protocol, score
from rs_plugins.training.options import read_config
from scripts.accuracy.parts import TRAINING_TIME, clock

RESULT = "result.json"
ELONGATED = 5
# A row gives its model and its hooks. Everything else is the same for all.
_OWN = ("model", "custom_hooks")


@dataclass(frozen=True)
class Run:
    table: Path
    row: str
    data: Path
    seed: int
    folder: Path

    def config(self) -> Config:
        table = Config.fromfile(self.table)
        row = table.rows[self.row]
        (self.folder / "row.py").write_text(f"_base_ = {row.base!r}\n")
        own, config = read_config(self.folder / "row.py"), read_config(table.common)
        backbone, normalisation = config.model.backbone, config.model.data_preprocessor
        for key in _OWN:
            config[key] = own.get(key, [])
        config.model.backbone = backbone
        config.model.data_preprocessor.update(normalisation)
        if row.base.startswith("mmrotate::"):
            # Stock heads learn rectangles, and the common pipeline gives the labelled shapes.
            to_boxes = dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox"))
            dataset_of(config, "train").pipeline.insert(-1, to_boxes)
        config.merge_from_dict(table.get("options", {}))
        config.merge_from_dict(row.get("options", {}))
        config.custom_imports.imports += ["rs_plugins.accelerate", "scripts.accuracy.parts"]
        config.custom_hooks.append(dict(type="Stopwatch"))
        config.randomness.seed = self.seed
        return config

    def finish(self, threads: int) -> None:
        """In a process of its own, since `accelerate` cannot be undone."""
        torch.set_num_threads(threads)
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.config()
        config.dump(self.folder / "config.py")
        api.train(self.folder / "config.py", self.data, self.folder, resume=True)
        scenes = read_dataset(self.data, Findings()).named("val", for_testing=True)
        model = api.load_model(self.folder / "model.pth")
        figures = measure(model, scenes)
        if Config.fromfile(self.table).rows[self.row].get("proposals"):
            figures |= measure_proposals(model, scenes)
        figures["training"] = json.loads((self.folder / TRAINING_TIME).read_text())
        with staged(self.folder) as scratch:
            (scratch / RESULT).write_text(json.dumps(figures, indent=2) + "\n")


def measure(model: api.Model, scenes: list[LabelledImage]) -> dict[str, Any]:
    start = clock()
    found = [model.detect(scene.image_path) for scene in scenes]
    seconds = (clock() - start) / len(scenes)
    truths = [scene.objects(model.classes) for scene in scenes]
    figures = {
        f"mAP{round(100 * iou)}": score(
            list(zip(found, truths, strict=True)), model.classes, Protocol(iou_threshold=iou)
        ).mean_ap
        for iou in (0.5, 0.75)
    }
    delivered = [
        (model.confident(each), elongated(truth)) for each, truth in zip(found, truths, strict=True)
    ]
    hits = count = 0
    if any(len(truth) for _, truth in delivered):
        curves = score(delivered, model.classes).curves.values()
        hits = sum(int(curve.correct.sum()) for curve in curves)
        count = sum(curve.objects for curve in curves)
    return figures | dict(prediction=seconds, elongated_found=hits, elongated=count)


def elongated(truth: Objects) -> Objects:
    lengths, widths = lengths_and_widths(truth.points)
    return truth[(lengths > ELONGATED * widths) & ~truth.difficult]


def measure_proposals(model: api.Model, scenes: list[LabelledImage]) -> dict[str, float]:
    """The RPN's proposals, suppressed as the detections are, as one class."""

    def one_class(objects: Objects) -> Objects:
        return replace(objects, labels=np.zeros_like(objects.labels))

    runner, pairs = model.runner, []
    runner.proposals = True
    runner.network.rpn_head.test_cfg.nms = runner.network.test_cfg.rcnn.nms
    for scene in scenes:
        found = model.detect(scene.image_path)
        proposals = found[found.labels == len(model.classes)]
        pairs.append((one_class(proposals), one_class(scene.objects(model.classes))))
    return {
        f"RPN AP{round(100 * iou)}": score(pairs, ["object"], Protocol(iou_threshold=iou)).mean_ap
        for iou in (0.5, 0.75)
    }
