"""Training a config, and scoring a checkpoint."""

import json
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.dist import init_dist, is_main_process
from mmengine.registry import DATASETS, METRICS, DefaultScope

from rs_plugins.api import configs
from rs_plugins.api.configs import PathLike
from rs_plugins.api.model import build_network
from rs_plugins.api.model_file import ModelFile
from rs_plugins.api.plots import plot_training
from rs_plugins.engine.checkpoints import read_checkpoint
from rs_plugins.engine.detector import Detector, Preprocessing
from rs_plugins.engine.loop import validate
from rs_plugins.engine.runner import LAST_CHECKPOINT, FiniteLossHook, SafeRunner
from rs_plugins.errors import InputError
from rs_plugins.formats.layout import Scene, classes_of, read_split
from rs_plugins.formats.outputs import refuse_to_replace, staged
from rs_plugins.scoring.dota import Report

MODEL, METRICS_FILE, PLOT = "model.pth", "metrics.json", "training.png"


def train(
    config: PathLike,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    amp: bool = False,
    options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Report | None:
    """Train, and leave ``model.pth``, ``metrics.json`` and ``training.png`` in the work folder.

    Args:
        config: A config file.
        data: A folder that holds ``train/`` and ``val/``. Its labels give the classes.
        work_dir: By default the config's, or ``work_dirs/<config name>``.
        resume: Go on from the work folder's last checkpoint.
        overwrite: Start afresh in a folder that holds an earlier run.
        amp: Use mixed precision.
        options: Config entries to replace, by dotted name.
        launcher: MMEngine's name for how the processes were started.

    Returns:
        The last validation; None in all but the first process of a distributed run.
    """
    cfg = configs.read_config(config, options)
    folder = Path(work_dir or cfg.get("work_dir") or Path("work_dirs", Path(config).stem))
    resume = resume or cfg.get("resume", False)
    if not overwrite and not (resume and (folder / LAST_CHECKPOINT).exists()):
        earlier = (folder / name for name in (MODEL, LAST_CHECKPOINT, METRICS_FILE, PLOT))
        refuse_to_replace(
            earlier, "Pass --resume to go on, --overwrite to start again, or another --work-dir."
        )

    scenes = {split: read_split(configs.use_data(cfg, split, data)) for split in ("train", "val")}
    if not classes_of(scenes["train"]):
        raise InputError(
            f"The labels in {configs.dataset_of(cfg, 'train').data_root} hold no objects to learn."
        )
    classes = _configured_classes(cfg, "train") or classes_of(scenes["train"] + scenes["val"])
    for split in scenes:
        configs.dataset_of(cfg, split).classes = classes
    configs.size_heads(cfg, len(classes))
    configs.use_scene_validation(cfg)
    if amp:
        configs.use_mixed_precision(cfg)
    cfg.work_dir, cfg.resume, cfg.launcher = str(folder), resume, launcher
    cfg.test_cfg = cfg.test_dataloader = cfg.test_evaluator = None

    runner = SafeRunner.from_cfg(cfg)
    runner.register_hook(FiniteLossHook())
    runner.train()
    if runner.val_loop.last_step != runner.iter:
        runner.val_loop.run()
    if not is_main_process():
        return None
    _save_results(runner, cfg, classes, scenes["train"])
    return runner.val_loop.metric.report


def _configured_classes(cfg: Config, split: str) -> list[str]:
    dataset = configs.dataset_of(cfg, split)
    names = dataset.get("classes") or (dataset.get("metainfo") or {}).get("classes") or []
    return [names] if isinstance(names, str) else list(names)


def _save_results(runner: SafeRunner, cfg: Config, classes: list[str], scenes: list[Scene]) -> None:
    report: Report = runner.val_loop.metric.report
    resolutions = [
        scene.labels.ground_resolution for scene in scenes if scene.labels.ground_resolution
    ]
    thresholds = {name: curve.best_threshold() for name, curve in report.curves.items()}
    # A hook that keeps averaged weights swaps them in here; those are the ones that were scored.
    weights = dict(state_dict=runner.bare_model.state_dict())
    runner.call_hook("before_save_checkpoint", checkpoint=weights)
    model = ModelFile(
        model=cfg.model,
        scope=cfg.get("default_scope", "mmrotate"),
        state_dict=weights["state_dict"],
        classes=classes,
        preprocessing=runner.val_loop.preprocessing,
        ground_resolution=statistics.median(resolutions) if resolutions else None,
        score_thresholds={name: value for name, value in thresholds.items() if value is not None},
    )
    history = runner.message_hub.log_scalars.get("train/loss")
    with staged(Path(runner.work_dir)) as scratch:
        model.write(scratch / MODEL)
        (scratch / METRICS_FILE).write_text(json.dumps(report.as_dict(), indent=2) + "\n")
        plot_training(
            scratch / PLOT, np.empty(0) if history is None else history.data[0], runner.iter, report
        )


def test(
    config: PathLike,
    checkpoint: PathLike,
    data: PathLike | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Report | None:
    """Score a ``model.pth`` or a training checkpoint on ``val``; see :func:`train`."""
    cfg = configs.read_config(config, options)
    content = read_checkpoint(Path(checkpoint))
    configured = _configured_classes(cfg, "val")
    classes = list(
        content.get("classes")
        or content.get("meta", {}).get("dataset_meta", {}).get("classes")
        or configured
    )
    if not classes:
        raise InputError(
            f"{checkpoint} does not name its classes. Give them as val_dataloader.dataset.classes."
        )
    labelled = classes_of(read_split(configs.use_data(cfg, "val", data)))
    configs.size_heads(cfg, len(classes))
    configs.use_scene_validation(cfg)
    if launcher != "none":
        init_dist(launcher, **cfg.get("env_cfg", {}).get("dist_cfg", {}))

    scope = cfg.get("default_scope", "mmrotate")
    network = build_network(cfg.model, scope, content.get("state_dict", content), Path(checkpoint))
    # Objects of a class that the model does not know count as missed.
    all_classes = classes + [name for name in labelled if name not in classes]
    with DefaultScope.overwrite_default_scope(scope):
        dataset = DATASETS.build(
            dict(configs.dataset_of(cfg, "val"), classes=all_classes, pipeline=[])
        )
        metric = METRICS.build(cfg.val_evaluator)
    validate(
        Detector(network, Preprocessing(**cfg.val_cfg.get("preprocessing", {}))), dataset, metric
    )
    return metric.report
