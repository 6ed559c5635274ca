"""Training a config, and scoring a checkpoint."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.registry import DATASETS, METRICS, DefaultScope

from rs_plugins.api import boosted_training, configs, fitting
from rs_plugins.api.configs import PathLike
from rs_plugins.api.fine_tuning import StartingPoint
from rs_plugins.api.model import Model, with_config
from rs_plugins.api.model_file import ModelFile
from rs_plugins.api.processes import join_group
from rs_plugins.engine.dataset import configured_classes, reading_labels_once, splits_at
from rs_plugins.engine.loop import for_scenes, validate
from rs_plugins.engine.runner import LAST_CHECKPOINT, FiniteLossHook, SafeRunner
from rs_plugins.errors import InputError
from rs_plugins.formats.labels import Scene, classes_of, spelt_as
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.outputs import refuse_to_replace, staged
from rs_plugins.scenes.preprocessing import Preprocessing
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.plots import plot_training
from rs_plugins.scoring.report import Report

MODEL, METRICS_FILE, PLOT = "model.pth", "metrics.json", "training.png"


@reading_labels_once()
def train(
    config: PathLike,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    *,
    start_from: PathLike | None = None,
    bands: Sequence[int] | None = None,
    trainval: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    amp: bool = False,
    options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Report | CountReport | None:
    """Train, and leave ``model.pth``, ``metrics.json`` and ``training.png`` in the work folder.

    Args:
        config: A config file.
        data: A dataset in any format that we read. Its labels give the classes.
        work_dir: By default the config's, or ``work_dirs/<config name>``.
        start_from: A trained model of this config, to fine-tune. Its classes may differ.
        bands: Those to read as red, green and blue, or one as grey, counted from 1.
        trainval: Also learn from ``val``. Its score and thresholds then flatter the model.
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
    if not overwrite:
        _protect_earlier_run(folder, "boosting" in cfg, resume)
    if trainval:
        configs.dataset_of(cfg, "train").split = "trainval"
    classes, scenes, resolution = _fit_to_data(cfg, data, bands)
    cfg.work_dir, cfg.resume, cfg.launcher = str(folder), resume, launcher

    if "boosting" in cfg:
        if start_from is not None or launcher != "none":
            raise InputError(
                "ORSIm trains from nothing, in one process. Leave out --from and any launcher."
            )
        # Built first, so that a bad image stops the run at once.
        dataset, metric = _validation(cfg, classes)
        network = boosted_training.fit(cfg, classes, scenes, folder, resume)
        validate(for_scenes(network, Preprocessing(**cfg.val_cfg.preprocessing)), dataset, metric)
        outcome: _Outcome | None = _Outcome(network.state_dict(), metric.report, np.empty(0), 0)
    else:
        outcome = _descend(cfg, classes, start_from, amp)
    if outcome:
        _save_results(outcome, cfg, classes, resolution)
    return outcome.report if outcome else None


def _protect_earlier_run(folder: Path, boosted: bool, resume: bool) -> None:
    marker = folder / (boosted_training.CHECKPOINT if boosted else LAST_CHECKPOINT)
    if not (resume and marker.exists()):
        refuse_to_replace(
            [folder / MODEL, marker, folder / METRICS_FILE, folder / PLOT],
            ("Pass --resume to go on, " if marker.exists() else "There is nothing to resume. Pass ")
            + "--overwrite to start again, or another --work-dir.",
        )


class _Outcome(NamedTuple):
    weights: dict[str, Any]
    report: Report | CountReport
    losses: np.ndarray
    steps: int


def _scenes(
    cfg: Config, split: str, data: PathLike | None, bands: Sequence[int] | None
) -> list[Scene]:
    configs.use_data(cfg, split, data)
    dataset = configs.dataset_of(cfg, split)
    dataset.bands = bands or dataset.get("bands")
    if "boosting" in cfg and cfg.get("classes"):
        dataset.only = configured_classes(cfg.classes, None)
    scenes = splits_at(dataset.data_root).named(dataset.get("split"), for_testing=split == "val")
    if not dataset.get("only"):
        return scenes
    known = classes_of(scenes)
    for name in dataset.only if split == "train" else ():
        if spelt_as(known, name) not in known:
            raise InputError(f"The labels have no class {name!r}. Theirs are {', '.join(known)}.")
    return [scene.only(dataset.only) for scene in scenes]


def _fit_to_data(
    cfg: Config, data: PathLike | None, bands: Sequence[int] | None
) -> tuple[list[str], list[Scene], float | None]:
    """Complete the config. Returns the classes, the training scenes and their median resolution."""
    bands = bands or configs.dataset_of(cfg, "train").get("bands")
    scenes = {split: _scenes(cfg, split, data, bands) for split in ("train", "val")}
    if not classes_of(scenes["train"]):
        raise InputError(
            f"The labels in {configs.dataset_of(cfg, 'train').data_root} hold no objects to learn."
        )
    classes = configs.classes_in(cfg, "train") or classes_of(scenes["train"] + scenes["val"])
    for split in scenes:
        configs.dataset_of(cfg, split).classes = classes
    configs.size_heads(cfg, len(classes))
    configs.spare_undersampled(cfg)
    configs.use_scene_validation(cfg)
    resolution = fitting.note_images(cfg, scenes["train"])
    objects = Objects.joined([scene.objects(classes) for scene in scenes["train"]])
    if objects.are_points and "density_head" not in cfg.model:
        raise InputError("These labels are points, which teach no boxes. Use a config that counts.")
    fitting.fit_scale(cfg, objects)
    fitting.check_validation(cfg, scenes["val"])
    return classes, scenes["train"], resolution


def _descend(
    cfg: Config, classes: list[str], start_from: PathLike | None, amp: bool
) -> _Outcome | None:
    starting_point = None
    if start_from is not None:
        # Its weights replace ImageNet's, which then need no download.
        cfg.model.backbone.init_cfg = cfg.load_from = None
        starting_point = StartingPoint(Path(start_from), cfg, classes)
    if amp:
        configs.use_mixed_precision(cfg)
    cfg.test_cfg = cfg.test_dataloader = cfg.test_evaluator = None

    join_group(cfg.launcher, cfg)
    runner = SafeRunner.from_cfg(cfg)
    runner.starting_weights = starting_point
    runner.register_hook(FiniteLossHook())
    runner.train()
    if runner.val_loop.last_step != runner.iter:
        runner.val_loop.run()
    if not is_main_process():
        return None
    # A hook that keeps averaged weights swaps them in here; those are the ones that were scored.
    saved = dict(state_dict=runner.bare_model.state_dict())
    runner.call_hook("before_save_checkpoint", checkpoint=saved)
    history = runner.message_hub.log_scalars.get("train/loss")
    losses = np.empty(0) if history is None else history.data[0]
    return _Outcome(saved["state_dict"], runner.val_loop.metric.report, losses, runner.iter)


def _save_results(
    outcome: _Outcome, cfg: Config, classes: list[str], resolution: float | None
) -> None:
    report = outcome.report
    points = report.operating_points if isinstance(report, Report) else {}
    model = ModelFile(
        model=cfg.model,
        scope=cfg.get("default_scope", "mmrotate"),
        state_dict=outcome.weights,
        classes=classes,
        preprocessing=Preprocessing(**cfg.val_cfg.preprocessing),
        ground_resolution=resolution,
        score_thresholds={name: point.threshold for name, point in points.items()},
    )
    with staged(Path(cfg.work_dir)) as scratch:
        model.write(scratch / MODEL)
        (scratch / METRICS_FILE).write_text(
            json.dumps(report.as_dict(thresholds=True), indent=2) + "\n"
        )
        plot_training(scratch / PLOT, outcome.losses, outcome.steps, report)


def _validation(cfg: Config, classes: list[str]) -> tuple[Any, Any]:
    """The dataset and the metric."""
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope", "mmrotate")):
        dataset = DATASETS.build(dict(configs.dataset_of(cfg, "val"), classes=classes, pipeline=[]))
        return dataset, METRICS.build(cfg.val_evaluator)


@reading_labels_once()
def test(
    config: PathLike,
    checkpoint: PathLike,
    data: PathLike | None = None,
    *,
    bands: Sequence[int] | None = None,
    options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Report | CountReport | None:
    """Score a ``model.pth`` or a training checkpoint on ``val``; see :func:`train`."""
    cfg = configs.read_config(config, options)
    file = with_config(cfg, Path(checkpoint))
    if "boosting" in cfg:
        cfg.classes = file.classes
    labelled = classes_of(_scenes(cfg, "val", data, bands))
    configs.use_scene_validation(cfg)
    join_group(launcher, cfg)
    # Objects of a class that the model does not know count as missed.
    classes = file.classes + [
        name for name in labelled if spelt_as(file.classes, name) not in file.classes
    ]
    dataset, metric = _validation(cfg, classes)
    validate(Model(file, Path(checkpoint)).scene_model, dataset, metric)
    return metric.report
