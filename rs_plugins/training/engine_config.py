"""The one function from a plan to MMEngine's config."""

import copy
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from rs_plugins.engine import configs, stock_pipelines
from rs_plugins.engine.configs import nested_dicts, parts_in, type_of
from rs_plugins.engine.networks import fitted_config
from rs_plugins.inference.card import BOXES, POINT_SIDE, POINTS
from rs_plugins.models.common.assigner import KNOWN_CALCULATORS
from rs_plugins.training.plan import TrainingPlan
from rs_plugins.training.schedule import at_length

_OUR_METRICS = ("SceneMetric", "CountMetric", "PointMetric")
_OUR_HEADS = (
    "AlignedDFSHead",
    "APERPNHead",
    "APECascadeRoIHead",
    "DFSRefineHead",
    "FastHead",
    "DensityHead",
    "QualityCascadeRoIHead",
)
_SPARING = ("SparseMaxIoUAssigner", "LIIoUAssigner")
# These take only 8-bit colour.
_COLOUR_STEPS = ("YOLOXHSVRandomAug", "PhotoMetricDistortion")


def engine_config(plan: TrainingPlan, folder: Path, launcher: str = "none") -> Config:
    config = copy.deepcopy(plan.settings)
    card = plan.card
    config.model = fitted_config(
        config.model, len(card.classes), card.preprocessing.band_choice.channels
    )
    config.update(work_dir=str(folder), launcher=launcher, default_scope=card.scope)
    config.update(test_cfg=None, test_dataloader=None, test_evaluator=None)
    config.val_evaluator = evaluator_of(plan.settings, "val")
    config.val_cfg = dict(type="SceneLoop", preprocessing=asdict(card.preprocessing))
    for phase in ("train", "val"):
        _use_scenes(configs.dataset_of(config, phase), plan, phase)
    # Validation reads its own scenes.
    config.val_dataloader.update(num_workers=0, persistent_workers=False)
    if not plan.is_boosted:
        _fit_views(config, plan)
        _spare_ignored(config)
        _set_length_and_precision(config, plan)
    return config


def evaluator_of(settings: Config, phase: str) -> dict[str, Any]:
    """One of ours, whatever the config came with."""
    evaluator = settings.get(f"{phase}_evaluator") or settings.get("val_evaluator")
    evaluator = evaluator if isinstance(evaluator, dict) else {}
    if type_of(evaluator) in _OUR_METRICS:
        return dict(evaluator)
    kept = {key: evaluator[key] for key in ("protocol", "scene_labels") if key in evaluator}
    return dict(type="SceneMetric", task=1 + stock_pipelines.learns_upright_boxes(settings), **kept)


def _use_scenes(dataset: ConfigDict, plan: TrainingPlan, phase: str) -> None:
    scale = plan.card.preprocessing
    if type_of(dataset) != "SceneDataset":
        kept = {key: dataset[key] for key in ("pipeline", "indices") if key in dataset}
        tiles = dict(
            tile_size=scale.tile_size, tile_overlap=scale.tile_overlap, whole_size=scale.whole_size
        )
        dataset.clear()
        # Stock datasets learn from difficult objects.
        dataset.update(kept, type="SceneDataset", ignore_difficult=False)
        dataset.update(tiles if scale.fit else dict(tile_size=stock_pipelines.LARGEST_PHOTOGRAPH))
        dataset.upright = stock_pipelines.learns_upright_boxes(plan.settings)
    dataset.update(
        data_root=str(plan.dataset.root), split=phase, only=None, bands=None, metainfo=None
    )
    dataset.update(
        classes=list(plan.card.classes), preprocessing=asdict(scale), test_mode=phase == "val"
    )
    if plan.card.kind == POINTS:
        dataset.point_side = POINT_SIDE / scale.zoom
    if phase == "val":
        dataset.pipeline = []


def _fit_views(config: Config, plan: TrainingPlan) -> None:
    loader, scale = config.train_dataloader, plan.card.preprocessing
    loader.num_workers = min(
        loader.get("num_workers", 0),
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 4,
    )
    if not loader.num_workers:
        loader.persistent_workers = False
    # The stock loader reads 16-bit images as nearly black, and `predict` would not.
    for step in parts_in(loader, "LoadImageFromFile"):
        step.clear()
        step.update(type="LoadScene")
    for part in nested_dicts(loader):
        if list(map(type_of, part.get("pipeline") or ()))[:2] == ["LoadScene", "RandomView"]:
            part["pipeline"][0].setdefault("enlarge", False)
    if scale.radiometry or scale.band_choice.channels != 3:
        for part in nested_dicts(loader):
            if "pipeline" in part:
                part["pipeline"] = [
                    each for each in part["pipeline"] if type_of(each) not in _COLOUR_STEPS
                ]
    for view in parts_in(loader, "RandomView"):
        if plan.upright_labels and plan.card.kind == BOXES:
            # A horizontal box says nothing of the box round the same object when it is turned.
            view.update(any_angle_prob=0, tilt_prob=0)
        if plan.card.kind == POINTS:
            view.update(point_side=POINT_SIDE)
        if plan.view:
            # A step keeps its number of pixels, and so its time.
            loader.batch_size = max(1, round(loader.batch_size * (view["size"] / plan.view) ** 2))
            view["size"] = plan.view
            configs.dataset_in(loader).scales = (scale.zoom,)


def _spare_ignored(config: Config) -> None:
    """Stock models would learn cut, undersampled and difficult objects as background."""
    model = config.model
    if parts_in(model, *_OUR_HEADS) and not parts_in(
        model, "MaxIoUAssigner", "RPNHead", "StandardRoIHead"
    ):
        return
    assigners = [
        part["assigner"] for part in nested_dicts(model.get("train_cfg")) if "assigner" in part
    ]

    def can_spare(assigner: dict[str, Any]) -> bool:
        calculator = type_of(assigner.get("iou_calculator")) or KNOWN_CALCULATORS[0]
        plain = calculator in KNOWN_CALCULATORS and not assigner.get("perm_repeat_gt_cfg")
        return type_of(assigner) in _SPARING or (type_of(assigner) == "MaxIoUAssigner" and plain)

    if assigners and all(map(can_spare, assigners)):
        for assigner in assigners:
            kind = type_of(assigner) if type_of(assigner) in _SPARING else _SPARING[0]
            assigner.update(type=kind, spare_ignored=True)
            if (calculator := assigner.get("iou_calculator")) and type_of(
                calculator
            ) == "BboxOverlaps2D":
                calculator["type"] = "mmdet.BboxOverlaps2D"
        return
    for part in nested_dicts(config.train_dataloader):
        steps = part.get("pipeline") or []
        if steps and type_of(steps[-1]) == "PackDetInputs":
            part["pipeline"] = [*steps[:-1], dict(type="HideIgnored"), steps[-1]]


def _set_length_and_precision(config: Config, plan: TrainingPlan) -> None:
    if plan.steps is not None:
        was_by_epoch = "max_epochs" in config.train_cfg
        schedule = at_length(config.train_cfg, config.get("param_scheduler"), plan.steps)
        config.train_cfg, config.param_scheduler = schedule
        if was_by_epoch:
            config.train_dataloader.update(
                sampler=dict(type="InfiniteSampler", shuffle=True), batch_sampler=None
            )
            checkpoints = dict(by_epoch=False, interval=min(plan.steps, 1000))
            config.merge_from_dict(
                dict(
                    default_hooks=dict(
                        checkpoint=dict(type="CheckpointHook", **checkpoints),
                        logger=dict(type="LoggerHook", log_metric_by_epoch=False),
                    ),
                    log_processor=dict(by_epoch=False),
                )
            )
    if plan.amp:
        config.optim_wrapper.type = "AutoAmpOptimWrapper"
        for key in ("loss_scale", "dtype"):
            config.optim_wrapper.pop(key, None)
