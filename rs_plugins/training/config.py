"""Turning a ``TrainingPlan`` into MMEngine's config, which its runner is given."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from rs_plugins.engine import configs
from rs_plugins.engine.configs import nested_dicts, parts_in, type_of
from rs_plugins.engine.networks import fitted_config
from rs_plugins.engine.stock_pipelines import LARGEST_PHOTOGRAPH, learns_upright_boxes
from rs_plugins.errors import InputError
from rs_plugins.inference.tasks import task_of
from rs_plugins.models.common.assigner import KNOWN_CALCULATORS
from rs_plugins.training.plan import TrainingPlan

_OUR_METRICS = ("SceneMetric", "CountMetric", "PointMetric")
_OUR_HEADS = (
    "AlignedDFSHead", "APERPNHead", "APECascadeRoIHead", "DFSRefineHead", "FastHead",
    "DensityHead", "QualityCascadeRoIHead",
)  # fmt: skip
_OUR_ASSIGNERS = ("SparseMaxIoUAssigner", "LIIoUAssigner")
# These transforms work only on 8-bit, three-channel images.
_COLOUR_STEPS = ("YOLOXHSVRandomAug", "PhotoMetricDistortion")


def engine_config(plan: TrainingPlan, folder: Path, launcher: str = "none") -> Config:
    config = copy.deepcopy(plan.user_config)
    card = plan.card
    config.model = fitted_config(
        config.model, len(card.classes), card.preprocessing.band_choice.channels
    )
    config.update(work_dir=str(folder), launcher=launcher, default_scope=card.scope)
    config.update(test_cfg=None, test_dataloader=None, test_evaluator=None)
    config.val_evaluator = evaluator_of(plan.user_config, "val")
    config.val_cfg = dict(type="SceneLoop", preprocessing=asdict(card.preprocessing))
    _use_training_scenes(config.train_dataloader, plan)
    _use_scenes(val := configs.dataset_of(config, "val"), plan, "val")
    # Validation reads the scenes itself, and uses neither a pipeline nor the loader's workers.
    config.val_dataloader.update(num_workers=0, persistent_workers=False)
    config.val_dataloader.dataset = dict(val, pipeline=[])
    if not configs.is_boosted(plan.user_config):
        _adapt_pipelines(config, plan)
        _handle_ignored(config)
        _set_length_and_precision(config, plan)
    return config


def evaluator_of(config: Config, phase: str) -> dict[str, Any]:
    """The config's metric if it is one of ours, and otherwise a ``SceneMetric``."""
    metrics = configs.metrics_in(config, phase)
    if ours := parts_in(metrics, *_OUR_METRICS):
        return dict(ours[0])
    kept = {key: it[key] for it in metrics for key in ("protocol", "scene_labels") if key in it}
    # DOTA's Task 2 scores horizontal boxes.
    return dict(type="SceneMetric", task=2 if learns_upright_boxes(config) else 1, **kept)


def _use_training_scenes(loader: ConfigDict, plan: TrainingPlan) -> None:
    """Point each dataset at the plan's scenes, except an extra one with its own ``data_root``."""
    first = configs.dataset_in(loader).get("data_root")
    for dataset in configs.datasets_in(loader):
        own = {key: dataset.get(key) for key in ("data_root", "split", "only")}
        is_extra = type_of(dataset) == "SceneDataset" and own["data_root"] != first
        _use_scenes(dataset, plan, "train")
        if is_extra and not plan.data_is_given:
            dataset.update(own)
    for part in nested_dicts(loader):
        if members := part.get("datasets"):
            # Concatenated datasets that differed only in their files are now duplicates.
            part["datasets"] = [each for at, each in enumerate(members) if each not in members[:at]]


def _edit_pipelines(config: Config, edit: Callable[[list[Any]], list[Any]]) -> None:
    """Apply ``edit`` to every training pipeline, including any that a hook switches to."""
    for holder, key in configs.pipelines_in([config.train_dataloader, config.get("custom_hooks")]):
        holder[key] = edit(list(holder[key]))


def _use_scenes(dataset: ConfigDict, plan: TrainingPlan, phase: str) -> None:
    """Make the dataset a ``SceneDataset`` of the plan's split."""
    fields = asdict(plan.card.preprocessing)
    if type_of(dataset) != "SceneDataset":
        kept = {key: dataset[key] for key in ("pipeline", "indices") if key in dataset}
        tiles = {key: fields[key] for key in ("tile_size", "tile_overlap", "whole_size")}
        dataset.clear()
        # Stock datasets learn from difficult objects.
        dataset.update(kept, type="SceneDataset", ignore_difficult=False)
        dataset.update(tiles if fields["fit"] else dict(tile_size=LARGEST_PHOTOGRAPH))
        dataset.upright = learns_upright_boxes(plan.user_config)
    dataset.update(data_root=str(plan.dataset.root), split=phase, only=None, bands=None)
    dataset.update(metainfo=None, classes=list(plan.card.classes), preprocessing=fields)
    dataset.test_mode = phase == "val"
    if side := task_of(plan.card).point_side:
        dataset.point_side = side / plan.card.preprocessing.zoom


def _adapt_pipelines(config: Config, plan: TrainingPlan) -> None:
    loader, preprocessing = config.train_dataloader, plan.card.preprocessing
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 4
    loader.num_workers = min(loader.get("num_workers", 0), cores)
    if not loader.num_workers:
        loader.persistent_workers = False
    is_plain_colour = not preprocessing.radiometry and preprocessing.band_choice.channels == 3

    def fitted(steps: list[Any]) -> list[Any]:
        # The stock loader reads 16-bit images as nearly black, and `predict` would not.
        steps = [
            dict(type="LoadScene") if type_of(it) == "LoadImageFromFile" else it for it in steps
        ]
        if list(map(type_of, steps[:2])) == ["LoadScene", "RandomView"]:
            steps[0] = {"enlarge": False, **steps[0]}
        for view in parts_in(steps, "RandomView"):
            if plan.card.upright:
                # After a free rotation, a horizontal box no longer fits its object tightly.
                view.update(any_angle_prob=0, tilt_prob=0)
            if side := task_of(plan.card).point_side:
                view.update(point_side=side)
            view["size"] = plan.view_size or view["size"]
        return steps if is_plain_colour else configs.without_steps(steps, *_COLOUR_STEPS)

    if plan.view_size:
        # Larger crops get a smaller batch, so that each step has about as many pixels as before.
        size = parts_in(plan.user_config.train_dataloader, "RandomView")[0]["size"]
        loader.batch_size = max(1, round(loader.batch_size * (size / plan.view_size) ** 2))
        for dataset in configs.datasets_in(loader):
            dataset.scales = (preprocessing.zoom,)
    _edit_pipelines(config, fitted)


def _handle_ignored(config: Config) -> None:
    """Keep stock models from learning cut, undersampled and difficult objects as background.

    Where possible their assigners are replaced by ours, which skip such objects. Otherwise
    ``HideIgnored`` paints the objects out of the image.
    """
    model = config.model
    has_stock_parts = parts_in(model, "MaxIoUAssigner", "RPNHead", "StandardRoIHead")
    if parts_in(model, *_OUR_HEADS) and not has_stock_parts:
        return
    stages = nested_dicts(model.get("train_cfg"))
    assigners = [stage["assigner"] for stage in stages if "assigner" in stage]

    def is_replaceable(assigner: dict[str, Any]) -> bool:
        calculator = type_of(assigner.get("iou_calculator")) or KNOWN_CALCULATORS[0]
        plain = calculator in KNOWN_CALCULATORS and not assigner.get("perm_repeat_gt_cfg")
        kind = type_of(assigner)
        return kind in _OUR_ASSIGNERS or (kind == "MaxIoUAssigner" and plain)

    if assigners and all(map(is_replaceable, assigners)):
        for assigner in assigners:
            kind = type_of(assigner)
            kind = kind if kind in _OUR_ASSIGNERS else "SparseMaxIoUAssigner"
            assigner.update(type=kind, spare_ignored=True)
            if type_of(assigner.get("iou_calculator")) == "BboxOverlaps2D":
                assigner["iou_calculator"]["type"] = "mmdet.BboxOverlaps2D"
        return

    def with_hiding(steps: list[Any]) -> list[Any]:
        packs = type_of(steps[-1]) == "PackDetInputs"
        return [*steps[:-1], dict(type="HideIgnored"), steps[-1]] if packs else steps

    _edit_pipelines(config, with_hiding)


def _set_length_and_precision(config: Config, plan: TrainingPlan) -> None:
    if plan.steps is not None:
        was_by_epoch = "max_epochs" in config.train_cfg
        schedule = _rescaled_schedule(config.train_cfg, config.get("param_scheduler"), plan.steps)
        config.train_cfg, config.param_scheduler = schedule
        if was_by_epoch:
            config.train_dataloader.update(
                sampler=dict(type="InfiniteSampler", shuffle=True), batch_sampler=None
            )
            checkpoint = dict(type="CheckpointHook", by_epoch=False, interval=min(plan.steps, 1000))
            logger = dict(type="LoggerHook", log_metric_by_epoch=False)
            hooks = dict(checkpoint=checkpoint, logger=logger)
            config.merge_from_dict(dict(default_hooks=hooks, log_processor=dict(by_epoch=False)))
    if plan.amp:
        config.optim_wrapper.type = "AutoAmpOptimWrapper"
        for key in ("loss_scale", "dtype"):
            config.optim_wrapper.pop(key, None)


_WARM_UPS = ("LinearLR", "QuadraticWarmupLR")


def _rescaled_schedule(
    loop: Mapping[str, Any], schedulers: Any, steps: int
) -> tuple[dict[str, Any], list[dict[str, Any]] | None]:
    """``train_cfg`` and ``param_scheduler``, stretched or shrunk to that many iterations."""
    if steps < 1:
        raise InputError(f"--steps must be 1 or more, not {steps}.")
    length = loop.get("max_iters") or loop["max_epochs"]
    scaled = []
    for each in [schedulers] if isinstance(schedulers, Mapping) else schedulers or ():
        scheduler = {**each, "by_epoch": False, "convert_to_iter_based": False}
        if type_of(each) in _WARM_UPS and not each.get("begin") and not each.get("by_epoch", True):
            scheduler["end"] = max(2, min(each["end"], steps // 5))
        else:
            for key in ("begin", "end", "T_max", "step_size"):
                if each.get(key):
                    scheduler[key] = max(1 + (key == "end"), round(each[key] * steps / length))
            if "milestones" in each:
                scheduler["milestones"] = [round(at * steps / length) for at in each["milestones"]]
        if scheduler.get("begin", 0) < scheduler.get("end", steps):
            scaled.append(scheduler)
    # Validation is costly, and a short run needs only the last one.
    interval = steps if "max_epochs" in loop else min(steps, loop.get("val_interval", steps))
    interval = steps if loop.get("val_interval") == length else interval
    return dict(type="IterBasedTrainLoop", max_iters=steps, val_interval=interval), scaled or None
