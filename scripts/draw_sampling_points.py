"""Draw where a trained DFSNet's three branches sample for its most confident detection."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from rs_plugins import api
from rs_plugins.imagery.scene import read_image
from rs_plugins.models.common.boxes import as_quads, from_frame
from rs_plugins.ops import DeformAlignConv2d


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("image", type=Path, help="small enough to go through in one piece")
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    runner: Any = api.load_model(args.model, device="cpu").runner
    network, image, runner.dtype = runner.network, read_image(args.image), None
    head, calls, scores = getattr(network, "bbox_head", None) or network.bbox_head_refine[0], {}, []
    for conv in (module for module in head.modules() if isinstance(module, DeformAlignConv2d)):
        conv.register_forward_pre_hook(
            lambda conv, inputs: calls.setdefault(conv.weight.shape[2], []).append(inputs[1:])
        )
    (head.second.conv_cls if hasattr(head, "second") else head.retina_cls).register_forward_hook(
        lambda _, inputs, logits: scores.append(logits[0].amax(dim=0))
    )
    runner([image])
    level = int(np.argmax([each.max() for each in scores]))
    row, column = divmod(int(scores[level].argmax()), scores[level].shape[1])

    figure = Figure(figsize=(3.6 * len(calls), 3.9), layout="constrained")
    for axes, (kernel, levels) in zip(
        figure.subplots(1, len(calls), squeeze=False)[0], calls.items(), strict=True
    ):
        boxes, offsets, stride = levels[level]
        box, steps = boxes[:, row, column], (torch.arange(kernel) - kernel // 2) / kernel
        aligned = from_frame(
            torch.cartesian_prod(steps, steps).flip(1)[None] * box[:, None, 2:4], box
        )[0]
        moved = aligned + offsets[0, :, row, column].view(-1, 2).flip(1) * stride
        axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
        axes.fill(
            *as_quads(box).view(4, 2).t(), fill=False, color="deepskyblue", label="stage 1's box"
        )
        axes.plot(*torch.stack([aligned, moved]).permute(2, 0, 1), color="orange", linewidth=0.8)
        axes.scatter(*aligned.t(), s=14, marker="s", color="deepskyblue", label="aligned")
        axes.scatter(
            *moved.t(), s=24, marker="^", color="red", label="with learned offsets", zorder=3
        )
        x, y, reach = *box[0, :2].tolist(), 0.75 * box[0, 2:4].max().item()
        axes.set(
            xlim=(x - reach, x + reach),
            ylim=(y + reach, y - reach),
            xticks=[],
            yticks=[],
            title=f"{kernel} x {kernel}",
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(args.picture, dpi=90)


if __name__ == "__main__":
    main()
