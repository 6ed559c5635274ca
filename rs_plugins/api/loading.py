"""Opening a model, and exporting it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rs_plugins.api.stack import require_stack
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import refuse_to_replace
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.runners.onnx import load_onnx

PathLike = str | Path


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"A file's path is needed here, not a {type(path).__name__}. Save it first."
        )
    return Path(path)


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else as_path(path)


def _read_checkpoint(path: Path, config: PathLike | None) -> tuple[ModelCard, Mapping[str, Any]]:
    require_stack()
    from rs_plugins.engine.checkpoints import read_checkpoint
    from rs_plugins.engine.model_file import read_model, with_config
    from rs_plugins.training.settings import read_config

    return (
        with_config(read_checkpoint(path), path, read_config(config))
        if config
        else read_model(path)
    )


def _load_checkpoint(path: Path, options: Options) -> Model:
    card, weights = _read_checkpoint(path, options.config)
    from rs_plugins.engine.distributed import torch_device
    from rs_plugins.engine.torch_runner import torch_model

    return torch_model(card, weights, torch_device(options.device), path)


# A file's suffix chooses its loader. Checkpoints go by many suffixes, so any other is read as one.
LOADERS: dict[str, Callable[[Path, Options], Model]] = {
    ".onnx": load_onnx,
    ".pth": _load_checkpoint,
}


def load_model(path: PathLike, config: PathLike | None = None, device: str | None = None) -> Model:
    """Open a model. This needs no network or training data, and runs no code from the file.

    Args:
        path: A ``model.pth``, an exported ``.onnx``, or with its ``config`` any checkpoint.
        config: Makes ``path`` any MMRotate or MMDetection checkpoint.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default the GPU, if there is one.
    """
    loader = LOADERS.get(Path(path).suffix.lower(), _load_checkpoint)
    return loader(Path(path), Options(config=config, device=device))


def _is_on(device: str, wanted: str | None) -> bool:
    return wanted in (None, device, device.partition(":")[0])


def model_for(model: Model | PathLike, options: Options) -> Model:
    """The model, loaded if need be, and set to run with these options."""
    if not isinstance(model, Model):
        model = load_model(model, options.config, options.device)
    elif options.config or not _is_on(model.options.device or "cpu", options.device):
        raise InputError(
            f"The model is already loaded, on the device {model.options.device}. Give the device "
            "and the config to load_model."
        )
    own = model.options
    if options.tile_size is None and options.tile_overlap is None:
        options = replace(options, tile_size=own.tile_size, tile_overlap=own.tile_overlap)
    return replace(model, options=replace(options, device=own.device))


def export(
    model: PathLike,
    out: PathLike,
    *,
    config: PathLike | None = None,
    int8: PathLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write a trained model as one ONNX file, once its output has been compared with torch's.

    Args:
        model: The ``model.pth`` of the fast detector, APE or ASPDNet.
        out: The ``.onnx`` file to write.
        config: Makes ``model`` any checkpoint of that config.
        int8: A dataset on which to calibrate 8-bit convolutions, for the fast detector. They are
            refused if they cost 0.01 of mAP on its ``val``.
        overwrite: Replace that file.
    """
    model, out = Path(model), Path(out)
    if out.suffix.lower() != ".onnx":
        raise InputError(f"The name of an exported model must end in .onnx, and {out} does not.")
    if not overwrite:
        refuse_to_replace([out], "Choose another --out, or pass --overwrite.")
    card, weights = _read_checkpoint(model, config)
    from rs_plugins.export.onnx_file import write_onnx

    write_onnx(card, weights, model, out, optional_path(int8))
