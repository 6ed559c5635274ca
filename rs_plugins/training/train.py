"""A run from its config to its files."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from rs_plugins.engine import trust
from rs_plugins.engine.distributed import join_group, torch_device
from rs_plugins.engine.model_file import write_model
from rs_plugins.engine.trainer import LAST_CHECKPOINT
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import refuse_to_replace, staged
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.card import ACCELERATE, ModelCard
from rs_plugins.inference.tasks import task_of
from rs_plugins.progress import say
from rs_plugins.reports.plots import plot_training
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.training import boosting, resuming
from rs_plugins.training.calibration import calibrate
from rs_plugins.training.config import engine_config
from rs_plugins.training.data import training_data
from rs_plugins.training.descent import Outcome, descend
from rs_plugins.training.fine_tuning import StartingPoint
from rs_plugins.training.plan import TrainingPlan, make_plan
from rs_plugins.training.settings import read_config

MODEL, METRICS_FILE, PLOT, SPLITS = "model.pth", "metrics.json", "training.png", "splits.json"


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


def dist_settings(config: Config, device: torch.device) -> dict[str, Any] | None:
    return dict(config.get("env_cfg", {}).get("dist_cfg", {})) if device.type == "cuda" else None


def run_training(options: TrainOptions) -> Report | CountReport | None:
    """The last validation, or None in all but the first process."""
    device = torch_device(options.device)
    settings = read_config(options.config, options.overrides, on_gpu=device.type == "cuda")
    folder = Path(
        options.work_dir or settings.get("work_dir") or Path("work_dirs", options.config.stem)
    )
    is_boosted, resume = "boosting" in settings, options.resume or settings.get("resume", False)
    if is_boosted and (options.start_from or options.steps or options.launcher != "none"):
        raise InputError(
            "ORSIm trains from nothing, in rounds and in one process. Leave out --from, --steps "
            "and any launcher."
        )
    resume = _may_resume(folder, is_boosted, resume, options.overwrite)
    group = join_group(options.launcher, dist_settings(settings, device))
    findings = Findings()
    dataset = training_data(settings, options.data, options.labels, options.trainval, findings)

    saved = resuming.saved_plan(folder) if resume else None
    start = StartingPoint(options.start_from) if options.start_from else None
    settings = start.with_its_network(settings) if start else settings
    earlier = start.card if start and not options.refit else None
    plan = make_plan(
        settings,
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
    # Every process has read the saved plan before the first replaces it.
    group.all_gather(None)
    if group.rank == 0:
        say(*dataset.summary(findings.omissions), *findings.other_notes, *plan.lines())
        say(*(f"Going on with a change: {each}." for each in changes[:6]))
        if not resume:
            # Or resuming this run could go on with the one that it overwrites.
            for marker in (LAST_CHECKPOINT, boosting.CHECKPOINT):
                (folder / marker).unlink(missing_ok=True)
        _save_plan(plan, config, folder)
    if ACCELERATE in plan.card.imports:
        import_module(ACCELERATE)

    if is_boosted:
        outcome = boosting.boost(plan, config, folder, resume)
    else:
        filler = start.filler(plan.card) if start else None
        outcome = descend(plan, config, filler, resume, options.verbose)
    card, report = calibrate(plan, config, outcome, group)
    if group.rank > 0:
        return None
    _save_results(card, report, outcome, folder)
    return report


def _may_resume(folder: Path, is_boosted: bool, resume: bool, overwrite: bool) -> bool:
    marker = folder / (boosting.CHECKPOINT if is_boosted else LAST_CHECKPOINT)
    if resume and marker.exists():
        return True
    if not overwrite:
        # A run that was stopped before its first checkpoint has left only its plan.
        own = [] if (folder / resuming.PLAN).exists() and resuming.saved_plan(folder) else [SPLITS]
        refuse_to_replace(
            [folder / name for name in (MODEL, marker.name, METRICS_FILE, PLOT, *own)],
            ("Pass --resume to go on, " if marker.exists() else "There is nothing to resume. Pass ")
            + "--overwrite to start again, or another --work-dir.",
        )
    return False


def _save_plan(plan: TrainingPlan, config: Config, folder: Path) -> None:
    resuming.save_plan(plan, config, folder)
    splits = {
        name: [str(each.image) for each in part] for name, part in plan.dataset.splits.items()
    }
    with staged(folder) as scratch:
        (scratch / SPLITS).write_text(json.dumps(splits, indent=1) + "\n")
    if trust.remember(plan.card):
        say("This model needs your own modules. On another machine, give its config with --config.")


def _save_results(
    card: ModelCard, report: Report | CountReport, outcome: Outcome, folder: Path
) -> None:
    with staged(folder) as scratch:
        write_model(scratch / MODEL, card, outcome.weights)
        (scratch / METRICS_FILE).write_text(
            json.dumps(report.as_dict(thresholds=True), indent=2) + "\n"
        )
        plot_training(scratch / PLOT, outcome.losses, outcome.steps, report)
    verb = task_of(card).command
    say(
        f"Wrote {MODEL}, {METRICS_FILE} and {PLOT} in {folder}. Next:",
        f"  rs-plugins {verb} {shlex.quote(str(folder / MODEL))} IMAGES --out out/found --draw",
    )
