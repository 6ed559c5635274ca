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
    def any_op(name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*arguments: Any, **options: Any) -> None:
            raise missing(name.removesuffix("_forward"))

        return refuse

    extension.__getattr__ = any_op
    extension.get_compiler_version = extension.get_compiling_cuda_version = lambda: "n/a"
    extension.nms = lambda *arguments, **options: _functions().nms_indices(*arguments, **options)


def _functions() -> Any:
    return import_module("rs_plugins.stand_in.functions")


def fill_ops() -> None:
    """Replaces the functions that would call the extension, before anything else imports them."""
    if EXTENSION in sys.modules and in_use():
        replacing = import_module("rs_plugins.stand_in.replacing")
        replacing.replace_native_ops()
        replacing.replace_other_ops()
