"""Reading and writing torch files without running code from them."""

import io
import pickle
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any
from unittest import mock

import torch
from torch import nn

from rs_plugins.errors import InputError
from rs_plugins.files.outputs import staged

# MMEngine pickles its log history into every checkpoint. These names load as empty placeholders.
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
_TENSOR_NAMES = (
    "collections.OrderedDict",
    "torch.Size",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_tensor_v2",
)


class _Skipped:
    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _TensorUnpickler(pickle.Unpickler):
    """For torch before 2.6, whose ``weights_only`` allows no placeholders and can be bypassed."""

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("__builtin__.", "builtins.")
        if path in _TENSOR_NAMES:
            return super().find_class(module, name)
        if path in (*_LOG_HISTORY_NAMES, "_codecs.encode"):
            return _Skipped
        raise pickle.UnpicklingError(path)


def _unpickled(file: Any) -> Any:
    if torch.__version__ >= "2.6":
        placeholders: list[Any] = [(_Skipped, name) for name in _LOG_HISTORY_NAMES]
        with torch.serialization.safe_globals(placeholders):
            return torch.serialization.load(file, map_location="cpu", weights_only=True)
    restricted = SimpleNamespace(
        __name__="pickle",
        Unpickler=_TensorUnpickler,
        load=lambda *args, **options: _TensorUnpickler(*args, **options).load(),
    )
    with warnings.catch_warnings():
        # After this warning torch would open the file as TorchScript, which is code.
        warnings.filterwarnings("error", "'torch.load' received a zip file")
        return torch.serialization.load(file, "cpu", restricted, weights_only=False)


def _tensors_in(file: str | Path | IO[bytes], *_: Any, **__: Any) -> dict[str, Any]:
    try:
        content = _unpickled(file)
    except Exception:  # A damaged file can fail in any way inside the unpickler.
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{file} is damaged, is not a checkpoint, or holds more than tensors and plain data, "
            "which is never loaded. Copy it again, or use the model.pth that training left."
        )
    return content


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read one of our checkpoints or MMEngine's, as tensors and plain data only."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Training leaves model.pth in its work folder.")
    return _tensors_in(path)


@contextmanager
def loading_only_tensors() -> Iterator[None]:
    """Make ``torch.load`` safe while MMEngine loads weights, since it would unpickle anything."""
    with mock.patch.object(torch, "load", _tensors_in):
        yield


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    # torch's own writer reports a full disk as an internal error.
    torch.save(content, buffer := io.BytesIO())
    with staged(path.parent) as scratch:
        (scratch / path.name).write_bytes(buffer.getbuffer())


def load_weights(model: nn.Module, weights: Mapping[str, Any], source: object) -> None:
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
