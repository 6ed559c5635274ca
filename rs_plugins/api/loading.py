"""Opening a model, and exporting it."""

from pathlib import Path
from typing import Any

from rs_plugins.api.stack import load
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import refuse_to_replace
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.exported import read_exported
from rs_plugins.inference.model import Model

PathLike = str | Path


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def load_model(path: PathLike, config: PathLike | None = None, device: str | None = None) -> Model:
    """Open a model. This needs no network or training data, and runs no code from the file.

    Args:
        path: A ``model.pth``, an exported ``.onnx``, or with its ``config`` any checkpoint.
        config: Makes ``path`` any MMRotate or MMDetection checkpoint.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default the GPU, if there is one.
    """
    path = Path(path)
    if path.suffix.lower() == ".onnx":
        if config:
            raise InputError(f"{path} holds all that it needs. Leave out --config.")
        return read_exported(path, device)
    card, weights = _read(path, config)
    place = load("engine.processes").chosen_device(device)
    return load("engine.torch_runner").torch_model(card, weights, place, path)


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
    load("training.export").export(*_read(model, config), model, out, optional_path(int8))


def _read(path: Path, config: PathLike | None) -> tuple[ModelCard, Any]:
    files = load("engine.model_file")
    if config:
        return files.read_with_config(path, load("training.options").read_config(config))
    return files.read_model(path)
