"""Writing a model as one ONNX file, which is checked against torch."""

import copy
import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rs_plugins.datasets.synthetic import generate_scene
from rs_plugins.engine.networks import build_network
from rs_plugins.errors import InputError
from rs_plugins.export.graphs import Graph, OneStageGraph, graph_of
from rs_plugins.export.int8 import quantised
from rs_plugins.files.outputs import staged
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.runners import sessions
from rs_plugins.inference.runners.onnx import CARD, RECIPE

OPSET = 17
# The share of values that must agree. A box at the end of the angle range may have its corners in
# another order.
_MIN_AGREEMENT = 0.995


def write_onnx(card: ModelCard, weights: Any, source: Path, out: Path, int8: Path | None) -> None:
    onnx, channels = sessions.required("onnx"), card.preprocessing.band_choice.channels
    graph = graph_of(build_network(card, weights, source), channels)
    if int8 and not isinstance(graph, OneStageGraph):
        raise InputError("Only the fast detector can be exported in int8. Leave out --int8.")
    content = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # Tracing warns that sizes may become constants. `_compare` checks that they have not.
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                graph,
                _example(graph, channels, 128, 160),
                content,  # type: ignore[arg-type]
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_axes=graph.inputs | graph.outputs,
                opset_version=OPSET,
                **dict(dynamo=False) if torch.__version__ >= "2.5" else {},  # type: ignore[arg-type]
            )
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{source} has a part that cannot be exported: {cause}") from None
    model = onnx.load_from_string(content.getvalue())
    if any(node.domain not in ("", "ai.onnx") for node in model.graph.node):
        raise InputError(f"{source} has a part that needs an operator which is not standard.")
    _compare(copy.deepcopy(model), graph, channels, source)
    model = quantised(model, card, graph.recipe, int8) if int8 else model
    about = {CARD: card.as_data(), RECIPE: asdict(graph.recipe)}
    onnx.helper.set_model_props(model, {key: json.dumps(each) for key, each in about.items()})
    with staged(out.parent) as scratch:
        (scratch / out.name).write_bytes(model.SerializeToString())


def _example(graph: Graph, channels: int, height: int, width: int) -> tuple[torch.Tensor, ...]:
    random = np.random.default_rng(0)
    scene = generate_scene(random, max(height, width))[0][:height, :width]
    scene = (scene[..., np.arange(channels) % 3] - np.array(graph.recipe.mean)) / graph.recipe.std
    image = torch.from_numpy(scene).permute(2, 0, 1)[None].float()
    proposals = random.uniform((0, 0, 4, 4, -1.5, 0), (width, height, 90, 40, 1.5, 1), (height, 6))
    return (image.contiguous(), torch.from_numpy(proposals).float())[: len(graph.inputs)]


def _compare(model: Any, graph: Graph, channels: int, source: Path) -> None:
    """Check the ONNX model against torch, at a size other than the traced one and unthresholded."""
    graph.least_logit.fill_(-torch.inf)
    for each in model.graph.initializer:
        if each.name == "least_logit":
            each.raw_data = graph.least_logit.numpy().tobytes()
    inputs = _example(graph, channels, 256, 192)
    with torch.no_grad():
        expected = graph(*inputs)
    found = sessions.session(model, "cpu", exact=True)([each.numpy() for each in inputs])
    for name, ours, theirs in zip(graph.outputs, expected, found, strict=True):
        slack = max(1e-3 * float(ours.abs().mean()), 1e-6)
        is_close = ours.shape == theirs.shape and np.isclose(theirs, ours, 1e-3, slack)
        if np.mean(is_close) < _MIN_AGREEMENT:
            raise InputError(
                f"The exported {name} of {source} differ from torch's, so no file was written. "
                "Its backbone may work at one size only."
            )
