"""Fine-tuning: starting from a trained model, possibly with other classes or bands."""

import copy
from collections.abc import Callable, Mapping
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
from rs_plugins.models.fast.layers import SubPixelConv
from rs_plugins.progress import say
from rs_plugins.registry import NAMES


def _network(model: Mapping[str, Any], class_count: int, scope: str) -> nn.Module:
    with DefaultScope.overwrite_default_scope(scope):
        return MODELS.build(fitted_config(plain(model), class_count))


def _methods(model: Mapping[str, Any]) -> set[str]:
    """Which of our methods, such as ``ape``, the model's config uses parts of."""
    modules = (NAMES["MODELS"].get(type_of(part)) for part in nested_dicts(model))
    return {module.split(".")[1] for module in modules if module} - {"common"}


class PretrainedModel:
    """The model that ``--from`` names."""

    def __init__(self, path: Path) -> None:
        content = read_checkpoint(path)
        self.path, self.weights = path, content.get("state_dict", content)
        if (card := stored_card(content, path)) is None:
            raise InputError(f"{path} does not name its classes. Start from a model.pth.")
        self.card = card

    def compatible_config(self, config: Config) -> Config:
        """Use the stored network if the config's is the same method but no longer fits it."""
        stored, own = self.card.model, config.model
        if not _methods(own) or _methods(stored) != _methods(own):
            return config
        if _network(own, 1, scope_of(config)).state_dict().keys() <= self.weights.keys():
            return config
        trust.import_if_trusted(self.card, self.path)
        say(f"The config's network does not fit {self.path}, so that model's own is trained.")
        config = copy.deepcopy(config)
        config.model = fitted_config(stored, len(self.card.classes))
        return config

    def weight_loader(self, card: ModelCard) -> Callable[[nn.Module], None]:
        """A function that loads these weights into the new model that ``card`` describes.

        The outputs for a class that both models have keep their weights.
        """
        # The per-class weights are the tensors whose shape changes when a class is added.
        wider = _network(card.model, len(card.classes) + 1, card.scope)
        bands = card.preprocessing.band_choice
        widen_first_convolution(wider, bands)
        wider_shapes = {name: tensor.shape for name, tensor in wider.state_dict().items()}
        known, count = self.card.classes, len(card.classes)
        names = [matching_name(known, name) for name in card.classes]
        shared = {new: known.index(name) for new, name in enumerate(names) if name in known}

        def load(model: nn.Module) -> None:
            weights = dict(self.weights)
            for name, fresh in model.state_dict().items():
                if name not in weights:
                    continue
                if fresh.shape != wider_shapes[name]:
                    layer = model.get_submodule(name.rpartition(".")[0])
                    per_class = wider_shapes[name][0] - len(fresh)
                    weights[name] = _with_shared_classes(
                        layer, weights[name], fresh, per_class, shared, len(known), count
                    )
                elif fresh.ndim == 4 and weights[name].shape[1] == 3 != fresh.shape[1]:
                    weights[name] = widened(weights[name], bands)
            load_weights(model, weights, self.path)
            say(f"Starting from {self.path}, which knows {len(shared)} of the {count} classes.")

        return load


def _with_shared_classes(
    layer: nn.Module,
    stored: Tensor,
    fresh: Tensor,
    per_class: int,
    shared: dict[int, int],
    old: int,
    new: int,
) -> Tensor:
    """``fresh``, for ``new`` classes, with the shared rows of ``stored``, for ``old`` classes."""
    stored_shape = len(fresh) + per_class * (old - new), *fresh.shape[1:]
    if per_class < 1 or stored.shape != stored_shape:
        return stored
    # The outputs that belong to no class are for the background, which comes last.
    fresh, extra = fresh.cpu().clone(), len(fresh) // per_class - new

    def rows(label: int, count: int) -> Tensor:
        # These layers keep each class's outputs together. A convolution orders them by anchor.
        if isinstance(layer, nn.Linear | SubPixelConv):
            return label * per_class + torch.arange(per_class)
        return label + torch.arange(per_class) * (count + extra)

    for target, source in (shared | ({new: old} if extra > 0 else {})).items():
        fresh[rows(target, new)] = stored[rows(source, old)].to(fresh.dtype)
    return fresh
