"""Each exportable network as a function of plain tensors, which can be traced."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.engine.networks import caps_in
from rs_plugins.engine.optim.precision import predicts_in_half
from rs_plugins.errors import InputError
from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.inference.runners.onnx import GraphRecipe
from rs_plugins.models.ape.roi_head import APECascadeRoIHead
from rs_plugins.models.ape.rpn_head import APERPNHead
from rs_plugins.models.aspdnet.head import DensityHead
from rs_plugins.models.common.boxes import as_quads
from rs_plugins.models.common.detections import logit
from rs_plugins.models.fast.head import FastHead

Axes = dict[str, dict[int, str]]
IMAGE: Axes = {"image": {2: "height", 3: "width"}}


def _rows(size: str, *names: str) -> Axes:
    return {name: {0: size} for name in names}


class Graph(nn.Module):
    """Takes one image, normalised and padded as its ``recipe`` says."""

    inputs: Axes = IMAGE
    outputs: Axes
    least_logit: Tensor

    def __init__(self, network: Any, channels: int, least: float = 0, **recipe: Any) -> None:
        super().__init__()
        self.network, preprocessor = network, network.data_preprocessor
        mean, std = (
            (torch.ones(channels, 1, 1) * getattr(preprocessor, *each)).flatten().tolist()
            for each in (("mean", 0.0), ("std", 1.0))
        )
        # A preprocessor is given BGR, and its statistics are for what it hands on.
        self.is_reversed = channels == 3 and not preprocessor._channel_conversion
        order = slice(None, None, -1 if self.is_reversed else 1)
        padding = preprocessor.pad_size_divisor, preprocessor.pad_value
        self.recipe = GraphRecipe(
            mean[order], std[order], *padding, predicts_in_half(network), **recipe
        )
        self.register_buffer("least_logit", torch.tensor([logit(least)]))

    def features(self, image: Tensor) -> Any:
        image = image.flip(1) if self.is_reversed else image
        return self.network.extract_feat(image)


class DensityGraph(Graph):
    def __init__(self, network: Any, channels: int) -> None:
        super().__init__(network, channels)
        self.outputs = {"density": {2: "rows", 3: "columns"}}

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return (self.network.density_head(self.features(image)).relu(),)


class OneStageGraph(Graph):
    def __init__(self, network: Any, channels: int) -> None:
        selection = Postprocessing.of(network.bbox_head.test_cfg)
        super().__init__(network, channels, selection.min_score, **selection._asdict())
        self.outputs = _rows("boxes", "corners", "scores")

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head = self.network.bbox_head
        boxes, scores = head.candidates(*head(self.features(image)), self.least_logit)
        return as_quads(boxes), scores


class CascadeGraph(Graph):
    def __init__(self, network: Any, channels: int) -> None:
        proposing = network.rpn_head.test_cfg or {}
        if caps_in(proposing) or proposing.get("min_bbox_size"):
            raise InputError("A model whose test_cfg.rpn limits its proposals cannot be exported.")
        if not all(head.sampling_ratio > 0 for head in network.roi_head.bbox_head):
            raise InputError("A model whose sampling_ratio is 0 cannot be exported.")
        least, iou, _ = Postprocessing.of(proposing, 0, 0.7)
        selection = Postprocessing.of(network.roi_head.test_cfg)._asdict()
        super().__init__(network, channels, least, proposal_iou=iou, **selection)
        self.level_count = len(network.roi_head.bbox_head[0].strides)
        self.inputs = IMAGE | _rows("kept", "proposals")
        self.outputs = _rows("cells", "candidates", "objectness", "cell_corners")
        self.outputs |= {
            f"level{each}": {2: f"rows{each}", 3: f"columns{each}"}
            for each in range(self.level_count)
        }
        self.outputs |= _rows("kept", "corners", "scores")

    def forward(self, image: Tensor, proposals: Tensor) -> tuple[Tensor, ...]:
        """A proposal is a box and its objectness."""
        levels, rpn, cascade = self.features(image), self.network.rpn_head, self.network.roi_head
        logits, corners = cascade.judged(levels, functional.pad(proposals[:, :5], (1, 0)))
        offered = rpn.candidates(*rpn(levels), self.least_logit)
        return (
            *offered,
            *levels[: self.level_count],
            corners,
            cascade.scores(logits, proposals[:, 5]),
        )


# the types of a network's heads -> its graph
_GRAPHS = {
    (("density_head", DensityHead),): DensityGraph,
    (("bbox_head", FastHead),): OneStageGraph,
    (("rpn_head", APERPNHead), ("roi_head", APECascadeRoIHead)): CascadeGraph,
}


def graph_of(network: nn.Module, channels: int) -> Graph:
    for heads, kind in _GRAPHS.items():
        if all(isinstance(getattr(network, name, None), head) for name, head in heads):
            return kind(network, channels).eval()
    raise InputError(
        "This model cannot be exported: only the fast detector, APE and ASPDNet can. Run it from "
        "its model.pth, or train fast_quick.py or best_quick.py."
    )
