"""Reading the user's config, and applying ``--cfg-options`` to it."""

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

# The top-level keys that MMEngine's runner reads, and on the last line those that we read.
_KNOWN_KEYS = (
    *(f"{phase}_{part}" for phase in ("train", "val", "test") for part in ("dataloader", "cfg")),
    *"model work_dir val_evaluator test_evaluator auto_scale_lr optim_wrapper".split(),
    *"param_scheduler default_hooks custom_hooks load_from resume env_cfg log_processor".split(),
    *"log_level visualizer default_scope randomness experiment_name custom_imports".split(),
    *"model_wrapper_cfg find_unused_parameters sync_bn compile activation_checkpointing".split(),
    *"task keep_related fit_to_data boosting on_gpu timm_backbone".split(),
)
# The keys of a head's `train_cfg` and `test_cfg`. Heads silently ignore a misspelt one.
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
    """Refuse an option that nothing would read, which is usually a typing mistake."""
    first, *rest = key.split(".")
    known = [*_KNOWN_KEYS, *["classes"] * configs.is_boosted(config)]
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
    remedy = f"Did you mean {near[0]}?" if near else "Give the full dotted name of its entry."
    remedy = "Pass --steps N." if first == "steps" else remedy
    raise InputError(f"Nothing reads the option {key}, so it would change nothing. {remedy}")


def read_config(
    path: str | Path,
    options: Mapping[str, Any] | None = None,
    on_gpu: bool = False,
    network: Mapping[str, Any] | None = None,
) -> Config:
    """Read a config. ``val_*`` options also apply to ``test_*``, if the file has them equal.

    A ``network`` takes the place of the file's ``model``, before the options are applied.
    """
    config, options = configs.config_file(path), dict(options or {})
    if network:
        config.model = copy.deepcopy(network)
    for key in list(options):
        _check_key(config, key)
        test_key = key.replace("val_", "test_", 1)
        part, other = key.partition(".")[0], test_key.partition(".")[0]
        if key.startswith("val_") and (part == "val_cfg" or config.get(part) == config.get(other)):
            options.setdefault(test_key, options[key])
    try:
        config.merge_from_dict(config.get("on_gpu", {}) if on_gpu else {})
        config.merge_from_dict(options)
    except (KeyError, TypeError, IndexError, AssertionError) as error:
        raise InputError(f"The options do not fit the config {path}: {error}") from None
    return config if network else _with_timm_backbone(config)


def _with_timm_backbone(config: Config) -> Config:
    """Apply ``timm_backbone``: swap in a timm model at the same strides, and fit the neck to it."""
    if not (name := config.get("timm_backbone")):
        return config
    config = copy.deepcopy(config)
    model, config.timm_backbone = config.model, None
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
    return config
