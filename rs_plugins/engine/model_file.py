"""Reading and writing ``model.pth`` (a card and tensors), and opening other checkpoints."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS
from torch import Tensor

from rs_plugins.engine import configs, stock_pipelines, trust
from rs_plugins.engine.checkpoints import read_checkpoint, write_checkpoint
from rs_plugins.engine.networks import fitted_config
from rs_plugins.errors import InputError
from rs_plugins.inference.card import ACCELERATE, ModelCard, declared_by_network
from rs_plugins.inference.tasks import TASKS
from rs_plugins.inference.tasks.detection import DetectionTask
from rs_plugins.tiling.preprocessing import Preprocessing

Weights = Mapping[str, Tensor]


def write_model(path: Path, card: ModelCard, weights: Weights) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    write_checkpoint(path, dict(card.as_data(), state_dict=tensors))


def read_model(path: Path) -> tuple[ModelCard, Weights]:
    content = read_checkpoint(path)
    weights = content.pop("state_dict", {})
    card = ModelCard.from_data(content, path)
    trust.import_if_trusted(card, path)
    return card, weights


def stored_card(content: Mapping[str, Any], path: Path) -> ModelCard | None:
    """The card in one of our files, or a minimal one from the classes in MMEngine's checkpoint."""
    data = content.get("card") or content
    if "format_version" in data:
        return ModelCard.from_data({key: data[key] for key in data if key != "state_dict"}, path)
    meta = content.get("meta") or {}
    about = {key.lower(): value for key, value in (meta.get("dataset_meta") or meta).items()}
    classes = configs.as_names(content.get("classes") or about.get("classes"))
    preprocessing = Preprocessing(**(content.get("preprocessing") or {}))
    return ModelCard(classes, preprocessing=preprocessing) if classes else None


def _config_classes(config: Config) -> list[str]:
    """The classes given to the validation dataset, or else those of its type's ``METAINFO``."""
    if not config.get("val_dataloader"):
        return []
    dataset = configs.dataset_of(config, "val")
    with DATASETS.switch_scope_and_registry(configs.scope_of(config)) as datasets:
        kind = datasets.get(dataset.get("type", ""))
    return configs.classes_in(dataset) or list(getattr(kind, "METAINFO", {}).get("classes", ()))


def configured_preprocessing(config: Config, *phases: str) -> dict[str, Any]:
    """The preprocessing that a stock test pipeline implies, overridden by explicit settings."""
    loops = [config.get(f"{phase}_cfg") or {} for phase in phases]
    is_ours = any(configs.type_of(loop) == "SceneLoop" for loop in loops)
    implied = {} if is_ours else stock_pipelines.preprocessing_of(config, *phases)
    return implied | _explicit_preprocessing(config, *phases)


def _explicit_preprocessing(config: Config, *phases: str) -> dict[str, Any]:
    given = ((config.get(f"{phase}_cfg") or {}).get("preprocessing") for phase in phases)
    return dict(next(filter(None, given), {}))


def card_for(config: Config, base: ModelCard) -> ModelCard:
    """``base`` with the config's network and task."""
    channels = base.preprocessing.band_choice.channels
    model = fitted_config(config.model, len(base.classes), channels)
    imports = [*configs.imports_of(config), *trust.defining_modules(model)]
    imports += [ACCELERATE] * (ACCELERATE in sys.modules or ACCELERATE in base.imports)
    # A density network implies its task, so its config need not declare one.
    given, implied = config.get("task"), declared_by_network(model)
    detectors = [name for name, task in TASKS.items() if issubclass(task, DetectionTask)]
    if given and given not in ([implied["kind"]] if implied else detectors):
        raise InputError(
            f"The task {given!r} does not suit this network. A detector gives 'boxes' or 'points', "
            "and a DensityCounter a 'density'."
        )
    declared: dict[str, Any] = dict(kind=given or base.kind) | implied
    scope, imports = configs.scope_of(config), list(dict.fromkeys(imports))
    return replace(base, model=model.to_dict(), scope=scope, imports=imports, **declared)


def with_config(
    content: Mapping[str, Any], path: Path, config: Config
) -> tuple[ModelCard, Weights]:
    """The card and weights of a checkpoint, ours or a stock one, read with its config."""
    card = stored_card(content, path) or ModelCard(_config_classes(config))
    if not card.classes:
        raise InputError(
            f"{path} does not name its classes. Give them as val_dataloader.dataset.classes."
        )
    if content.get("card") or content.get("preprocessing"):
        settings = asdict(card.preprocessing) | _explicit_preprocessing(config, "test", "val")
    else:
        settings = configured_preprocessing(config, "test", "val")
        card = replace(card, upright=stock_pipelines.learns_upright_boxes(config))
    card = card_for(config, replace(card, preprocessing=Preprocessing(**settings)))
    if ACCELERATE in card.imports:
        import rs_plugins.accelerate  # noqa: F401
    return card, content.get("state_dict", content)
