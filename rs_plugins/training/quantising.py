"""An exported fast detector with 8-bit convolutions, kept only if it is nearly as accurate."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from rs_plugins.datasets.reading import read_dataset
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.inference import runtimes
from rs_plugins.inference.card import POINT_SIDE, POINTS, ModelCard
from rs_plugins.inference.exported import ExportedRunner, Recipe
from rs_plugins.inference.model import Model
from rs_plugins.inference.validation import results_on
from rs_plugins.progress import quietly, say
from rs_plugins.scoring.protocols import score

MOST_LOSS = 0.01
_VIEWS, _SIDE = 64, 192


def quantised(graph: Any, card: ModelCard, recipe: Recipe, data: Path) -> Any:
    """Calibrated on the dataset's ``train``, and scored beside ``graph`` on its ``val``."""
    findings = Findings()
    splits = read_dataset(data, findings).with_validation().splits
    findings.log()
    runner, tools = (
        ExportedRunner(graph, card, recipe, "cpu"),
        runtimes.required("onnxruntime.quantization"),
    )
    before, views = (
        _score(Model(card, runner), splits["val"]),
        iter(_views(runner, splits["train"])),
    )
    with tempfile.TemporaryDirectory() as folder, quietly():
        whole, small = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        whole.write_bytes(graph.SerializeToString())
        tools.quantize_static(
            whole,
            small,
            SimpleNamespace(get_next=lambda: next(views, None)),
            op_types_to_quantize=["Conv"],
            # Boxes and scores need more than 256 levels.
            nodes_to_exclude=[
                node.name
                for node in graph.graph.node
                if "/conv_cls/" in node.name or "/conv_reg/" in node.name
            ],
            per_channel=True,
            activation_type=tools.QuantType.QUInt8,
            calibrate_method=tools.CalibrationMethod.Percentile,
        )
        result = runtimes.required("onnx").load(small)
    after = _score(Model(card, ExportedRunner(result, card, recipe, "cpu")), splits["val"])
    change = f"In int8, the mAP on {data} goes from {before:.4f} to {after:.4f}"
    if before - after >= MOST_LOSS:
        raise InputError(f"{change}, so no file was written. Leave out --int8.")
    say(f"{change}.")
    return result


def _views(runner: ExportedRunner, scenes: Sequence[LabelledImage]) -> list[dict[str, np.ndarray]]:
    """A fair sample of what the network is given on these scenes."""
    views, session, random = list[np.ndarray](), runner.first, np.random.default_rng(0)
    seen = 0

    def recording(inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        nonlocal seen
        top, left = random.integers(np.subtract(inputs[0].shape[2:], _SIDE).clip(min=0) + 1)
        rows, columns = (np.arange(start, start + _SIDE) for start in (top, left))
        view = inputs[0].take(rows, 2, mode="wrap").take(columns, 3, mode="wrap")
        place, seen = seen if seen < _VIEWS else random.integers(seen + 1), seen + 1
        if place < _VIEWS:
            views[place : place + 1] = [view]
        return session(inputs)

    runner.first = recording
    results_on(
        Model(runner.card, runner), scenes[:: math.ceil(len(scenes) / _VIEWS)], title="Calibrating"
    )
    return [dict(image=view) for view in views]


def _score(model: Model, scenes: Sequence[LabelledImage]) -> float:
    card, truths = model.card, [scene.objects(model.classes) for scene in scenes]
    if card.kind == POINTS:
        truths = [each.as_squares(POINT_SIDE / card.preprocessing.zoom) for each in truths]
    return score(list(zip(results_on(model, scenes), truths, strict=True)), model.classes).mean_ap
