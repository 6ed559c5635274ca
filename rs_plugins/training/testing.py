"""Preparing a config and a checkpoint for `rs-plugins test`."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import METRICS

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.engine import trust
from rs_plugins.engine.checkpoints import read_checkpoint
from rs_plugins.engine.configs import is_boosted
from rs_plugins.engine.distributed import dist_settings, join_group, torch_device
from rs_plugins.engine.model_file import stored_card, with_config
from rs_plugins.engine.torch_runner import torch_model
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import staged
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.scorers import Scorer
from rs_plugins.inference.sources import SceneSource
from rs_plugins.models.common.boxes import as_boxes
from rs_plugins.training.config import evaluator_of
from rs_plugins.training.data import test_phase, testing_data
from rs_plugins.training.settings import read_config


def set_up_test(
    config_path: Path,
    overrides: Mapping[str, Any],
    checkpoint: Path,
    data: Path | None,
    labels: Path | None,
    split: str | None,
    options: Options,
) -> tuple[Model, Dataset, Sequence[LabelledImage], Scorer, ProcessGroup]:
    """A ``model.pth`` keeps its own network. The config then gives only the data and the metric."""
    device, findings, content = (
        torch_device(options.device),
        Findings(),
        read_checkpoint(checkpoint),
    )
    stored = stored_card(content, checkpoint) if "format_version" in content else None
    config = read_config(config_path, overrides, network=stored.model if stored else None)
    if stored:
        trust.import_if_trusted(stored, checkpoint)
    card, weights = with_config(content, checkpoint, config)
    dataset, scenes = testing_data(config, data, labels, split, findings)
    findings.log()
    if is_boosted(config) and not card.train_images:
        # Such a card is too old to say so itself, and ORSIm learns one class of a dataset's many.
        card = replace(card, only_own_classes=True)
    group = join_group(options.launcher, dist_settings(config, device))
    metric = METRICS.build(evaluator_of(config, test_phase(config, data)))
    model = torch_model(card, weights, device, checkpoint, metric.needs_proposals)
    dataset = metric.with_whole_scenes(dataset)
    return replace(model, options=options), dataset, scenes, metric.scorer, group


def dump_results(
    path: Path, sources: Mapping[str, SceneSource], found: Mapping[str, Objects]
) -> None:
    """Pickle the detections as MMDetection's ``DumpDetResults`` does, for its analysis tools."""
    samples = [
        dict(
            img_id=name,
            img_path=str(sources[name].path),
            ori_shape=sources[name].size[::-1],
            pred_instances=dict(
                bboxes=as_boxes(torch.from_numpy(each.quads).float()),
                labels=torch.from_numpy(each.labels),
                scores=torch.from_numpy(each.scores).float(),
            ),
        )
        for name, each in found.items()
    ]
    with staged(path.parent) as scratch:
        (scratch / path.name).write_bytes(pickle.dumps(samples))
