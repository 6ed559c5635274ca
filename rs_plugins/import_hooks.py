"""Hooks that run when OpenMMLab is imported, so that we need not import it ourselves.

An install also runs a copy of this module when Python starts, since MMRotate's own scripts import
mmcv's ops before they read a config. So it may use only what Python has loaded by then.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder

# module -> the module and function to call once it has been imported
_AFTERWARDS: dict[str, tuple[str, str]] = {}
EXTENSION, STAND_IN = "mmcv._ext", "rs-plugins"


def _call(module: str, function: str) -> None:
    __import__(module)
    getattr(sys.modules[module], function)()


class _MissingExtension:
    """Loads our stand-in as ``mmcv._ext``, where mmcv has no compiled extension."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        from rs_plugins.stand_in import fill_extension

        fill_extension(module)


class _Finder:
    def find_spec(self, name: str, path: list[str] | None, target: object = None) -> object:
        if name == EXTENSION:
            loader = _MissingExtension()
            return PathFinder.find_spec(name, path) or ModuleSpec(name, loader, origin=STAND_IN)  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path) if name in _AFTERWARDS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: object) -> None:
                execute(module)  # type: ignore[arg-type]
                _call(*_AFTERWARDS[name])

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec


def after_import(name: str, module: str, function: str) -> None:
    """Call the function once the submodule ``name`` has been imported, or now if it has been."""
    _AFTERWARDS[name] = module, function
    if sys.modules.get(name):
        _call(module, function)


sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
_AFTERWARDS["mmcv.ops"] = "rs_plugins.stand_in", "fill_ops"
