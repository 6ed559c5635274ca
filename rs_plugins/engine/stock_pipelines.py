"""Translating a stock config's test pipeline into our ``Preprocessing``."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from rs_plugins.engine.configs import dataset_in, parts_in, type_of
from rs_plugins.errors import InputError

# An image up to this size is resized whole, as a photograph, instead of being tiled.
LARGEST_PHOTOGRAPH = 1024
Step = Mapping[str, Any]


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _resize(step: Step) -> dict[str, Any]:
    if not step.get("scale"):
        factor = step.get("scale_factor") or 1
        across, down = (factor, factor) if isinstance(factor, int | float) else factor
        if across != down:
            raise InputError("The test pipeline's Resize has two factors. Give it one, or a scale.")
        return dict(zoom=float(across))
    fit = _pair(step["scale"])
    # A square scale suggests training on tiles, and an oblong one on whole photographs.
    whole_size = max(LARGEST_PHOTOGRAPH, max(fit) * (1 if fit[0] == fit[1] else 2))
    tiles = dict(tile_size=min(fit), tile_overlap=min(fit) // 4, whole_size=whole_size)
    return dict(fit=fit, keep_ratio=step.get("keep_ratio", False), **tiles)


def _pad(step: Step, before: Mapping[str, Any]) -> dict[str, Any]:
    value = step.get("pad_val", 0)
    value = value.get("img", 0) if isinstance(value, Mapping) else value
    size = step.get("size")
    if step.get("pad_to_square"):
        size = max(before.get("fit") or (LARGEST_PHOTOGRAPH,))
    return dict(
        pad_to=size and _pair(size),
        # By default pad to a multiple of 32, so that tiles of any size suit the strides.
        pad_divisor=step.get("size_divisor") or 32,
        # The pipeline's colours are BGR.
        pad_value=(value,) if isinstance(value, int | float) else tuple(value)[::-1],
    )


_NO_EFFECT = (
    "LoadScene", "LoadImageFromFile", "LoadImageFromNDArray", "LoadAnnotations", "ConvertBoxType",
    "ConvertMask2BoxType", "FilterAnnotations", "PackDetInputs",
)  # fmt: skip
_RESIZES = ("Resize", "FixScaleResize")
_KNOWN_STEPS = (*_RESIZES, "Pad", *_NO_EFFECT)


def preprocessing_of(config: Config, *phases: str) -> dict[str, Any]:
    """The ``Preprocessing`` fields implied by the first of these phases that has a pipeline."""
    loaders = filter(None, (config.get(f"{phase}_dataloader") for phase in phases))
    pipelines = [dataset_in(each).get("pipeline") for each in loaders]
    pipelines.append(config.get("test_pipeline"))
    settings: dict[str, Any] = {}
    for step in next(filter(None, pipelines), ()):
        if (kind := type_of(step)) in _RESIZES:
            settings |= _resize(step)
        elif kind == "Pad":
            settings |= _pad(step, settings)
        elif kind not in _NO_EFFECT:
            raise InputError(
                f"The test pipeline has the step {kind}, which prediction cannot repeat. "
                f"Remove it. The steps that it knows are {', '.join(_KNOWN_STEPS)}."
            )
    return settings


def learns_upright_boxes(config: Config) -> bool:
    steps = parts_in(config.get("train_dataloader"), "LoadAnnotations")
    return any(step.get("box_type", "hbox") in ("hbox", None) for step in steps)
