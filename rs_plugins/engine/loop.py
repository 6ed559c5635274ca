"""Validation by the same path that `predict` takes."""

from typing import Any

from mmengine.dist import broadcast, get_dist_info
from mmengine.model import is_model_wrapper
from mmengine.runner import ValLoop
from rich.console import Console
from rich.progress import track
from torch import nn

from rs_plugins.engine.count_metric import CountMetric
from rs_plugins.engine.counter import Counter
from rs_plugins.engine.dataset import SceneDataset
from rs_plugins.engine.detector import Detector
from rs_plugins.engine.metric import SceneMetric
from rs_plugins.errors import InputError
from rs_plugins.formats.layout import scene_resolution
from rs_plugins.scenes.preprocessing import Preprocessing


def for_scenes(network: nn.Module, preprocessing: Preprocessing) -> Counter | Detector:
    return (Counter if hasattr(network, "density_head") else Detector)(network, preprocessing)


def validate(model: Counter | Detector, dataset: SceneDataset, metric: Any) -> dict[str, float]:
    """Run on this process's share of the scenes, and score all of them."""
    if not isinstance(metric, CountMetric if isinstance(model, Counter) else SceneMetric):
        raise InputError("A density model needs a CountMetric, and a detector a SceneMetric.")
    metric.dataset_meta = dataset.metainfo
    if isinstance(model, Detector):
        metric.know_scenes(dataset.whole_scenes)
        model.proposal_label = len(dataset.classes) if metric.rpn_recall else None
    rank, processes = get_dist_info()
    # The dataset's `indices` may have chosen some of its scenes.
    scenes = sorted({dataset.get_data_info(index)["scene"] for index in range(len(dataset))})
    # MMEngine gathers equally long lists; a scene repeated to fill one is scored once.
    padded = scenes + scenes[:1] * (-len(scenes) % processes)
    for index in track(
        padded[rank::processes],
        "Validating",
        console=Console(stderr=True),
        transient=True,
        disable=rank > 0,
    ):
        scene = dataset.scenes[index]
        with model.opened(scene.image_path, dataset.bands) as raster:
            result: Any = model(raster, scene_resolution(scene))
        metric.add(scene.name, result, dataset.objects[index])
    return metric.evaluate(len(scenes))


class SceneLoop(ValLoop):
    """Scores a ``SceneDataset`` by a ``SceneMetric`` or ``CountMetric``. Its pipeline is not used.

    Args:
        preprocessing: The fields of :class:`Preprocessing`.
        phase: ``val`` or ``test``: which of the hooks' methods to call.
    """

    def __init__(
        self,
        *args: Any,
        preprocessing: dict[str, Any] | None = None,
        phase: str = "val",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.preprocessing, self.phase = Preprocessing(**(preprocessing or {})), phase
        metrics = self.evaluator.metrics
        if not isinstance(self.dataloader.dataset, SceneDataset) or len(metrics) != 1:
            raise InputError("SceneLoop needs a SceneDataset, and one SceneMetric or CountMetric.")
        self.metric = metrics[0]
        self.last_step: int | None = None

    def run(self) -> dict[str, float]:
        self.runner.call_hook(f"before_{self.phase}")
        self.runner.call_hook(f"before_{self.phase}_epoch")
        model = self.runner.model
        # Each process has batch norm statistics of its own, and the first one's are what is saved.
        for buffer in model.buffers():
            broadcast(buffer)
        model = for_scenes(model.module if is_model_wrapper(model) else model, self.preprocessing)
        metrics = validate(model, self.dataloader.dataset, self.metric)
        self.last_step = self.runner.iter
        self.runner.call_hook(f"after_{self.phase}_epoch", metrics=metrics)
        self.runner.call_hook(f"after_{self.phase}")
        return metrics
