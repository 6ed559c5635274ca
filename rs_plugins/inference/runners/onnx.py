"""An exported model: one ONNX file with its card, which needs no torch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.errors import InputError, RsPluginsError
from rs_plugins.files.location import Location
from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.geometry.overlap import nms
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.runners import sessions
from rs_plugins.inference.tasks import task_of

CARD, RECIPE = "rs_plugins.card", "rs_plugins.recipe"
# Protobuf's own limit.
MAX_BYTES = 2**31 - 1
_PROPOSALS_AT_ONCE = 256


@dataclass(frozen=True)
class GraphRecipe:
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
    """The IoU of NMS on the proposals, in a graph of two stages."""

    def __post_init__(self) -> None:
        if not 1 <= self.pad_divisor <= 1024:
            raise ValueError(self.pad_divisor)


class OnnxRunner:
    batch_pixels = 0

    def __init__(self, model: Any, card: ModelCard, recipe: GraphRecipe, device: str) -> None:
        self.card, self.recipe = card, recipe
        if recipe.proposal_iou is not None:
            names = [each.name for each in model.graph.output]
            # The outputs are three of the RPN's, then the feature maps, then the two final ones.
            levels = names[3:-2]
            parts = sessions.required("onnx.utils").Extractor(model)
            # The second stage starts with box coordinates, which bfloat16 would round.
            second = parts.extract_model([*levels, "proposals"], names[-2:])
            self.second = sessions.session(second, device, exact=True)
            model = parts.extract_model(["image"], names[:-2])
        self.first = sessions.session(model, device, exact=not recipe.half_precision)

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
        if recipe.proposal_iou is not None:
            outputs = self._second_stage(outputs, (width, height), recipe.proposal_iou)
        postprocessing = Postprocessing(recipe.min_score, recipe.nms_iou, recipe.vote_iou)
        return task_of(self.card).from_graph(outputs, postprocessing)

    def _second_stage(
        self, outputs: Sequence[np.ndarray], size: Sequence[int], iou: float
    ) -> list[np.ndarray]:
        boxes, objectness, cell_corners, *levels = outputs
        on_the_image = (cell_corners < size).all(axis=1)
        proposals = np.column_stack([boxes, objectness])[on_the_image]
        proposals = proposals[nms(proposals[:, :5], proposals[:, 5], iou)]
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


def load_onnx(path: Path, options: Options) -> Model:
    if options.config:
        raise InputError(f"{path} holds all that it needs. Leave out --config.")
    onnx = sessions.required("onnx")
    damaged = InputError(f"{path} is not a valid model file. Copy it or export it again.")
    if path.stat().st_size > MAX_BYTES:
        raise damaged
    try:
        model = onnx.load_from_string(path.read_bytes())
    except sessions.required("google.protobuf.message").DecodeError:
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
    device = sessions.runtime_device(options.device)
    try:
        card = ModelCard.from_data(json.loads(about[CARD]), path)
        runner = OnnxRunner(model, card, GraphRecipe(**json.loads(about[RECIPE])), device)
    except RsPluginsError:
        raise
    except Exception:  # Each runtime has errors of its own.
        raise damaged from None
    return Model(card, runner, Location.of(path), Options(device=device))
