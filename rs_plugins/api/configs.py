"""Reading a config, and fitting it to a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config, ConfigDict

import rs_plugins
from rs_plugins.errors import InputError
from rs_plugins.formats.layout import subfolder

PathLike = str | Path
_DATASET_SETTINGS = ("pipeline", "indices", "test_mode")


def packaged_configs() -> Path:
    """Inside the package after a regular install, and beside it in a checkout."""
    package = Path(rs_plugins.__file__).parent
    return package / ".mim/configs" if (package / ".mim").is_dir() else package.parent / "configs"


def read_config(path: PathLike, options: Mapping[str, Any] | None = None) -> Config:
    if not Path(path).is_file():
        raise InputError(f"The config {path} does not exist. Ours are in {packaged_configs()}.")
    try:
        config = Config.fromfile(path)
        config.merge_from_dict(dict(options or {}))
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


def _holder(loader: ConfigDict) -> ConfigDict:
    """The dict whose `dataset` reads files, inside any wrappers."""
    while "dataset" in loader.dataset:
        loader = loader.dataset
    return loader


def dataset_of(config: Config, split: str) -> ConfigDict:
    loader = config.get(f"{split}_dataloader")
    if not loader:
        raise InputError(f"The config has no {split}_dataloader.")
    return _holder(loader).dataset


def use_data(config: Config, split: str, data: PathLike | None) -> Path:
    """Make the split a ``SceneDataset``, in ``data`` if that is given, and return its folder."""
    dataset = dataset_of(config, split)
    if dataset.get("type") != "SceneDataset":
        if data is None:
            raise InputError(
                f"The config's {split} dataset is not a SceneDataset. Pass --data DIR."
            )
        kept = {key: dataset[key] for key in _DATASET_SETTINGS if key in dataset}
        dataset.clear()
        # Stock datasets learn from difficult objects; stock heads teach ignored ones as background.
        dataset.update(type="SceneDataset", ignore_difficult=False, **kept)
    if data is not None:
        dataset.update(data_root=str(subfolder(Path(data), split)), classes=None, metainfo=None)
    if not dataset.get("data_root"):
        raise InputError(
            "This config names no dataset. Pass --data DIR, a folder that holds train/ and val/."
        )
    # The stock loader reads 16-bit images as nearly black, and `predict` would not.
    for step in nested_dicts(config[f"{split}_dataloader"]):
        if str(step.get("type")).endswith("LoadImageFromFile"):
            step.clear()
            step.update(type="LoadScene")
    return Path(dataset.data_root)


def use_scene_validation(config: Config) -> None:
    """Score by the official protocol and by `predict`'s path, whatever the config came with."""
    if (config.get("val_cfg") or {}).get("type") != "SceneLoop":
        steps = dataset_of(config, "val").get("pipeline", [])
        sizes = [
            step["scale"]
            for step in steps
            if str(step["type"]).endswith("Resize") and "scale" in step
        ]
        config.val_cfg = dict(type="SceneLoop", preprocessing=dict(fit=sizes[0] if sizes else None))
    evaluator = config.get("val_evaluator")
    if not isinstance(evaluator, dict) or evaluator.get("type") != "SceneMetric":
        config.val_evaluator = dict(type="SceneMetric")


def size_heads(config: Config, class_count: int) -> None:
    for part in nested_dicts(config.model, skipping=("backbone", "rpn_head")):
        if "num_classes" in part:
            part["num_classes"] = class_count


def use_mixed_precision(config: Config) -> None:
    if not torch.cuda.is_available():
        config.optim_wrapper.type = "CpuAmpOptimWrapper"
    else:
        config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
