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
from rs_plugins.models.fast.layers import FastHead

Axes = dict[str, dict[int, str]]
IMAGE: Axes = {"image": {2: "height", 3: "width"}}


def _rows(size: str, *names: str) -> Axes:
    return {name: {0: size} for name in names}


class Graph(nn.Module):
    """A traceable network. It takes one image, normalised and padded as its ``recipe`` says.

    Its first stage drops the candidates that score below ``threshold``.
    """

    inputs: Axes = IMAGE
    outputs: Axes
    least_logit: Tensor

    def __init__(self, network: Any, channels: int, threshold: float = 0, **recipe: Any) -> None:
        super().__init__()
        self.network, preprocessor = network, network.data_preprocessor
        ones = torch.ones(channels, 1, 1)
        mean = (ones * getattr(preprocessor, "mean", 0.0)).flatten().tolist()
        std = (ones * getattr(preprocessor, "std", 1.0)).flatten().tolist()
        # Our images are RGB, but the network expects BGR if its preprocessor does not convert.
        self.is_reversed = channels == 3 and not preprocessor._channel_conversion
        order = slice(None, None, -1 if self.is_reversed else 1)
        padding = preprocessor.pad_size_divisor, preprocessor.pad_value
        self.recipe = GraphRecipe(
            mean[order], std[order], *padding, predicts_in_half(network), **recipe
        )
        self.register_buffer("least_logit", torch.tensor([logit(threshold)]))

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
        postprocessing = Postprocessing.of(network.bbox_head.test_cfg)
        super().__init__(network, channels, postprocessing.min_score, **postprocessing._asdict())
        self.outputs = _rows("boxes", "corners", "scores")

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head = self.network.bbox_head
        boxes, scores = head.candidates(*head(self.features(image)), self.least_logit)
        return as_quads(boxes), scores


class CascadeGraph(Graph):
    def __init__(self, network: Any, channels: int) -> None:
        rpn_cfg = network.rpn_head.test_cfg or {}
        if caps_in(rpn_cfg) or rpn_cfg.get("min_bbox_size"):
            raise InputError("A model whose test_cfg.rpn limits its proposals cannot be exported.")
        if not all(head.sampling_ratio > 0 for head in network.roi_head.bbox_head):
            raise InputError("A model whose sampling_ratio is 0 cannot be exported.")
        threshold, iou, _ = Postprocessing.of(rpn_cfg, 0, 0.7)
        postprocessing = Postprocessing.of(network.roi_head.test_cfg)._asdict()
        super().__init__(network, channels, threshold, proposal_iou=iou, **postprocessing)
        self.level_count = len(network.roi_head.bbox_head[0].strides)
        self.inputs = IMAGE | _rows("kept", "proposals")
        self.outputs = _rows("cells", "candidates", "objectness", "cell_corners")
        self.outputs |= {
            f"level{each}": {2: f"rows{each}", 3: f"columns{each}"}
            for each in range(self.level_count)
        }
        self.outputs |= _rows("kept", "corners", "scores")

    def forward(self, image: Tensor, proposals: Tensor) -> tuple[Tensor, ...]:
        """Run both stages. Each of ``proposals`` is a rotated box and its objectness."""
        levels, rpn, cascade = self.features(image), self.network.rpn_head, self.network.roi_head
        logits, corners = cascade.forward_rois(levels, functional.pad(proposals[:, :5], (1, 0)))
        candidates = rpn.candidates(*rpn(levels), self.least_logit)
        scores = cascade.scores(logits, proposals[:, 5])
        return *candidates, *levels[: self.level_count], corners, scores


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
