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
    index_at = {each["reduction"]: index for index, each in enumerate(maps)}
    if not index_at.keys() >= set(strides):
        raise InputError(f"timm's {name} has no feature maps at the strides {list(strides)}.")
    indices = [index_at[stride] for stride in strides]
    return indices, [maps[index]["num_chs"] for index in indices]


class TimmBackbone(BaseModule):
    """The outputs of a timm model's stages.

    Args:
        name: The architecture, such as ``convnext_tiny``.
        out_indices: Which of its feature maps to give.
        drop_path_rate: The rate of stochastic depth, at the last block.
        normalised: Add a layer norm to each output, for a model whose stages do not end in a norm.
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
        part: The name of the submodule to load. By default the whole module is loaded.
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
    """Folds the frozen batch norm that follows it into its weights, saving a pass over the map."""

    # The parent block and the norm's name in it. The norm is looked up on each call, since a
    # conversion to SyncBN replaces it. The tuple keeps torch from making the parent a submodule.
    following: tuple[nn.Module, str]

    def forward(self, input: Tensor) -> Tensor:
        norm = getattr(*self.following)
        if not isinstance(norm, FoldedNorm) or norm.training:
            return super().forward(input)
        outputs = input.numel() // self.in_channels * self.out_channels // math.prod(self.stride)
        # Folding rescales the weights at every step, which does not pay if the output is small.
        if self.training and 4 * self.weight.numel() > outputs:
            return nn.BatchNorm2d.forward(norm, super().forward(input))
        assert norm.running_var is not None and norm.running_mean is not None
        gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return self._conv_forward(
            input, self.weight * gain.view(-1, 1, 1, 1), norm.bias - norm.running_mean * gain
        )


class FoldedNorm(nn.BatchNorm2d):
    """Does nothing in eval mode, where the ``FoldedConv`` before it has applied it already."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self.training else input


class FoldedResNet(ResNet):
    """MMDetection's ``ResNet``, with its frozen norms folded. Results and gradients match."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for block in self.modules():
            pairs = [(f"conv{n}", f"bn{n}") for n in "123"]
            if isinstance(block, nn.Sequential):
                pairs = list(itertools.pairwise(name for name, _ in block.named_children()))
            for first, second in pairs:
                conv: Any = getattr(block, first, None)
                norm: Any = getattr(block, second, None)
                is_pair = type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d
                if is_pair and conv.bias is None and norm.affine:
                    conv.__class__, norm.__class__ = FoldedConv, FoldedNorm
                    conv.__dict__["following"] = (block, second)
