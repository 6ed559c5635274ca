"""A trained model, ready to detect."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, DefaultScope
from torch import nn

from rs_plugins.api import configs
from rs_plugins.api.configs import PathLike
from rs_plugins.api.model_file import ModelFile
from rs_plugins.engine.checkpoints import load_weights, read_checkpoint
from rs_plugins.engine.detector import Detector
from rs_plugins.engine.loop import for_scenes
from rs_plugins.engine.precision import prefer_channels_last
from rs_plugins.errors import InputError
from rs_plugins.formats.layout import image_resolution
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.raster import ArrayPixels
from rs_plugins.scenes.preprocessing import Preprocessing
from rs_plugins.scenes.views import views_for

# For a class that validation gave no threshold.
DEFAULT_THRESHOLD = 0.5


def build_network(
    config: dict[str, Any], scope: str, weights: dict[str, Any], source: Path
) -> nn.Module:
    """The network with all its weights, on the best device."""
    with DefaultScope.overwrite_default_scope(scope):
        network = revert_sync_batchnorm(MODELS.build(ConfigDict(config)))
    load_weights(network, weights, source)
    if get_device() == "cpu":
        prefer_channels_last(network)
    return network.to(get_device())


class Model:
    """What :func:`load_model` returns."""

    def __init__(self, file: ModelFile, source: Path) -> None:
        self.classes = list(file.classes)
        self.score_thresholds = {
            name: file.score_thresholds.get(name, DEFAULT_THRESHOLD) for name in file.classes
        }
        self.ground_resolution = file.ground_resolution
        self.scene_model = for_scenes(
            build_network(file.model, file.scope, file.state_dict, source), file.preprocessing
        )
        state = source.stat()
        self._source = (str(source.resolve()), state.st_size, state.st_mtime_ns, repr(file.model))

    @property
    def identity(self) -> object:
        """Equal for two models that give the same results."""
        return self._source, self.scene_model.preprocessing

    @property
    def detector(self) -> Detector:
        if not isinstance(self.scene_model, Detector):
            raise InputError("This model counts, and finds no boxes. Use `rs-plugins count`.")
        return self.scene_model

    def with_tiles(self, size: int | None = None, overlap: int | None = None) -> "Model":
        """The same model, on other tiles. Unless told, a detector's overlap by a quarter."""
        usual = self.scene_model.preprocessing
        if size:
            if overlap is None:
                # With less context round its tiles, a density model would count otherwise.
                overlap = (
                    size // 4 if isinstance(self.scene_model, Detector) else usual.tile_overlap
                )
            usual = replace(usual, tile_size=size, tile_overlap=overlap, whole_size=None)
        elif overlap is not None:
            usual = replace(usual, tile_overlap=overlap)
        other = copy.copy(self)
        other.scene_model = for_scenes(self.scene_model.model, usual)
        return other

    def detect(
        self,
        image: PathLike | np.ndarray,
        *,
        tta: bool = False,
        scales: Sequence[float] | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
        advance: Callable[[float], object] = lambda share: None,
    ) -> Objects:
        """Every detection, doubtful ones too, in a file or an ``(H, W, 3)`` 8-bit RGB array.

        The options are those of :func:`predict`. ``advance`` is told each share of the work done.
        """
        options: dict[str, Any] = dict(views=views_for(tta, scales), advance=advance)
        if isinstance(image, np.ndarray):
            return self.detector(ArrayPixels(image), gsd, **options)
        path = Path(image)
        with self.detector.opened(path, bands) as raster:
            return self.detector(raster, image_resolution(path) if gsd is None else gsd, **options)

    def confident(self, objects: Objects, min_score: float | None = None) -> Objects:
        """The detections at or above ``min_score``, or else their class's threshold."""
        if min_score is not None:
            return objects[objects.scores >= min_score]
        return objects[
            objects.scores >= np.array(list(self.score_thresholds.values()))[objects.labels]
        ]


def stored_classes(checkpoint: Mapping[str, Any]) -> list[str]:
    meta = checkpoint.get("meta") or {}
    about = {key.lower(): value for key, value in (meta.get("dataset_meta") or meta).items()}
    names = checkpoint.get("classes") or about.get("classes") or []
    return [names] if isinstance(names, str) else list(map(str, names))


def _config_classes(config: Config) -> list[str]:
    """Those that its dataset is given, or else those of its dataset's type."""
    if not config.get("val_dataloader"):
        return []
    with DATASETS.switch_scope_and_registry(config.get("default_scope", "mmrotate")) as datasets:
        kind = datasets.get(configs.dataset_of(config, "val").get("type", ""))
    return configs.classes_in(config, "val") or list(
        getattr(kind, "METAINFO", {}).get("classes", ())
    )


def with_config(config: Config, path: Path) -> ModelFile:
    """Any checkpoint of the config's model: ours, or one of MMRotate's or MMDetection's."""
    content = read_checkpoint(path)
    classes = stored_classes(content) or _config_classes(config)
    if not classes:
        raise InputError(
            f"{path} does not name its classes. Give them as val_dataloader.dataset.classes."
        )
    configs.size_heads(config, len(classes))
    return ModelFile(
        model=config.model,
        scope=config.get("default_scope", "mmrotate"),
        state_dict=content.get("state_dict", content),
        classes=classes,
        preprocessing=Preprocessing(
            **configs.preprocessing_in(config, content.get("preprocessing"))
        ),
        ground_resolution=content.get("ground_resolution"),
        score_thresholds=content.get("score_thresholds", {}),
    )


def load_model(path: PathLike, config: PathLike | None = None) -> Model:
    """Open a ``model.pth``, or with its ``config`` any checkpoint.

    This needs no network or training data, and runs no code from the checkpoint.
    """
    path = Path(path)
    return Model(
        with_config(configs.read_config(config), path) if config else ModelFile.read(path), path
    )
