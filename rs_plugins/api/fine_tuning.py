"""Starting from a trained model, for other classes."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from torch import Tensor, nn

from rs_plugins.api import configs
from rs_plugins.api.model import stored_classes
from rs_plugins.engine.checkpoints import load_weights, read_checkpoint
from rs_plugins.errors import InputError
from rs_plugins.formats.labels import spelt_as


class StartingPoint:
    """Fills a model from a checkpoint. Outputs for a class that both have keep their weights."""

    def __init__(self, path: Path, config: Config, classes: Sequence[str]) -> None:
        content = read_checkpoint(path)
        self.path, self.weights = path, content.get("state_dict", content)
        self.old, self.new = stored_classes(content), list(classes)
        if not self.old:
            raise InputError(f"{path} does not name its classes. Start from a model.pth.")
        # What grows with one more class is the classes' own.
        wider = copy.deepcopy(config)
        configs.size_heads(wider, len(classes) + 1)
        with DefaultScope.overwrite_default_scope(config.get("default_scope", "mmrotate")):
            state = MODELS.build(wider.model).state_dict()
        self.wider_shapes = {name: tensor.shape for name, tensor in state.items()}

    def __call__(self, model: nn.Module) -> None:
        names = [spelt_as(self.old, name) for name in self.new]
        shared = {new: self.old.index(name) for new, name in enumerate(names) if name in self.old}
        weights = dict(self.weights)
        for name, fresh in model.state_dict().items():
            if fresh.shape != self.wider_shapes[name] and name in weights:
                weights[name] = self._by_class(name, fresh.cpu().clone(), shared)
        load_weights(model, weights, self.path)
        logging.getLogger(__name__).warning(
            f"Starting from {self.path}, which knows {len(shared)} of the {len(self.new)} classes."
        )

    def _by_class(self, name: str, fresh: Tensor, shared: dict[int, int]) -> Tensor:
        stored, old, new = self.weights[name], len(self.old), len(self.new)
        per_class = self.wider_shapes[name][0] - len(fresh)
        if per_class < 1 or stored.shape != (
            len(fresh) + per_class * (old - new),
            *fresh.shape[1:],
        ):
            return stored

        def rows(label: int, count: int) -> Tensor:
            # Scores run anchor by anchor, and boxes class by class.
            if "reg" in name.rsplit(".", 2)[-2]:
                return label * per_class + torch.arange(per_class)
            return label + torch.arange(per_class) * (len(fresh) // per_class - new + count)

        # What is left over is the background, which comes last.
        background = len(fresh) // per_class > new
        for target, source in (shared | ({new: old} if background else {})).items():
            fresh[rows(target, new)] = stored[rows(source, old)].to(fresh.dtype)
        return fresh
