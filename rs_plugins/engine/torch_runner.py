"""An MMDetection model as a function from tiles to their boxes or densities."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.models import BaseDetector, TwoStageDetector
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from torch import Tensor, nn

from rs_plugins.engine.networks import build_network, caps_in
from rs_plugins.engine.optim import precision
from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.geometry.objects import PROPOSAL, Objects
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.models.aspdnet.counter import DensityCounter
from rs_plugins.models.common.boxes import as_quads

MAX_PROPOSALS = 64_000
# Larger batches are no faster on a CPU.
_BATCH_PIXELS = {"cpu": 1 << 19, "cuda": 1 << 23}
# Each object uses up about this many of the RPN's proposals before NMS.
_PROPOSALS_PER_OBJECT = 10
_CONFIDENT, _PLAUSIBLE = 0.3, 0.05


def objects_of(instances: Any) -> Objects:
    """Convert a model's ``pred_instances``, whatever kind of box it predicts."""
    quads = as_quads(instances["bboxes"]).double()
    columns = quads, instances["labels"], instances["scores"].double()
    return Objects.of(*(each.cpu().numpy() for each in columns))


def as_input(tile: np.ndarray) -> np.ndarray:
    """Convert an RGB tile to BGR, which MMDetection's data preprocessors expect."""
    return cv2.cvtColor(tile, cv2.COLOR_RGB2BGR) if tile.shape[2] == 3 else tile.copy()


def _warn_of_limit(limit: int) -> None:
    logging.getLogger(__name__).warning(
        f"A tile reached this model's limit of {limit} boxes, so objects may be missing. "
        "Use a smaller --tile-size."
    )


def _has_proposals(network: nn.Module) -> bool:
    """Whether it is a plain two-stage detector, whose stages can be called one by one."""
    rpn = getattr(network, "rpn_head", None)
    plain = getattr(type(network), "predict", None) is TwoStageDetector.predict
    return plain and getattr(type(rpn), "predict", None) is BaseDenseHead.predict


class TorchRunner:
    """Runs a network, which it may modify. With ``proposals``, it also returns the RPN's boxes."""

    def __init__(self, network: nn.Module, device: torch.device, proposals: bool = False) -> None:
        if proposals and not _has_proposals(network):
            raise InputError("rpn_recall needs a model that has an rpn_head.")
        is_neural = isinstance(network, BaseDetector)
        self.device = device if is_neural else torch.device("cpu")
        self.network: Any = network.to(self.device)
        self.proposals = proposals
        self.batch_pixels = _BATCH_PIXELS[self.device.type]
        self.dtype = precision.prepare_for_prediction(network, self.device) if is_neural else None

    @torch.no_grad()
    def __call__(self, tiles: list[np.ndarray]) -> Sequence[Any]:
        shape = tiles[0].shape[:2]
        # We undo any resizing ourselves: MMRotate gets it wrong when the two factors differ.
        metainfo = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        batch = dict(
            inputs=[torch.from_numpy(as_input(tile)).permute(2, 0, 1) for tile in tiles],
            data_samples=[DetDataSample(metainfo=metainfo) for _ in tiles],
        )
        try:
            with torch.autocast(self.device.type, self.dtype or torch.bfloat16, bool(self.dtype)):
                return self._results(batch)
        except RuntimeError as error:
            # On a CPU, only the message shows that memory ran out.
            if isinstance(error, torch.cuda.OutOfMemoryError) or "allocate memory" in str(error):
                raise MemoryError from None
            raise

    def _results(self, batch: dict[str, Any]) -> Sequence[Any]:
        if _has_proposals(self.network):
            return self._in_two_stages(**self.network.data_preprocessor(batch, False))
        if isinstance(self.network, DensityCounter):
            inputs = self.network.data_preprocessor(batch, False)["inputs"]
            return list(self.network(inputs, mode="tensor").relu().cpu().numpy())
        found = [objects_of(each.pred_instances) for each in self.network.test_step(batch)]
        # A head without NMS keeps its cap, which is its fixed number of queries or peaks.
        test_cfg = getattr(self.network, "test_cfg", None) or {}
        limit = None if "nms" in test_cfg else min(caps_in(test_cfg).values(), default=None)
        if limit and any((each.scores >= _PLAUSIBLE).sum() >= limit for each in found):
            _warn_of_limit(limit)
        return found

    def _in_two_stages(self, inputs: Tensor, data_samples: list[DetDataSample]) -> list[Objects]:
        """Call the stages separately, so that a crowded tile can be retried with more proposals."""
        network, results = self.network, []
        levels = network.extract_feat(inputs)
        outputs = network.rpn_head(levels)
        for index, sample in enumerate(data_samples):
            own, settings = slice(index, index + 1), ConfigDict(network.rpn_head.test_cfg or {})
            while True:
                maps = ([level[own] for level in each] for each in outputs)
                with torch.autocast(self.device.type, enabled=False):
                    proposals = network.rpn_head.predict_by_feat(
                        *maps, batch_img_metas=[sample.metainfo], cfg=settings
                    )
                features = tuple(level[own] for level in levels)
                found = objects_of(network.roi_head.predict(features, proposals, [sample], True)[0])
                caps = caps_in(settings)
                cap = min(caps.values(), default=None)
                if not cap or (found.scores >= _CONFIDENT).sum() * _PROPOSALS_PER_OBJECT <= cap:
                    break
                if cap * 4 > MAX_PROPOSALS:
                    _warn_of_limit(cap)
                    break
                settings = ConfigDict({**settings, **{key: 4 * each for key, each in caps.items()}})
            if self.proposals:
                proposed = objects_of(proposals[0])
                proposed = Objects.of(proposed.quads, PROPOSAL, proposed.scores)
                found = Objects.joined([found, proposed])
            results.append(found)
        return results


def torch_model(
    card: ModelCard,
    weights: Mapping[str, Any],
    device: torch.device,
    source: Path | None = None,
    proposals: bool = False,
) -> Model:
    network = build_network(card, weights, source or "The trained network")
    runner = TorchRunner(network, device, proposals)
    return Model(card, runner, Location.of(source) if source else None, Options(device=str(device)))
