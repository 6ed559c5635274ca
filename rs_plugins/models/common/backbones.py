"""Backbones, and their pretrained weights."""

import itertools
import math
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from mmdet.models import ResNet
from mmengine.model import BaseModule
from safetensors.torch import load_file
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


class HubWeights:
    """An ``init_cfg`` that loads ``model.safetensors`` from a hub repository.

    Args:
        source: A repository such as ``timm/resnet18.tv_in1k``, or the path of a safetensors file.
        part: The submodule that they are for; by default the whole module.
    """

    def __init__(self, source: str, part: str = "") -> None:
        self.source, self.part = source, part

    def __call__(self, module: nn.Module) -> None:
        module = module.get_submodule(self.part)
        weights = load_file(self.source if Path(self.source).is_file() else self._download())
        if missing := module.load_state_dict(weights, strict=False).missing_keys:
            raise InputError(
                f"{self.source} does not fit {type(module).__name__}: it lacks {missing[0]}."
            )

    def _download(self) -> str:
        from huggingface_hub import hf_hub_download  # Slow to import, and only training needs it.

        try:
            return hf_hub_download(self.source, "model.safetensors")
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot fetch the weights {self.source} ({type(error).__name__}). With no "
                "network, copy its model.safetensors here and pass "
                "--cfg-options model.backbone.init_cfg.source=FILE."
            ) from None


class FoldedConv(nn.Conv2d):
    """Applies the following norm to its weights instead of leaving it a pass over every pixel."""

    # The block and its name for the norm, which a conversion may have replaced. In a tuple, so
    # that the block is not listed as a part of its own part.
    following: tuple[nn.Module, str]

    def forward(self, input: Tensor) -> Tensor:
        norm = getattr(*self.following)
        if not isinstance(norm, FoldedNorm) or norm.training:
            return super().forward(input)
        outputs = input.numel() // self.in_channels * self.out_channels // math.prod(self.stride)
        # Deep layers on small inputs have more weights than outputs, and each step would rescale
        # them.
        if self.training and 4 * self.weight.numel() > outputs:
            return nn.BatchNorm2d.forward(norm, super().forward(input))
        assert norm.running_var is not None and norm.running_mean is not None
        gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return self._conv_forward(
            input, self.weight * gain.view(-1, 1, 1, 1), norm.bias - norm.running_mean * gain
        )


class FoldedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self.training else input


class FoldedResNet(ResNet):
    """MMDetection's ``ResNet``, with the same arguments, weights, results and gradients."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for block in self.modules():
            pairs = [(f"conv{n}", f"bn{n}") for n in "123"]
            if isinstance(block, nn.Sequential):
                pairs = list(itertools.pairwise(name for name, _ in block.named_children()))
            for first, second in pairs:
                conv, norm = getattr(block, first, None), getattr(block, second, None)
                if (
                    type(conv) is nn.Conv2d
                    and type(norm) is nn.BatchNorm2d
                    and conv.bias is None
                    and norm.affine
                ):
                    conv.__class__, norm.__class__ = FoldedConv, FoldedNorm
                    conv.__dict__["following"] = (block, second)
