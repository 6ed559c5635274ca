"""A trained model, ready to detect."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import ConfigDict
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from rs_plugins.api.configs import PathLike
from rs_plugins.api.model_file import ModelFile
from rs_plugins.engine.checkpoints import load_weights
from rs_plugins.engine.detector import Detector
from rs_plugins.engine.precision import prefer_channels_last
from rs_plugins.errors import InputError
from rs_plugins.formats.images import read_image
from rs_plugins.formats.objects import Objects

# For a class that validation gave no threshold.
DEFAULT_THRESHOLD = 0.5


def build_network(
    config: dict[str, Any], scope: str, weights: dict[str, Any], source: Path
) -> nn.Module:
    """The network with all its weights, on the best device."""
    with DefaultScope.overwrite_default_scope(scope):
        network = revert_sync_batchnorm(MODELS.build(ConfigDict(config)))
    load_weights(network, weights, source)
    if get_device() == "cpu":
        prefer_channels_last(network)
    return network.to(get_device())


class Model:
    """What :func:`load_model` returns."""

    def __init__(self, file: ModelFile, source: Path) -> None:
        self.classes = list(file.classes)
        self.score_thresholds = {
            name: file.score_thresholds.get(name, DEFAULT_THRESHOLD) for name in file.classes
        }
        self.ground_resolution = file.ground_resolution
        self._detector = Detector(
            build_network(file.model, file.scope, file.state_dict, source), file.preprocessing
        )

    def detect(self, image: PathLike | np.ndarray) -> Objects:
        """Every detection, doubtful ones too, in a file or an ``(H, W, 3)`` 8-bit RGB array."""
        if not isinstance(image, np.ndarray):
            image = read_image(Path(image))
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(
                f"An image array must be (H, W, 3) uint8 RGB, not {image.shape} {image.dtype}."
            )
        return self._detector(image)

    def confident(self, objects: Objects) -> Objects:
        """The detections at or above their class's threshold."""
        return objects[
            objects.scores >= np.array(list(self.score_thresholds.values()))[objects.labels]
        ]


def load_model(path: PathLike) -> Model:
    """Open a ``model.pth``. This needs no network or training data, and runs no code from it."""
    return Model(ModelFile.read(Path(path)), Path(path))
