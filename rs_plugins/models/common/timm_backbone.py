"""A backbone from timm."""

from collections.abc import Sequence
from typing import Any

from mmengine.model import BaseModule
from torch import Tensor, nn

from rs_plugins.errors import InputError


class TimmBackbone(BaseModule):
    """The outputs of a timm model's stages, each normalised, since its last norm is left out.

    Args:
        name: The architecture, such as ``convnext_tiny``.
        out_indices: Which of its feature maps to give.
        drop_path_rate: The chance of skipping the last block in training.
        init_cfg: ``HubWeights`` with ``part="network"``.
    """

    def __init__(
        self,
        name: str,
        out_indices: Sequence[int] = (0, 1, 2, 3),
        drop_path_rate: float = 0.0,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        try:
            import timm
        except ImportError:
            raise InputError("This model needs timm. Run `pip install timm`.") from None
        # timm would take some other names as places to fetch a model from.
        if name not in timm.list_models():
            raise InputError(f"timm has no architecture called {name!r}.")
        super().__init__(init_cfg)
        network: Any = timm.create_model(name, drop_path_rate=drop_path_rate)
        self.network, self.out_indices = network, list(out_indices)
        network.prune_intermediate_layers(self.out_indices, prune_norm=True)
        widths = [network.feature_info[index]["num_chs"] for index in out_indices]
        self.norms = nn.ModuleList(map(timm.layers.LayerNorm2d, widths))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        levels = self.network.forward_intermediates(
            images, self.out_indices, stop_early=True, intermediates_only=True
        )
        return tuple(norm(level) for norm, level in zip(self.norms, levels, strict=True))
