"""Reading a config file, and searching it. Nothing here changes a config."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from mmengine.config import Config, ConfigDict

import rs_plugins
from rs_plugins.errors import InputError

_OUR_BASES = "rs_plugins::"
_stock_base_path = Config._get_cfg_path


def packaged_configs() -> Path:
    """Our configs' folder: in the package after a regular install, or beside it in a checkout."""
    package = Path(rs_plugins.__file__).parent
    return package / ".mim/configs" if (package / ".mim").is_dir() else package.parent / "configs"


def _located(path: str | Path) -> Path:
    """The file at this path, or else the packaged config with this name."""
    if Path(path).is_file():
        return Path(path)
    for packaged in packaged_configs().glob("*/*.py"):
        if str(path) in (packaged.name, packaged.stem):
            return packaged
    raise InputError(f"The config {path} does not exist. Ours are in {packaged_configs()}.")


def _base_path(base: str, filename: str) -> tuple[str, str | None]:
    """Resolve a ``_base_`` path that starts with ``rs_plugins::``.

    MMEngine's own method would also set the config's scope to ours, which has no registries.
    """
    if not base.startswith(_OUR_BASES):
        return _stock_base_path(base, filename)
    return str(packaged_configs() / base.removeprefix(_OUR_BASES)), None


def config_file(path: str | Path) -> Config:
    located = _located(path)
    try:
        # MMEngine has no hook for resolving `_base_` paths.
        with mock.patch.object(Config, "_get_cfg_path", staticmethod(_base_path)):
            config = Config.fromfile(located)
    except (OSError, SyntaxError, ImportError, KeyError, NameError, TypeError) as error:
        raise InputError(f"The config {path} cannot be read: {error}") from None
    if "model" not in config:
        raise InputError(f"The config {path} has no `model`.")
    return config


def nested_dicts(value: Any, skipping: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = [child for key, child in value.items() if key not in skipping]
    if isinstance(value, list | tuple):
        for child in value:
            yield from nested_dicts(child, skipping)


def type_of(part: Any) -> str:
    """The registered name in a config dictionary's ``type``, without its scope."""
    kind = part.get("type", "") if isinstance(part, Mapping) else ""
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]


def parts_in(settings: Any, *types: str) -> list[dict[str, Any]]:
    return [part for part in nested_dicts(settings) if type_of(part) in types]


def datasets_in(loader: Any) -> list[Any]:
    """The settings of every dataset that reads files, inside any wrappers."""
    inner = [loader["dataset"]] if "dataset" in loader else loader.get("datasets")
    return [leaf for each in inner for leaf in datasets_in(each)] if inner else [loader]


def dataset_in(loader: Any) -> Any:
    return datasets_in(loader)[0]


def pipelines_in(settings: Any) -> list[tuple[dict[str, Any], str]]:
    """Every pipeline, as the dataset, wrapper or hook that holds it and its key there."""
    keys = "pipeline", "switch_pipeline"
    return [(part, key) for part in nested_dicts(settings) for key in keys if part.get(key)]


def without_steps(steps: Sequence[Any], *types: str) -> list[Any]:
    """A pipeline without these transforms, even inside wrappers such as ``RandomApply``."""
    kept: list[Any] = []
    for step in steps:
        if isinstance(step, list | tuple):
            kept.append(without_steps(step, *types))
        elif inner := step.get("transforms"):
            inner = [inner] if isinstance(inner, Mapping) else inner
            kept.append({**step, "transforms": without_steps(inner, *types)})
        elif type_of(step) not in types:
            kept.append(step)
    return kept


def metrics_in(config: Config, phase: str) -> list[Mapping[str, Any]]:
    """An evaluator is one metric, or a list of them."""
    evaluator = config.get(f"{phase}_evaluator") or config.get("val_evaluator") or {}
    evaluator = evaluator.get("metrics", evaluator) if isinstance(evaluator, Mapping) else evaluator
    return [evaluator] if isinstance(evaluator, Mapping) else list(evaluator)


def dataset_of(config: Config, phase: str) -> ConfigDict:
    if not (loader := config.get(f"{phase}_dataloader")):
        raise InputError(f"The config has no {phase}_dataloader.")
    return dataset_in(loader)


def classes_in(dataset: Mapping[str, Any]) -> list[str]:
    return as_names(dataset.get("classes") or (dataset.get("metainfo") or {}).get("classes"))


def as_names(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names or ()))


def imports_of(config: Config) -> list[str]:
    return as_names((config.get("custom_imports") or {}).get("imports"))


def scope_of(config: Config) -> str:
    return config.get("default_scope") or "mmrotate"


def is_boosted(config: Config) -> bool:
    """Whether it trains by boosting, as ORSIm does, and not by gradient descent."""
    return "boosting" in config
