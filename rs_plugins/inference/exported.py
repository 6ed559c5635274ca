"""An exported model: one ONNX file with its card, which needs no torch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.errors import InputError, RsPluginsError
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import survivors
from rs_plugins.geometry.voting import voted
from rs_plugins.inference import runtimes
from rs_plugins.inference.card import DENSITY, ModelCard
from rs_plugins.inference.model import Model

CARD, RECIPE, LEVEL = "rs_plugins.card", "rs_plugins.recipe", "level"
# Protobuf's own limit.
MAX_BYTES = 2**31 - 1
_PROPOSALS_AT_ONCE = 256


@dataclass(frozen=True)
class Recipe:
    """What a runtime does before and after the graph."""

    mean: Sequence[float]
    std: Sequence[float]
    pad_divisor: int
    pad_value: float
    half_precision: bool
    """Whether the convolutions may run in bfloat16."""
    min_score: float = 0.0
    nms_iou: float = 1.0
    vote_iou: float | None = None
    proposal_iou: float | None = None
    """For a graph of two parts."""

    def __post_init__(self) -> None:
        if not 1 <= self.pad_divisor <= 1024:
            raise ValueError(self.pad_divisor)


class ExportedRunner:
    batch_pixels = 0

    def __init__(self, model: Any, card: ModelCard, recipe: Recipe, device: str) -> None:
        self.card, self.recipe = card, recipe
        if recipe.proposal_iou is not None:
            names = [each.name for each in model.graph.output]
            levels = [name for name in names if name.startswith(LEVEL)]
            parts = runtimes.required("onnx.utils").Extractor(model)
            # It computes positions before its layers, and bfloat16 would round them.
            second = parts.extract_model([*levels, "proposals"], names[-2:])
            self.second = runtimes.session(second, device, exact=True)
            model = parts.extract_model(["image"], names[:-2])
        self.first = runtimes.session(model, device, exact=not recipe.half_precision)

    def __call__(self, tiles: list[np.ndarray]) -> Sequence[Any]:
        return [self._result(tile) for tile in tiles]

    def _result(self, tile: np.ndarray) -> Any:
        (height, width), recipe = tile.shape[:2], self.recipe
        sides = -(-np.array([height, width]) // recipe.pad_divisor) * recipe.pad_divisor
        image = np.empty((1, tile.shape[2], *sides), np.float32)
        image[0, :, height:] = image[0, :, :, width:] = recipe.pad_value
        for band, plane in enumerate(image[0, :, :height, :width]):
            np.subtract(tile[..., band], np.float32(recipe.mean[band]), out=plane)
            plane *= np.float32(1 / recipe.std[band])
        outputs = self.first([image])
        if self.card.kind == DENSITY:
            # Each cell counts by the share of it that is not padding.
            down, across = (
                (side / self.card.stride - np.arange(cells, dtype=np.float32)).clip(0, 1)
                for side, cells in zip((height, width), outputs[0].shape[2:], strict=True)
            )
            return outputs[0][0] * down[:, None] * across
        if recipe.proposal_iou is not None:
            outputs = self._second_stage(outputs, (width, height), recipe.proposal_iou)
        corners, scores = outputs
        rows, labels = np.nonzero(scores > recipe.min_score)
        found = Objects.of(corners[rows], labels, scores[rows, labels])
        quads, scores = found.quads, found.scores
        kept = survivors(quads, scores, recipe.nms_iou, labels)
        if recipe.vote_iou:
            means = voted(quads, scores, labels, kept, recipe.vote_iou)
            return Objects.of(means, labels[kept], scores[kept])
        return found[kept]

    def _second_stage(
        self, outputs: Sequence[np.ndarray], size: Sequence[int], iou: float
    ) -> list[np.ndarray]:
        boxes, objectness, cell_corners, *levels = outputs
        on_the_image = (cell_corners < size).all(axis=1)
        proposals = np.column_stack([boxes, objectness])[on_the_image]
        proposals = proposals[survivors(proposals[:, :5], proposals[:, 5], iou)]
        parts = [
            self.second([*levels, proposals[start : start + _PROPOSALS_AT_ONCE]])
            for start in range(0, len(proposals), _PROPOSALS_AT_ONCE)
        ]
        nothing = np.empty((0, 8)), np.empty((0, len(self.card.classes)))
        return [np.concatenate(each) for each in zip(nothing, *parts, strict=True)]


def _parts_of(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type and field.name not in ("input", "output", "value_info"):
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _parts_of(each)


def read_exported(path: Path, device: str | None) -> Model:
    onnx, state = runtimes.required("onnx"), path.stat()
    damaged = InputError(f"{path} is not a valid model file. Copy it or export it again.")
    if state.st_size > MAX_BYTES:
        raise damaged
    try:
        model = onnx.load_from_string(path.read_bytes())
    except runtimes.required("google.protobuf.message").DecodeError:
        raise damaged from None
    about = {each.key: each.value for each in model.metadata_props}
    if CARD not in about:
        raise InputError(f"{path} has no model card. Make it with `rs-plugins export`.")
    for part in _parts_of(model):
        # A runtime would open whatever path such a tensor names.
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InputError(f"{path} refers to other files, and an exported model never does.")
        if isinstance(part, onnx.NodeProto) and part.domain not in ("", "ai.onnx"):
            raise InputError(f"{path} has an operator that is not standard: {part.op_type!r}.")
    device = runtimes.chosen_device(device)
    try:
        card = ModelCard.from_data(json.loads(about[CARD]), path)
        runner = ExportedRunner(model, card, Recipe(**json.loads(about[RECIPE])), device)
    except RsPluginsError:
        raise
    except Exception:  # Each runtime has errors of its own.
        raise damaged from None
    return Model(card, runner, (str(path.resolve()), state.st_size, state.st_mtime_ns))
