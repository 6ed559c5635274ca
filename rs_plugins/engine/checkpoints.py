"""Reading and writing torch files without running code from them."""

import contextlib
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rs_plugins.errors import InputError
from rs_plugins.formats.outputs import staged

# MMEngine pickles its log history into every checkpoint. None of it is needed, or rebuilt.
_LOG_HISTORY_NAMES = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    "numpy.ndarray",
    "numpy.dtype",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
)


class _Skipped:
    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Open our files and MMEngine's with ``weights_only=True``."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Training leaves model.pth in its work folder.")
    stand_ins: list[Any] = [(_Skipped, name) for name in _LOG_HISTORY_NAMES]
    # Before 2.6 torch cannot be given stand-ins, and opens only our own files this way.
    skipping = (
        torch.serialization.safe_globals(stand_ins)
        if torch.__version__ >= "2.6"
        else contextlib.nullcontext()
    )
    try:
        with skipping:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged file can fail in any way inside the unpickler.
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{path} is damaged, is not a checkpoint, or holds more than tensors and plain data, "
            "which is never loaded. Copy it again, or use the model.pth that training left."
        )
    return content


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    with staged(path.parent) as scratch:
        torch.save(content, scratch / path.name)


def load_weights(model: nn.Module, weights: dict[str, Any], source: Path) -> None:
    """Load every tensor of the model, or refuse: a partly loaded model gives wrong results."""
    for name, tensor in model.state_dict().items():
        stored = weights.get(name)
        if getattr(stored, "shape", None) != tensor.shape:
            found = (
                f"has shape {tuple(stored.shape)}, not {tuple(tensor.shape)}"
                if torch.is_tensor(stored)
                else "is missing"
            )
            raise InputError(
                f"{source} does not fit this model: {name} {found}. Use the config that trained it."
            )
    model.load_state_dict(weights, strict=False)
