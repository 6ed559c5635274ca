"""``model.pth``: tensors and plain data, and all that `predict` needs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from rs_plugins.engine.checkpoints import read_checkpoint, write_checkpoint
from rs_plugins.errors import InputError
from rs_plugins.scenes.preprocessing import Preprocessing

FORMAT_VERSION = 1
MAX_CONFIG_DEPTH = 32
MAX_CONFIG_VALUES = 100_000

_SCOPES = ("mmrotate", "mmdet")
# These fetch or unpickle other files, and the weights are in this one.
_WEIGHT_SOURCES = ("init_cfg", "pretrained", "checkpoint_path")
# mmcv looks these up outside the registries, the NMS names by eval().
_OPS = {
    "nms": ("nms", "nms_rotated", "nms_quadri", "soft_nms"),
    "roi_layer": ("RoIAlign", "RoIPool", "RoIAlignRotated", "RiRoIAlignRotated"),
}
# Registered names that evaluate an argument, or load other models while they are built.
_NEVER = (
    "CameraMotionCompensation",
    "BertModel",
    "KnowledgeDistillationSingleStageDetector",
    "LAD",
    "TIMMBackbone",
)


@dataclass(frozen=True)
class ModelFile:
    model: dict[str, Any]
    """The model's config."""
    scope: str
    state_dict: dict[str, Tensor]
    classes: list[str]
    preprocessing: Preprocessing
    ground_resolution: float | None
    """The training images' median, in metres a pixel, where their labels gave it."""
    score_thresholds: dict[str, float]

    def write(self, path: Path) -> None:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        content |= dict(
            format_version=FORMAT_VERSION,
            model=_plain(self.model),
            state_dict={
                name: tensor.cpu().contiguous() for name, tensor in self.state_dict.items()
            },
            preprocessing=_plain(asdict(self.preprocessing)),
        )
        write_checkpoint(path, content)

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        content = read_checkpoint(path)
        version = content.pop("format_version", None)
        if not isinstance(version, int):
            raise InputError(
                f"{path} is not an rs-plugins model. Use the model.pth that training left, or "
                "give this checkpoint's config with --config."
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, from a newer release. Upgrade rs-plugins."
            )
        try:
            if content["scope"] not in _SCOPES:
                raise ValueError(f"its scope is not one of {_SCOPES}")
            model = _plain(content["model"])
            _check_types(model, "model")
            content.update(model=model, preprocessing=Preprocessing(**content["preprocessing"]))
            return cls(**content)
        except (KeyError, TypeError, ValueError) as fault:
            raise InputError(f"{path} is not a valid model file: {fault}.") from None


def _plain(config: Any) -> Any:
    """A copy in built-in types, without the entries that name other weights."""
    budget = iter(range(MAX_CONFIG_VALUES))

    def copy(value: Any, depth: int) -> Any:
        if depth > MAX_CONFIG_DEPTH or next(budget, None) is None:
            raise InputError(
                f"a config may nest {MAX_CONFIG_DEPTH} deep and hold {MAX_CONFIG_VALUES} values"
            )
        if isinstance(value, Mapping):
            return {
                key: copy(child, depth + 1)
                for key, child in value.items()
                if key not in _WEIGHT_SOURCES
            }
        if isinstance(value, list | tuple | range):
            return (tuple if isinstance(value, tuple) else list)(
                copy(child, depth + 1) for child in value
            )
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise InputError(
            f"a model's config must be plain data, and this one holds a {type(value).__name__}"
        )

    return copy(config, 0)


def _check_types(value: Any, key: object) -> None:
    """MMEngine imports any dotted `type` that it is given, so only registered names may pass."""
    if isinstance(value, list | tuple):
        for child in value:
            _check_types(child, key)
    elif isinstance(value, dict):
        if value.get("_scope_", _SCOPES[0]) not in _SCOPES:
            raise ValueError(f"it names the scope {value['_scope_']!r}")
        if "type" in value and not _is_allowed(value["type"], key):
            raise ValueError(
                f"it names the type {value['type']!r}, which is not a registered model type"
            )
        for child_key, child in value.items():
            _check_types(child, child_key)


def _is_allowed(name: str, key: object) -> bool:
    if key in _OPS:
        return name in _OPS[str(key)]
    scope, _, bare = str(name).rpartition(".")
    if scope not in ("", *_SCOPES) or bare in _NEVER:
        return False
    for package in [scope] if scope else _SCOPES:
        registries = import_module(f"{package}.registry")
        for registry in (registries.MODELS, registries.TASK_UTILS):
            registry.import_from_location()
            if bare in registry.module_dict or bare in registry.root.module_dict:
                return True
    return False
