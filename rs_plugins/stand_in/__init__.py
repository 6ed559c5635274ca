"""Stands in for mmcv's compiled extension where there is none, with our ops and torchvision's."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from rs_plugins.errors import InstallError
from rs_plugins.import_hooks import EXTENSION, STAND_IN

COMPILE_MMCV = (
    "Build mmcv for this torch: `pip uninstall -y mmcv-lite && pip install --no-deps "
    "--no-build-isolation onedl-mmcv`, or run `make install-compiled` in the rs-plugins folder."
)


def in_use() -> bool:
    return getattr(import_module(EXTENSION).__spec__, "origin", None) == STAND_IN


def missing(name: str) -> InstallError:
    return InstallError(
        f"This model needs mmcv's compiled op {name}, and rs-plugins has none like it. "
        + COMPILE_MMCV
    )


def fill_extension(extension: Any) -> None:
    """Give an empty ``mmcv._ext`` every name. An op that we lack raises only when it is called."""

    def any_op(name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*arguments: Any, **options: Any) -> None:
            raise missing(name.removesuffix("_forward"))

        return refuse

    def nms(*arguments: Any, **options: Any) -> Any:
        from rs_plugins.stand_in.functions import nms_indices

        return nms_indices(*arguments, **options)

    extension.__getattr__ = any_op
    extension.get_compiler_version = extension.get_compiling_cuda_version = lambda: "n/a"
    extension.nms = nms


def fill_ops() -> None:
    """Replace the functions that would call the extension, before anything else imports them."""
    if EXTENSION in sys.modules and in_use():
        from rs_plugins.stand_in import replacing

        replacing.replace_native_ops()
        replacing.replace_other_ops()
