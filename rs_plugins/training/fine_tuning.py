"""Starting from a trained model, for other classes."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from torch import Tensor, nn

from rs_plugins.engine import trust
from rs_plugins.engine.checkpoints import load_weights, read_checkpoint
from rs_plugins.engine.configs import nested_dicts, scope_of, type_of
from rs_plugins.engine.model_file import stored_card
from rs_plugins.engine.networks import fitted_config, widen_first_convolution, widened
from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import matching_name
from rs_plugins.inference.card import ModelCard, plain
from rs_plugins.models.fast.head import SubPixelConv
from rs_plugins.progress import say
from rs_plugins.registry import NAMES


def _network(model: Mapping[str, Any], class_count: int, scope: str) -> nn.Module:
    with DefaultScope.overwrite_default_scope(scope):
        return MODELS.build(fitted_config(plain(model), class_count))


def _methods(model: Mapping[str, Any]) -> set[str]:
    """Those of ours that it has parts of."""
    modules = (NAMES["MODELS"].get(type_of(part)) for part in nested_dicts(model))
    return {module.split(".")[1] for module in modules if module} - {"common"}


class StartingPoint:
    def __init__(self, path: Path) -> None:
        content = read_checkpoint(path)
        self.path, self.weights = path, content.get("state_dict", content)
        if (card := stored_card(content, path)) is None:
            raise InputError(f"{path} does not name its classes. Start from a model.pth.")
        self.card = card

    def with_its_network(self, settings: Config) -> Config:
        """A config's network may have changed since it trained this model. The weights decide."""
        stored, own = self.card.model, settings.model
        if not _methods(own) or _methods(stored) != _methods(own):
            return settings
        if _network(own, 1, scope_of(settings)).state_dict().keys() <= self.weights.keys():
            return settings
        trust.admit(self.card, self.path)
        say(f"The config's network does not fit {self.path}, so that model's own is trained.")
        settings = copy.deepcopy(settings)
        settings.model = fitted_config(stored, len(self.card.classes))
        return settings

    def filler(self, card: ModelCard) -> Callable[[nn.Module], None]:
        # The per-class weights are the tensors whose shape changes when a class is added.
        wider = _network(card.model, len(card.classes) + 1, card.scope)
        widen_first_convolution(wider, card.preprocessing.band_choice)
        shapes = {name: tensor.shape for name, tensor in wider.state_dict().items()}
        bands = card.preprocessing.band_choice
        names = list(bands.names or [None] * bands.channels)
        return _Filler(
            self.path, self.weights, list(self.card.classes), list(card.classes), shapes, names
        )


@dataclass(frozen=True)
class _Filler:
    """Outputs for a class that both models have keep their weights."""

    path: Path
    weights: dict[str, Any]
    old: list[str]
    new: list[str]
    wider_shapes: dict[str, torch.Size]
    band_names: list[str | None]

    def __call__(self, model: nn.Module) -> None:
        names = [matching_name(self.old, name) for name in self.new]
        shared = {new: self.old.index(name) for new, name in enumerate(names) if name in self.old}
        weights = dict(self.weights)
        for name, fresh in model.state_dict().items():
            if fresh.shape != self.wider_shapes[name] and name in weights:
                layer = model.get_submodule(name.rpartition(".")[0])
                weights[name] = self._by_class(name, layer, fresh.cpu().clone(), shared)
            elif (
                fresh.ndim == 4
                and name in weights
                and weights[name].shape[1] == 3 != fresh.shape[1]
            ):
                weights[name] = widened(weights[name], self.band_names)
        load_weights(model, weights, self.path)
        say(f"Starting from {self.path}, which knows {len(shared)} of the {len(self.new)} classes.")

    def _by_class(
        self, name: str, layer: nn.Module, fresh: Tensor, shared: dict[int, int]
    ) -> Tensor:
        stored, old, new = self.weights[name], len(self.old), len(self.new)
        per_class = self.wider_shapes[name][0] - len(fresh)
        if per_class < 1 or stored.shape != (
            len(fresh) + per_class * (old - new),
            *fresh.shape[1:],
        ):
            return stored

        def rows(label: int, count: int) -> Tensor:
            # These layers keep each class's outputs together. A convolution's go anchor by anchor.
            if isinstance(layer, nn.Linear | SubPixelConv):
                return label * per_class + torch.arange(per_class)
            return label + torch.arange(per_class) * (len(fresh) // per_class - new + count)

        # What is left over is the background, which comes last.
        background = len(fresh) // per_class > new
        for target, source in (shared | ({new: old} if background else {})).items():
            fresh[rows(target, new)] = stored[rows(source, old)].to(fresh.dtype)
        return fresh
