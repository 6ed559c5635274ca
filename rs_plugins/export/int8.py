"""Post-training int8 quantisation of an exported fast detector, checked against its mAP."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from rs_plugins.datasets.dataset import Dataset, evenly
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import with_validation
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.evaluation import Evaluation, labelled_sources
from rs_plugins.inference.model import Model
from rs_plugins.inference.runners import sessions
from rs_plugins.inference.runners.onnx import GraphRecipe, OnnxRunner
from rs_plugins.inference.sweep import sweep_all
from rs_plugins.progress import quietly, say
from rs_plugins.scoring.report import Report

MAX_MAP_DROP = 0.01
_CROPS, _SIDE = 64, 192


def quantised(graph: Any, card: ModelCard, recipe: GraphRecipe, data: Path) -> Any:
    """Calibrate on the dataset's ``train``, and refuse if the mAP on its ``val`` falls too far."""
    findings = Findings()
    splits = with_validation(read_dataset(data, findings)).splits
    findings.log()
    runner = OnnxRunner(graph, card, recipe, "cpu")
    tools = sessions.required("onnxruntime.quantization")
    before = _score(Model(card, runner), splits["val"])
    crops = iter(_calibration_crops(runner, splits["train"]))
    with tempfile.TemporaryDirectory() as folder, quietly():
        float_file, int8_file = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        float_file.write_bytes(graph.SerializeToString())
        tools.quantize_static(
            float_file,
            int8_file,
            SimpleNamespace(get_next=lambda: next(crops, None)),
            op_types_to_quantize=["Conv"],
            # Boxes and scores need more than 256 levels.
            nodes_to_exclude=_last_convolutions(graph.graph),
            per_channel=True,
            activation_type=tools.QuantType.QUInt8,
            calibrate_method=tools.CalibrationMethod.Percentile,
        )
        result = sessions.required("onnx").load(int8_file)
    after = _score(Model(card, OnnxRunner(result, card, recipe, "cpu")), splits["val"])
    change = f"In int8, the mAP on {data} goes from {before:.4f} to {after:.4f}"
    if before - after >= MAX_MAP_DROP:
        raise InputError(f"{change}, so no file was written. Leave out --int8.")
    say(f"{change}.")
    return result


def _calibration_crops(
    runner: OnnxRunner, scenes: Sequence[LabelledImage]
) -> list[dict[str, np.ndarray]]:
    """A uniform sample, by reservoir sampling, of crops of the network's inputs on these scenes."""
    crops, session, random = list[np.ndarray](), runner.first, np.random.default_rng(0)
    seen = 0

    def recording(inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        nonlocal seen
        top, left = random.integers(np.subtract(inputs[0].shape[2:], _SIDE).clip(min=0) + 1)
        rows, columns = (np.arange(start, start + _SIDE) for start in (top, left))
        crop = inputs[0].take(rows, 2, mode="wrap").take(columns, 3, mode="wrap")
        place, seen = seen if seen < _CROPS else random.integers(seen + 1), seen + 1
        if place < _CROPS:
            crops[place : place + 1] = [crop]
        return session(inputs)

    runner.first = recording
    model = Model(runner.card, runner)
    sweep_all(model, labelled_sources(model, evenly(scenes, _CROPS)), title="Calibrating")
    return [dict(image=crop) for crop in crops]


def _score(model: Model, scenes: Sequence[LabelledImage]) -> float:
    report = Evaluation.of(model, scenes).report(Dataset(Path(), {}))
    assert isinstance(report, Report)
    return report.mean_ap


def _last_convolutions(graph: Any) -> list[str]:
    """The names of the prediction layers: those with no other convolution after them."""
    feeds_convolution, last = set[str](), []
    for node in reversed(graph.node):
        is_inner = bool(feeds_convolution.intersection(node.output))
        if node.op_type == "Conv" and not is_inner:
            last.append(node.name)
        if node.op_type == "Conv" or is_inner:
            feeds_convolution.update(node.input)
    return last
