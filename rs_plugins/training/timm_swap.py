"""The setting ``timm_backbone``, which puts a pretrained timm model under any config's neck."""

import copy
from importlib import import_module

from mmengine.config import Config

from rs_plugins.errors import InputError


def with_timm_backbone(settings: Config) -> Config:
    """A copy whose backbone gives the same strides as before, and whose neck fits it."""
    if not (name := settings.get("timm_backbone")):
        return settings
    backbones = import_module("rs_plugins.models.common.timm_backbone")
    settings = copy.deepcopy(settings)
    model = settings.model
    neck = model.neck[0] if isinstance(model.get("neck"), list) else model.get("neck")
    if not neck or not isinstance(neck.get("in_channels"), list | tuple):
        raise InputError("timm_backbone needs a model whose neck has a list of in_channels.")
    stages = model.backbone.get("out_indices") or range(len(neck.in_channels))
    strides = [4 << stage for stage in stages]
    architecture = name.partition(".")[0]
    indices, neck.in_channels = backbones.stages_at(architecture, strides)
    weights = dict(type="HubWeights", source=f"timm/{name}", part="network")
    model.backbone = dict(
        type="TimmBackbone",
        name=architecture,
        out_indices=indices,
        init_cfg=model.backbone.get("init_cfg") and weights,
    )
    return settings
