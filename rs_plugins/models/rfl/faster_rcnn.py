"""A RoI extractor with which Faster R-CNN can train in bfloat16 and channels-last on a CPU."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import SingleRoIExtractor
from torch import Tensor, nn

from rs_plugins.ops.roi_align import roi_align_upright


class FastRoIExtractor(SingleRoIExtractor):
    """``SingleRoIExtractor`` on our RoIAlign. RoIs are never rounded to the features' precision."""

    keeps_positions_exact = True

    def build_roi_layers(self, layer_cfg: dict[str, Any], strides: Sequence[int]) -> nn.ModuleList:
        self.output_size = layer_cfg["output_size"]
        self.sampling_ratio = layer_cfg.get("sampling_ratio", 0)
        return nn.ModuleList()

    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        levels = self.map_roi_levels(rois, len(feats))
        boxes = self.roi_rescale(rois, roi_scale_factor) if roi_scale_factor else rois
        pyramid = zip(feats, self.featmap_strides, strict=True)
        # A level with no RoIs still joins the graph, which distributed training needs.
        pooled = [
            roi_align_upright(
                features, boxes[levels == level], self.output_size, 1 / stride, self.sampling_ratio
            )
            for level, (features, stride) in enumerate(pyramid)
        ]
        return torch.cat(pooled).index_select(0, levels.sort(stable=True).indices.argsort())
