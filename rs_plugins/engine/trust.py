"""Deciding whether a model file is safe to build. A file alone can never make us import a module.

A model of registered types is always allowed. One that needs custom modules is allowed only if
this user trained it on this machine, or passes its config.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.registry import MODELS

from rs_plugins.engine.configs import nested_dicts, type_of
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import digest, staged, user_data_folder
from rs_plugins.inference.card import ACCELERATE, ModelCard, plain
from rs_plugins.registry import NAMES

_SCOPES = ("mmrotate", "mmdet")
# mmcv looks these names up outside the registries, and those of NMS with eval().
_OPS = {
    "nms": ("nms", "nms_rotated", "nms_quadri", "soft_nms"),
    "roi_layer": ("RoIAlign", "RoIPool", "RoIAlignRotated", "RiRoIAlignRotated"),
}
# Registered names that evaluate an argument, or load other models while they are built.
_FORBIDDEN = (
    "CameraMotionCompensation",
    "BertModel",
    "KnowledgeDistillationSingleStageDetector",
    "LAD",
    "TIMMBackbone",
)
_PACKAGES = ("rs_plugins", "mmcv", "mmdet", "mmengine", "mmrotate", "torch")


def _trust_file(card: ModelCard) -> Path:
    name = digest(plain(card.model), card.scope, list(card.imports))
    return user_data_folder() / "trained-here" / f"{name}.json"


def _custom_modules(card: ModelCard) -> list[str]:
    return [name for name in card.imports if name not in ("rs_plugins", ACCELERATE)]


def mark_trusted(card: ModelCard) -> bool:
    """Record that this user trained the model, if it needs custom code. Returns whether it does."""
    if not (_custom_modules(card) or _disallowed_name(card, _PACKAGES)):
        return False
    tops = (sys.modules.get(name.partition(".")[0]) for name in _custom_modules(card))
    files = [Path(file).resolve() for top in tops if (file := getattr(top, "__file__", None))]
    folders = [str(file.parents[file.stem == "__init__"]) for file in files]
    trust_file = _trust_file(card)
    with staged(trust_file.parent) as scratch:
        (scratch / trust_file.name).write_text(json.dumps([*folders, str(Path.cwd())]))
    return True


def import_if_trusted(card: ModelCard, source: Path) -> None:
    """Import the modules that the model needs, or refuse it if it names an untrusted type."""
    if (trust_file := _trust_file(card)).exists():
        sys.path += [each for each in json.loads(trust_file.read_text()) if each not in sys.path]
        for name in _custom_modules(card):
            try:
                import_module(name)
            except ImportError:
                raise InputError(
                    f"{source} needs the module {name}. Put it on PYTHONPATH."
                ) from None
    elif disallowed := _disallowed_name(card, None):
        raise InputError(
            f"{source} is not a valid model file here: it names {disallowed}, which is not a "
            "registered model type. If you trust its makers, give its config with --config, which "
            "imports what it needs."
        )
    if ACCELERATE in card.imports:
        import rs_plugins.accelerate  # noqa: F401


def _disallowed_name(card: ModelCard, packages: tuple[str, ...] | None) -> str | None:
    """The first type or scope that is not registered (by one of ``packages``, if given).

    MMEngine imports any dotted ``type`` that it is given, so only registered names are safe.
    """

    def search(value: Any, key: object) -> str | None:
        if isinstance(value, list | tuple):
            return next(filter(None, (search(child, key) for child in value)), None)
        if not isinstance(value, dict):
            return None
        if value.get("_scope_", _SCOPES[0]) not in _SCOPES:
            return f"the scope {value['_scope_']!r}"
        if "type" in value and not _is_allowed(value["type"], key, packages):
            return f"the type {value['type']!r}"
        return next(filter(None, (search(child, name) for name, child in value.items())), None)

    return search(dict(plain(card.model), _scope_=card.scope), "model")


def _is_allowed(name: str, key: object, packages: tuple[str, ...] | None) -> bool:
    if key in _OPS:
        return name in _OPS[str(key)]
    scope, _, bare = str(name).rpartition(".")
    if scope not in ("", *_SCOPES) or bare in _FORBIDDEN:
        return False
    if not scope and any(bare in NAMES[each] for each in ("MODELS", "TASK_UTILS")):
        return True
    for package in [scope] if scope else _SCOPES:
        registries = import_module(f"{package}.registry")
        for registry in (registries.MODELS, registries.TASK_UTILS):
            registry.import_from_location()
            if found := registry.module_dict.get(bare) or registry.root.module_dict.get(bare):
                return not packages or found.__module__.partition(".")[0] in packages
    return False


def defining_modules(model: Any) -> list[str]:
    """The custom modules that registered any type in this model's config."""
    tables = [MODELS.module_dict, *(each.module_dict for each in MODELS.children.values())]
    found = (table.get(type_of(part)) for part in nested_dicts(model) for table in tables)
    names = {each.__module__ for each in found if each} - {"__main__"}
    return sorted(name for name in names if name.partition(".")[0] not in _PACKAGES)
