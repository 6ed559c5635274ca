"""Reading a config, and fitting it to a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from mmengine.config import Config, ConfigDict

import rs_plugins
from rs_plugins.engine.dataset import configured_classes
from rs_plugins.errors import InputError

PathLike = str | Path
_DATASET_SETTINGS = ("pipeline", "indices", "test_mode", "bands", "split")
_TILING = ("tile_size", "tile_overlap", "whole_size")
# An image up to this size is a photograph, not a scene, whatever the size of the model's input.
_LARGEST_PHOTOGRAPH = 1024
_OUR_BASES = "rs_plugins::"
_stock_base_path = Config._get_cfg_path


def packaged_configs() -> Path:
    """Inside the package after a regular install, and beside it in a checkout."""
    package = Path(rs_plugins.__file__).parent
    return package / ".mim/configs" if (package / ".mim").is_dir() else package.parent / "configs"


def _located(path: PathLike) -> Path:
    """A file, or else one of ours by its bare name."""
    if Path(path).is_file():
        return Path(path)
    for packaged in packaged_configs().glob("*/*.py"):
        if str(path) in (packaged.name, packaged.stem):
            return packaged
    raise InputError(f"The config {path} does not exist. Ours are in {packaged_configs()}.")


def _base_path(base: str, filename: str) -> tuple[str, str | None]:
    """As MMEngine's, which would also give every part of ours a scope that has no registries."""
    if not base.startswith(_OUR_BASES):
        return _stock_base_path(base, filename)
    return str(packaged_configs() / base.removeprefix(_OUR_BASES)), None


def read_config(path: PathLike, options: Mapping[str, Any] | None = None) -> Config:
    located = _located(path)
    try:
        with mock.patch.object(Config, "_get_cfg_path", staticmethod(_base_path)):
            config = Config.fromfile(located)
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


def classes_in(config: Config, split: str) -> list[str]:
    dataset = dataset_of(config, split)
    return configured_classes(dataset.get("classes"), dataset.get("metainfo"))


def steps_in(settings: Any, name: str) -> list[dict[str, Any]]:
    return [part for part in nested_dicts(settings) if str(part.get("type")).endswith(name)]


def is_upright(config: Config) -> bool:
    """Whether a stock config learns horizontal boxes."""
    steps = steps_in(config.get("train_dataloader"), "LoadAnnotations")
    return any(step.get("box_type", "hbox") in ("hbox", None) for step in steps)


def use_data(config: Config, split: str, data: PathLike | None) -> None:
    """Make the split a ``SceneDataset``, of ``data`` if that is given."""
    dataset = dataset_of(config, split)
    if dataset.get("type") != "SceneDataset":
        if data is None:
            raise InputError(
                f"The config's {split} dataset is not a SceneDataset. Pass --data DIR."
            )
        kept = {key: dataset[key] for key in _DATASET_SETTINGS if key in dataset}
        tiling = {key: value for key, value in preprocessing_in(config).items() if key in _TILING}
        kept["upright"] = is_upright(config)
        dataset.clear()
        # Stock datasets learn from difficult objects; stock heads teach ignored ones as background.
        dataset.update(type="SceneDataset", ignore_difficult=False)
        dataset.update({"tile_size": _LARGEST_PHOTOGRAPH, **tiling, **kept})
    if data is not None:
        dataset.update(
            data_root=str(data), split=dataset.get("split") or split, classes=None, metainfo=None
        )
    if not dataset.get("data_root"):
        raise InputError(
            "This config names no dataset. Pass --data DIR, a folder of images and labels."
        )
    if split == "val":
        dataset.test_mode = True
    # The stock loader reads 16-bit images as nearly black, and `predict` would not.
    for step in steps_in(config[f"{split}_dataloader"], "LoadImageFromFile"):
        step.clear()
        step.update(type="LoadScene")


def preprocessing_in(config: Config, stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a checkpoint ``stored``, or else what a stock pipeline implies; the config's wins."""
    explicit = (config.get("val_cfg") or {}).get("preprocessing") or {}
    if stored or (config.get("val_cfg") or {}).get("type") == "SceneLoop":
        return {**(stored or {}), **explicit}
    pipelines = [config.get(key) for key in ("val_dataloader", "test_dataloader", "test_pipeline")]
    steps = steps_in(pipelines, "Resize")
    if not (scale := next((step["scale"] for step in steps if step.get("scale")), None)):
        return dict(explicit)
    fit = (scale, scale) if isinstance(scale, int) else tuple(scale)
    # A square input is a splitter's tile, and an oblong one a whole photograph, shrunk.
    whole_size = max(_LARGEST_PHOTOGRAPH, max(fit) * (1 if fit[0] == fit[1] else 2))
    return {
        "fit": fit,
        "tile_size": min(fit),
        "tile_overlap": min(fit) // 4,
        "whole_size": whole_size,
        **explicit,
    }


def use_scene_validation(config: Config) -> None:
    """Score by the official protocol and by `predict`'s path, whatever the config came with."""
    config.val_cfg = dict(type="SceneLoop", preprocessing=preprocessing_in(config))
    evaluator = config.get("val_evaluator")
    evaluator = evaluator if isinstance(evaluator, dict) else {}
    if evaluator.get("type") not in ("SceneMetric", "CountMetric"):
        kept = {key: evaluator[key] for key in ("protocol", "scene_labels") if key in evaluator}
        config.val_evaluator = dict(type="SceneMetric", task=2 if is_upright(config) else 1, **kept)


def size_heads(config: Config, class_count: int) -> None:
    for part in nested_dicts(config.model, skipping=("backbone", "rpn_head")):
        if "num_classes" in part:
            part["num_classes"] = class_count


def spare_undersampled(config: Config) -> None:
    """Stock assigners would teach the objects that ``RandomUndersample`` drops as background."""
    if not steps_in(config.train_dataloader, "RandomUndersample"):
        return
    for part in nested_dicts(config.model):
        assigner = part.get("assigner") or {}
        name = str(assigner.get("type")).rpartition(".")[2]
        if name == "MaxIoUAssigner":
            assigner["type"] = "SparseMaxIoUAssigner"
        elif assigner and name not in ("SparseMaxIoUAssigner", "LIIoUAssigner"):
            raise InputError(
                f"{name} would teach the objects that RandomUndersample drops as background. "
                "Use SparseMaxIoUAssigner, or leave the transform out."
            )
        assigner["spare_ignored"] = True


def use_mixed_precision(config: Config) -> None:
    if not torch.cuda.is_available():
        config.optim_wrapper.type = "CpuAmpOptimWrapper"
    else:
        config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
