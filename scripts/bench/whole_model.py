"""A training step and a prediction of stock Oriented R-CNN, before and after `accelerate`."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.logging import MMLogger
from mmengine.optim import OptimWrapper
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes
from torch import Tensor

from rs_plugins import native
from scripts.bench.timing import Measured, Table, measure

STOCK = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"


def _in_steady_state(call: Callable[[], float]) -> Measured:
    """Measure memory on the first call and time on the second, as a training run meets them."""
    result = measure(call)
    start = time.perf_counter()
    call()
    result.seconds = min(result.seconds, time.perf_counter() - start)
    return result


def accelerate(table: Table, objects: Tensor, image: np.ndarray) -> None:
    """The swap cannot be undone, so this must be the last thing measured."""
    config: Config = get_config(STOCK)
    config.model.backbone.init_cfg = dict(type="HubWeights", source="timm/resnet50.tv_in1k")
    MMLogger.get_instance("bench", log_level="ERROR")
    init_default_scope("mmrotate")
    torch.manual_seed(0)
    model = MODELS.build(config.model)
    model.init_weights()
    # The weights are not updated, so that both sides do the same work.
    optimiser = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0, momentum=0.9))
    objects = objects[(objects[:, :2] < 1024).all(dim=1)]
    pixels = torch.from_numpy(image[:1024, :1024, ::-1].copy()).permute(2, 0, 1)

    def batch() -> dict[str, Any]:
        shape = tuple(pixels.shape[1:])
        sample = DetDataSample(
            metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        )
        sample.gt_instances = InstanceData(
            bboxes=RotatedBoxes(objects), labels=torch.zeros(len(objects), dtype=torch.long)
        )
        return dict(inputs=[pixels], data_samples=[sample])

    def step() -> float:
        torch.manual_seed(0)
        return model.train().train_step(batch(), optimiser)["loss"].item()

    @torch.no_grad()
    def predict() -> float:
        return model.eval().test_step(batch())[0].pred_instances.scores.sum().item()

    works = {
        f"Oriented R-CNN R50 step, 1024 tile, {len(objects)} objects": step,
        "its prediction, with untrained heads": predict,
    }
    before = [_in_steady_state(call) for call in works.values()]
    import_module("rs_plugins.accelerate")
    # `accelerate` does this when MMEngine's runner starts, and there is none here.
    native.keep_freed_memory()
    for (work, call), stock in zip(works.items(), before, strict=True):
        ours = _in_steady_state(call)
        ratio, gap = stock.seconds / ours.seconds, abs(ours.answer / stock.answer - 1)
        table.show(work, "accelerated", ours)
        table.show(
            "",
            "stock",
            stock,
            f"{ratio:.2f}",
            f"within {gap:.2%}",
        )
        if gap > 0.01:
            table.disagreements.append(work)
