"""A whole training run: planning, training, calibration and writing the results."""

import json
import shlex
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.registry import METRICS, build_from_cfg

from rs_plugins.datasets.dataset import evenly
from rs_plugins.datasets.splitting import remember_split
from rs_plugins.engine import configs, trust
from rs_plugins.engine.distributed import dist_settings, join_group, torch_device
from rs_plugins.engine.hooks import FiniteLossHook, ProgressHook
from rs_plugins.engine.model_file import write_model
from rs_plugins.engine.torch_runner import torch_model
from rs_plugins.engine.trainer import LAST_CHECKPOINT, RunContext, Trainer
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import locked, refuse_inputs, refuse_to_replace, staged
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.card import ACCELERATE, ModelCard
from rs_plugins.inference.evaluation import Evaluation, labelled_sources, with_profile
from rs_plugins.inference.scorers import scorer_as_data
from rs_plugins.inference.sweep import sweep_all
from rs_plugins.inference.tasks import task_of
from rs_plugins.progress import say
from rs_plugins.reports.plots import plot_training
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.training import boosting, resuming
from rs_plugins.training.config import engine_config
from rs_plugins.training.data import training_data
from rs_plugins.training.fine_tuning import PretrainedModel
from rs_plugins.training.plan import TrainingPlan, make_plan
from rs_plugins.training.settings import read_config

MODEL, METRICS_FILE, PLOT, SPLITS = "model.pth", "metrics.json", "training.png", "splits.json"
_MAX_CALIBRATION_SCENES = 400


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The arguments of ``api.train``."""

    config: Path
    data: Path | None
    labels: Path | None
    work_dir: Path | None
    start_from: Path | None
    refit: bool
    bands: Choice | None
    steps: int | None
    trainval: bool
    resume: bool
    overwrite: bool
    amp: bool
    device: str | None
    verbose: bool
    overrides: Mapping[str, Any] | None
    launcher: str


class _TrainingResult(NamedTuple):
    weights: dict[str, Any]
    validation: Evaluation | None
    """The evaluation of those weights on ``val``, if training has already made one."""
    losses: np.ndarray
    steps: int


def run_training(options: TrainOptions) -> Report | CountReport | None:
    """Train, and return the final report on ``val``. Processes other than rank 0 return None."""
    device = torch_device(options.device)
    user_config = read_config(options.config, options.overrides, on_gpu=device.type == "cuda")
    default_folder = user_config.get("work_dir") or Path("work_dirs", options.config.stem)
    folder, is_boosted = Path(options.work_dir or default_folder), configs.is_boosted(user_config)
    resume = options.resume or user_config.get("resume", False)
    if is_boosted and (options.start_from or options.steps or options.launcher != "none"):
        raise InputError(
            "ORSIm trains from nothing, in rounds and in one process. Leave out --from, --steps "
            "and any launcher."
        )
    group = join_group(options.launcher, dist_settings(user_config, device))
    with locked(folder) if group.rank == 0 else nullcontext():
        resume = _may_resume(folder, is_boosted, resume, options.overwrite)
        return _train_in(folder, user_config, replace(options, resume=resume), device, group)


def _train_in(
    folder: Path,
    user_config: Config,
    options: TrainOptions,
    device: torch.device,
    group: ProcessGroup,
) -> Report | CountReport | None:
    is_boosted, resume = "boosting" in user_config, options.resume
    findings = Findings()
    dataset = training_data(user_config, options.data, options.labels, options.trainval, findings)

    refuse_inputs([folder / MODEL], filter(None, [options.start_from]))
    saved = resuming.saved_plan(folder) if resume else None
    pretrained = PretrainedModel(options.start_from) if options.start_from else None
    user_config = pretrained.compatible_config(user_config) if pretrained else user_config
    earlier = pretrained.card if pretrained and not options.refit else None
    plan = make_plan(
        user_config,
        dataset,
        from_labels=options.data is not None,
        bands=options.bands,
        earlier=resuming.saved_card(saved, folder) if saved else earlier,
        steps=options.steps,
        device="cpu" if is_boosted else str(device),
        amp=options.amp,
    )
    config = engine_config(plan, folder, options.launcher)
    changes = resuming.applied_changes(saved, plan, config, folder) if saved else []
    # A barrier: every process must have read the saved plan before rank 0 replaces it.
    group.all_gather(None)
    if group.rank == 0:
        say(
            *dataset.summary(findings.omissions),
            *findings.other_notes,
            *dataset.caveats,
            *plan.lines(),
        )
        say(*(f"Going on with a change: {each}." for each in changes[:6]))
        if not resume:
            # Otherwise a later --resume could load a checkpoint of the run being overwritten.
            for marker in (LAST_CHECKPOINT, boosting.CHECKPOINT):
                (folder / marker).unlink(missing_ok=True)
        _save_plan(plan, config, folder)
    if ACCELERATE in plan.card.imports:
        import rs_plugins.accelerate  # noqa: F401

    if is_boosted:
        weights = boosting.boost(plan, config, folder, resume).state_dict()
        result = _TrainingResult(weights, None, np.empty(0), 0)
    else:
        load = pretrained.weight_loader(plan.card) if pretrained else None
        context = RunContext(plan.card, plan.dataset, device, resume, options.verbose, load)
        result = _train_network(config, context)
    card, report = _calibrate(plan, config, result, group)
    if group.rank > 0:
        return None
    _save_results(card, report, result, folder)
    return report


@contextmanager
def _explaining_bad_settings() -> Iterator[None]:
    """Turn the ``TypeError`` of an unknown argument in the config into a message for the user."""
    try:
        yield
    except TypeError as error:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if not any(each.f_code is build_from_cfg.__code__ for each in frames):
            raise
        raise InputError(f"The config gives an argument that is not taken: {error}.") from None


def _train_network(config: Config, context: RunContext) -> _TrainingResult:
    """Train by gradient descent, with MMEngine's runner."""
    with _explaining_bad_settings():
        runner = Trainer.of(config, context)
        runner.register_hook(FiniteLossHook())
        with ProgressHook(enabled=is_main_process() and not context.verbose) as progress:
            runner.register_hook(progress)
            runner.train()
    if runner.val_loop.last_step != runner.iter:
        runner.val_loop.run()
    # The EMA hook swaps its averaged weights in here. They are the ones that were validated.
    saved = dict(state_dict=runner.bare_model.state_dict())
    runner.call_hook("before_save_checkpoint", checkpoint=saved)
    history = runner.message_hub.log_scalars.get("train/loss")
    losses = np.empty(0) if history is None else history.data[0]
    return _TrainingResult(saved["state_dict"], runner.val_loop.evaluation, losses, runner.iter)


def _calibrate(
    plan: TrainingPlan, config: Config, result: _TrainingResult, group: ProcessGroup
) -> tuple[ModelCard, Report | CountReport]:
    """Fit the task's calibration and score thresholds. Returns the card and its report on val."""
    metric, splits = METRICS.build(config.val_evaluator), plan.dataset.splits
    device = torch.device(plan.device)
    model = torch_model(plan.card, result.weights, device, None, metric.needs_proposals)

    def run_on_training(summarise: Callable[[Any], Any]) -> tuple[list[Any], list[Objects]]:
        scenes = evenly(splits["train"], _MAX_CALIBRATION_SCENES)
        sources = labelled_sources(model, scenes)
        results = sweep_all(model, sources, summarise, group=group, title="Calibrating")
        return results, [each.objects(model.classes) for each in scenes]

    card, validation = model.task.calibrated(run_on_training), result.validation
    if validation is None or card != plan.card:
        scenes = validation.scenes if validation else splits["val"]
        validation = Evaluation.of(replace(model, card=card), scenes, metric.scorer, group)
    report = metric.report(validation, plan.dataset)
    card = task_of(card).with_thresholds(report)
    card = with_profile(replace(model, card=card), splits["train"], validation)
    train, val = (
        set(map(plan.dataset.key_of, each)) for each in (splits["train"], validation.scenes)
    )
    return replace(
        card,
        scorer=scorer_as_data(metric.scorer),
        train_images=" ".join(sorted(train.union(card.train_images.split()))),
        val_images=" ".join(sorted(val)),
        caveats=plan.dataset.caveats,
    ), report


def _may_resume(folder: Path, is_boosted: bool, resume: bool, overwrite: bool) -> bool:
    marker = folder / (boosting.CHECKPOINT if is_boosted else LAST_CHECKPOINT)
    if resume and marker.exists():
        return True
    if not overwrite:
        # A run that was stopped before its first checkpoint left only a plan, and may restart.
        own = [] if (folder / resuming.PLAN).exists() and resuming.saved_plan(folder) else [SPLITS]
        refuse_to_replace(
            [folder / name for name in (MODEL, marker.name, METRICS_FILE, PLOT, *own)],
            ("Pass --resume to go on, " if marker.exists() else "There is nothing to resume. Pass ")
            + "--overwrite to start again, or another --work-dir.",
        )
    return False


def _save_plan(plan: TrainingPlan, config: Config, folder: Path) -> None:
    resuming.save_plan(plan, config, folder)
    remember_split(plan.dataset)
    splits = {
        name: [str(each.image) for each in part] for name, part in plan.dataset.splits.items()
    }
    with staged(folder) as scratch:
        (scratch / SPLITS).write_text(json.dumps(splits, indent=1) + "\n")
    if trust.mark_trusted(plan.card):
        say("This model needs your own modules. On another machine, give its config with --config.")


def _save_results(
    card: ModelCard, report: Report | CountReport, result: _TrainingResult, folder: Path
) -> None:
    with staged(folder) as scratch:
        write_model(scratch / MODEL, card, result.weights)
        metrics = json.dumps(report.as_dict(), indent=2)
        (scratch / METRICS_FILE).write_text(metrics + "\n")
        plot_training(scratch / PLOT, result.losses, result.steps, report)
    verb = task_of(card).command
    say(
        f"Wrote {MODEL}, {METRICS_FILE} and {PLOT} in {folder}. Next:",
        f"  rs-plugins {verb} {shlex.quote(str(folder / MODEL))} IMAGES --out out/found --draw",
    )
