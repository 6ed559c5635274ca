"""A network's config for given classes and bands, and the network itself."""

import copy
import statistics
from collections.abc import Mapping, Sequence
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
# For a head that relied on its caps alone.
_LEAST_SCORE = 0.01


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
    """Stock configs cap the detections in an image. A crowded tile must not be cut off there."""
    config = ConfigDict(copy.deepcopy(model))
    for settings in nested_dicts(config.get("test_cfg"), skipping=("rpn",)):
        if "nms" in settings and (caps := caps_in(settings)):
            settings.update(dict.fromkeys(caps, _NO_CAP))
            settings["score_thr"] = settings.get("score_thr") or _LEAST_SCORE
    return config


def caps_in(settings: Mapping[str, Any] | None) -> dict[str, int]:
    return {key: cap for key in _CAPS if 0 < (cap := (settings or {}).get(key) or 0) < _NO_CAP}


def widened(weight: Tensor, names: Sequence[str | None]) -> Tensor:
    """A first convolution's RGB weights for other bands. A grey image gives what it gave before."""
    if not any(name in RGB for name in names):
        names = [*RGB, *names[3:]] if len(names) > 3 else names
    columns = [weight[:, RGB.index(name)] if name in RGB else weight.mean(dim=1) for name in names]
    stacked = torch.stack(columns, dim=1)
    return stacked + (weight.sum(dim=1, keepdim=True) - stacked.sum(dim=1, keepdim=True)) / len(
        names
    )


def widen_first_convolution(network: nn.Module, bands: Bands) -> None:
    """Of any backbone. Three-band weights that are loaded later are widened as they come."""
    if bands.channels == 3:
        return
    layers = (each for each in network.modules() if isinstance(each, nn.Conv2d))
    first = next((each for each in layers if each.in_channels == 3 and each.groups == 1), None)
    if first is None:
        raise InputError("This model reads three bands or one. Choose them with --bands.")
    names = list(bands.names or [None] * bands.channels)
    first.weight, first.in_channels = (
        nn.Parameter(widened(first.weight.detach(), names)),
        len(names),
    )

    def on_load(weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if (weight := weights.get(f"{prefix}weight")) is not None and weight.shape[1] == 3:
            weights[f"{prefix}weight"] = widened(weight, names)

    first._register_load_state_dict_pre_hook(on_load)


def build_network(card: ModelCard, weights: Mapping[str, Any], source: object) -> nn.Module:
    """For prediction, with all its weights, on the CPU."""
    with DefaultScope.overwrite_default_scope(card.scope), torch.random.fork_rng(devices=[]):
        network = revert_sync_batchnorm(MODELS.build(_uncapped(card.model)))
    widen_first_convolution(network, card.preprocessing.band_choice)
    load_weights(network, weights, source)
    return network.eval()
