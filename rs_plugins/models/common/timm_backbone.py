"""A backbone from timm."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from rs_plugins.errors import InputError


def _network(name: str, **options: Any) -> Any:
    try:
        import timm
    except ImportError:
        raise InputError("This model needs timm. Run `pip install timm`.") from None
    # timm would take some other names as places to fetch a model from.
    if name not in timm.list_models():
        raise InputError(f"timm has no architecture called {name!r}.")
    return timm.create_model(name, **options)


def stages_at(name: str, strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """The indices and the widths of an architecture's last feature maps at those strides."""
    with torch.device("meta"):
        network = _network(name)
    maps = list(network.feature_info) if hasattr(network, "forward_intermediates") else []
    places = {each["reduction"]: index for index, each in enumerate(maps)}
    if not places.keys() >= set(strides):
        raise InputError(f"timm's {name} has no feature maps at the strides {list(strides)}.")
    return [places[each] for each in strides], [maps[places[each]]["num_chs"] for each in strides]


class TimmBackbone(BaseModule):
    """The outputs of a timm model's stages.

    Args:
        name: The architecture, such as ``convnext_tiny``.
        out_indices: Which of its feature maps to give.
        drop_path_rate: The chance of skipping the last block in training.
        normalised: Put a layer norm on each, for a model whose stages end in none.
        init_cfg: ``HubWeights`` with ``part="network"``.
    """

    def __init__(
        self,
        name: str,
        out_indices: Sequence[int] = (0, 1, 2, 3),
        drop_path_rate: float = 0.0,
        normalised: bool = True,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        network = _network(name, drop_path_rate=drop_path_rate)
        super().__init__(init_cfg)
        self.network, self.out_indices = network, list(out_indices)
        network.prune_intermediate_layers(self.out_indices, prune_norm=True)
        norm = import_module("timm.layers").LayerNorm2d if normalised else nn.Identity
        self.norms = nn.ModuleList(
            norm(network.feature_info[each]["num_chs"]) for each in out_indices
        )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        levels = self.network.forward_intermediates(
            images, self.out_indices, stop_early=True, intermediates_only=True
        )
        return tuple(norm(level) for norm, level in zip(self.norms, levels, strict=True))
