"""Opening a model."""

from pathlib import Path

from rs_plugins.api.stack import load
from rs_plugins.inference.model import Model

PathLike = str | Path


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def load_model(path: PathLike, config: PathLike | None = None, device: str | None = None) -> Model:
    """Open a model. This needs no network or training data, and runs no code from the file.

    Args:
        path: A ``model.pth``, or with its ``config`` any checkpoint.
        config: Makes ``path`` any MMRotate or MMDetection checkpoint.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default the GPU, if there is one.
    """
    path = Path(path)
    files = load("engine.model_file")
    if config:
        card, weights = files.read_with_config(path, load("training.options").read_config(config))
    else:
        card, weights = files.read_model(path)
    place = load("engine.processes").chosen_device(device)
    return load("engine.torch_runner").torch_model(card, weights, place, path)
