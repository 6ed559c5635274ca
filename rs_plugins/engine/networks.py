"""Building a network, and adapting it and its config to the data's classes and bands."""

import copy
import statistics
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch import Tensor, nn

from rs_plugins.engine.checkpoints import load_weights
from rs_plugins.engine.configs import nested_dicts
from rs_plugins.errors import InputError
from rs_plugins.imagery.bands import RGB, Bands
from rs_plugins.inference.card import ModelCard

_CAPS = ("nms_pre", "max_per_img")
_NO_CAP = 2**31 - 1
# The score threshold for a head that had none, and relied on `nms_pre` and `max_per_img`.
_MIN_SCORE = 0.01


def fitted_config(model: Mapping[str, Any], class_count: int, channels: int = 3) -> ConfigDict:
    """A copy whose heads have that many classes, and whose preprocessor takes those channels."""
    config = ConfigDict(copy.deepcopy(model))
    for part in nested_dicts(config, skipping=("backbone", "rpn_head")):
        if "num_classes" in part:
            part["num_classes"] = class_count
    if channels != 3 and (preprocessor := config.get("data_preprocessor")):
        preprocessor.update(bgr_to_rgb=False, rgb_to_bgr=False)
        for key in ("mean", "std"):
            if preprocessor.get(key):
                preprocessor[key] = [statistics.fmean(preprocessor[key])]
    if channels != 3 and "frozen_stages" in config.get("backbone", {}):
        # The first convolution has the new bands to learn.
        config.backbone.frozen_stages = -1
    return config


def _uncapped(model: Mapping[str, Any]) -> ConfigDict:
    """Lift ``nms_pre`` and ``max_per_img``, which would drop objects in a crowded tile."""
    config = ConfigDict(copy.deepcopy(model))
    for settings in nested_dicts(config.get("test_cfg"), skipping=("rpn",)):
        if settings.keys() & {"nms", "score_thr"} and (caps := caps_in(settings)):
            settings.update(dict.fromkeys(caps, _NO_CAP))
            settings["score_thr"] = settings.get("score_thr") or _MIN_SCORE
    return config


def caps_in(settings: Mapping[str, Any] | None) -> dict[str, int]:
    return {key: cap for key in _CAPS if 0 < (cap := (settings or {}).get(key) or 0) < _NO_CAP}


def widened(weight: Tensor, bands: Bands) -> Tensor:
    """Adapt a first convolution's RGB weights to other bands, keeping its response to grey."""
    names = list(bands.names or [None] * bands.channels)
    if not any(name in RGB for name in names):
        names = [*RGB, *names[3:]] if len(names) > 3 else names
    columns = [weight[:, RGB.index(name)] if name in RGB else weight.mean(dim=1) for name in names]
    stacked = torch.stack(columns, dim=1)
    shortfall = weight.sum(dim=1, keepdim=True) - stacked.sum(dim=1, keepdim=True)
    return stacked + shortfall / len(names)


def widen_first_convolution(network: nn.Module, bands: Bands) -> None:
    """Make any backbone accept these bands. RGB weights that are loaded later are adapted too."""
    if bands.channels == 3:
        return
    layers = (each for each in network.modules() if isinstance(each, nn.Conv2d))
    first = next((each for each in layers if each.in_channels == 3 and each.groups == 1), None)
    if first is None:
        raise InputError("This model reads three bands or one. Choose them with --bands.")
    first.weight = nn.Parameter(widened(first.weight.detach(), bands))
    first.in_channels = first.weight.shape[1]

    def on_load(weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if (weight := weights.get(f"{prefix}weight")) is not None and weight.shape[1] == 3:
            weights[f"{prefix}weight"] = widened(weight, bands)

    first._register_load_state_dict_pre_hook(on_load)


def build_network(card: ModelCard, weights: Mapping[str, Any], source: object) -> nn.Module:
    """Build the network on the CPU for prediction, and load its weights."""
    with DefaultScope.overwrite_default_scope(card.scope), torch.random.fork_rng(devices=[]):
        network = revert_sync_batchnorm(MODELS.build(_uncapped(card.model)))
    widen_first_convolution(network, card.preprocessing.band_choice)
    load_weights(network, weights, source)
    return network.eval()
