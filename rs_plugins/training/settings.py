"""A config as the user asked for it: the file, with the command's options applied."""

import argparse
import copy
import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from rs_plugins.engine import configs
from rs_plugins.errors import InputError
from rs_plugins.models.common.backbones import stages_at

# What MMEngine's runner reads, and then what we do.
_READ = (
    *(f"{phase}_{part}" for phase in ("train", "val", "test") for part in ("dataloader", "cfg")),
    *"model work_dir val_evaluator test_evaluator auto_scale_lr optim_wrapper".split(),
    *"param_scheduler default_hooks custom_hooks load_from resume env_cfg log_processor".split(),
    *"log_level visualizer default_scope randomness experiment_name custom_imports".split(),
    *"model_wrapper_cfg find_unused_parameters sync_bn compile activation_checkpointing".split(),
    *"task fit_to_data boosting on_gpu timm_backbone".split(),
)
# Heads take these as plain settings, and pass over any name that they do not know.
_HEAD_SETTINGS = (
    "score_thr", "nms", "nms_pre", "max_per_img", "min_bbox_size", "type", "iou_threshold",
    "class_agnostic", "split_thr", "max_num", "allowed_border", "pos_weight", "debug",
)  # fmt: skip


def parsed_options(words: Sequence[str]) -> dict[str, Any]:
    for word in words:
        if "=" not in word:
            raise InputError(f"--cfg-options takes KEY=VALUE, not {word!r}.")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, words)
    return parsed.options


def _check_key(config: Config, key: str) -> None:
    first, *rest = key.split(".")
    known = [*_READ, *["classes"] * ("boosting" in config)]
    if first in known and not (first == "model" and rest[:1] in (["train_cfg"], ["test_cfg"])):
        return
    name = first
    if first in known:
        part: Any = config.model
        for name in rest:
            is_item = isinstance(part, list | tuple) and name.isdigit() and int(name) < len(part)
            if not (is_item or (isinstance(part, Mapping) and name in part)):
                break
            part = part[int(name) if is_item else name]
        else:
            return
        if name in (*_HEAD_SETTINGS, "train_cfg", "test_cfg") or "type" in (part or ()):
            return
        known = [*_HEAD_SETTINGS, *(part if isinstance(part, Mapping) else ())]
    near = difflib.get_close_matches(name, known, 1)
    remedy = f"Did you mean {near[0]}?" if near else "Name the entry in which it is used."
    remedy = "Pass --steps N." if first == "steps" else remedy
    raise InputError(f"Nothing reads the option {key}, so it would change nothing. {remedy}")


def read_config(
    path: str | Path, options: Mapping[str, Any] | None = None, on_gpu: bool = False
) -> Config:
    """Options for ``val`` also hold for ``test``, where the file makes the two alike."""
    config, options = configs.config_file(path), dict(options or {})
    for key in list(options):
        _check_key(config, key)
        twin = key.replace("val_", "test_", 1)
        part, other = key.partition(".")[0], twin.partition(".")[0]
        if key.startswith("val_") and (part == "val_cfg" or config.get(part) == config.get(other)):
            options.setdefault(twin, options[key])
    try:
        config.merge_from_dict(config.get("on_gpu", {}) if on_gpu else {})
        config.merge_from_dict(options)
    except (KeyError, TypeError, IndexError, AssertionError) as error:
        raise InputError(f"The options do not fit the config {path}: {error}") from None
    return with_timm_backbone(config)


def with_timm_backbone(settings: Config) -> Config:
    """Carry out ``timm_backbone``: a timm model with the same strides, and a neck to fit it."""
    if not (name := settings.get("timm_backbone")):
        return settings
    settings = copy.deepcopy(settings)
    model, settings.timm_backbone = settings.model, None
    neck = model.neck[0] if isinstance(model.get("neck"), list) else model.get("neck")
    if not neck or not isinstance(neck.get("in_channels"), list | tuple):
        raise InputError("timm_backbone needs a model whose neck has a list of in_channels.")
    stages = model.backbone.get("out_indices") or range(len(neck.in_channels))
    strides = [4 << stage for stage in stages]
    architecture = name.partition(".")[0]
    indices, neck.in_channels = stages_at(architecture, strides)
    weights = dict(type="HubWeights", source=f"timm/{name}", part="network")
    model.backbone = dict(
        type="TimmBackbone",
        name=architecture,
        out_indices=indices,
        init_cfg=model.backbone.get("init_cfg") and weights,
    )
    return settings
