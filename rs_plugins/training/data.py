"""Reading the training, validation and test data that a config or ``--data`` names."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.datasets.inspection import inspected
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import scenes_of, with_validation, without_leaks
from rs_plugins.engine import configs
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import LabelledImage, classes_of, matching_name


def _root_of(config: Config, phase: str, data: Path | None) -> Path:
    settings = configs.dataset_of(config, phase)
    if data is None and configs.type_of(settings) != "SceneDataset":
        raise InputError(f"The config's {phase} dataset is not a SceneDataset. Pass --data DIR.")
    members = configs.datasets_in(config[f"{phase}_dataloader"])
    sources = {(each.get("data_root"), each.get("split")) for each in members}
    if phase != "train" and data is None and len(sources) > 1:
        raise InputError(f"The config's {phase} data is several datasets. Put them in one folder.")
    if not (root := data or settings.get("data_root")):
        raise InputError(
            "This config names no dataset. Pass --data DIR, a folder of images and labels."
        )
    return Path(root)


def _reader(
    config: Config, phase: str, labels: Path | None, findings: Findings
) -> Callable[[Path], Dataset]:
    protocol = next(
        (it["protocol"] for it in configs.metrics_in(config, phase) if "protocol" in it), None
    )
    return functools.cache(
        lambda root: read_dataset(root, findings, labels=labels, protocol=protocol)
    )


def wanted_classes(config: Config, phase: str) -> list[str]:
    wanted = config.get("classes") if configs.is_boosted(config) else None
    return configs.as_names(wanted or configs.dataset_of(config, phase).get("only"))


def _filtered(scenes: Sequence[LabelledImage], only: Sequence[str]) -> list[LabelledImage]:
    return [scene.only(only) if only else scene for scene in scenes]


def training_data(
    config: Config, data: Path | None, labels: Path | None, trainval: bool, findings: Findings
) -> Dataset:
    """The dataset with ``train`` and ``val``, its images inspected and its leaks removed."""
    read, parts = _reader(config, "val", labels, findings), {}
    roots = {phase: _root_of(config, phase, data) for phase in ("train", "val")}
    dataset = read(roots["train"])
    if shared := roots["train"] == roots["val"]:
        dataset = with_validation(inspected(dataset, findings))
    for phase, root in roots.items():
        split = configs.dataset_of(config, phase).get("split") or (phase if shared else None)
        trainval = trainval or split == "trainval"
        source = dataset if shared else read(root)
        parts[phase] = scenes_of(source, phase if split == "trainval" else split, phase == "val")
    known = classes_of(parts["train"])
    for name in wanted_classes(config, "train"):
        if matching_name(known, name) not in known:
            raise InputError(f"The labels have no class {name!r}. Theirs are {', '.join(known)}.")
    splits = {phase: _filtered(parts[phase], wanted_classes(config, phase)) for phase in parts}
    splits |= {"test": list(dataset.splits["test"])} if "test" in dataset.splits else {}
    dataset = replace(dataset, splits=splits, whole_scenes=read(roots["val"]).whole_scenes)
    if not shared:
        dataset = inspected(replace(dataset, splits_from="as the config names them"), findings)
    dataset = without_leaks(dataset, findings, trainval, config.get("keep_related", False))
    if not classes_of(dataset.splits["train"]):
        raise InputError(f"The labels in {dataset.root} hold no objects to learn.")
    return dataset


def test_phase(config: Config, data: Path | None) -> str:
    """``test`` if the config has a usable ``test_dataloader``, and otherwise ``val``."""
    loader = config.get("test_dataloader")
    return "test" if loader and (data or configs.dataset_in(loader).get("data_root")) else "val"


def testing_data(
    config: Config, data: Path | None, labels: Path | None, split: str | None, findings: Findings
) -> tuple[Dataset, list[LabelledImage]]:
    phase = test_phase(config, data)
    settings = configs.dataset_of(config, phase)
    dataset = _reader(config, phase, labels, findings)(_root_of(config, phase, data))
    # With --data, the config's split is only a preference, since the data may have none.
    if not split and (data is None or settings.get("split") in dataset.splits):
        split = settings.get("split")
    scenes = _filtered(scenes_of(dataset, split, for_testing=True), wanted_classes(config, phase))
    indices = settings.get("indices")
    if isinstance(indices, int):
        return dataset, scenes[:indices] if indices >= 0 else scenes[indices:]
    return dataset, scenes if indices is None else [scenes[index] for index in indices]
