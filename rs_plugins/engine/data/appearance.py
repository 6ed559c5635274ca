"""Photometric augmentation: the same ground under another day's light, air and camera."""

import math
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from rs_plugins.errors import InputError
from rs_plugins.imagery.scene import by_four_channels


def _factor(most: float, size: int | None = None) -> Any:
    """From ``1 / most`` to ``most``, drawn evenly on a log scale."""
    return np.exp(np.random.uniform(-1, 1, size) * math.log(most))


class RandomAppearance(BaseTransform):
    """Changes a view's tone, colour, sharpness and noise. It takes any bands, and deep data.

    Args:
        prob: The chance of changing a view at all. Each kind of change then has its own chance.
    """

    def __init__(self, prob: float = 0.6) -> None:
        if not 0 <= prob <= 1:
            raise InputError(f"RandomAppearance needs a prob from 0 to 1, not {prob}.")
        self.prob = prob

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if np.random.rand() >= self.prob:
            return results
        image = _noisy(_recoloured(_refocused(results["img"].astype(np.float32))))
        if results["img"].dtype == np.uint8:
            image = (image + 0.5).clip(0, 255).astype(np.uint8)
        return results | dict(img=image)


def _refocused(image: np.ndarray) -> np.ndarray:
    """Blurred, or sharpened by an unsharp mask."""
    if (draw := np.random.rand()) > 0.55:
        return image
    sigma = np.random.uniform(0.4, 1.3)
    soft = by_four_channels(image, lambda part: cv2.GaussianBlur(part, (0, 0), sigma))
    return soft if draw < 0.35 else image + np.float32(np.random.uniform(0.3, 1.5)) * (image - soft)


def _recoloured(image: np.ndarray) -> np.ndarray:
    bands = image.shape[2]
    # One matrix holds the saturation of the colour bands, each band's gain, and the contrast.
    mixing, colours = np.eye(bands), min(bands, 3)
    saturation = 0 if np.random.rand() < 0.3 else np.random.uniform(0.4, 1.5)
    mixing[:colours, :colours] = saturation * np.eye(colours) + (1 - saturation) / colours
    contrast = np.exp(np.random.uniform(math.log(0.45), math.log(1.3)))
    mixing *= contrast * _factor(1.25, bands)
    # Haze adds back some of the light that the lower contrast took, and shade adds none.
    haze = np.random.uniform(0, 230) * (1 - contrast) + np.random.uniform(-12, 12, bands)
    if np.random.rand() < 0.5:
        image = 255 * np.power(image.clip(min=1e-3) / 255, np.float32(_factor(1.6)))
    return cv2.transform(image, np.column_stack([mixing.T, haze])).reshape(image.shape)


def _noisy(image: np.ndarray) -> np.ndarray:
    if np.random.rand() > 0.3:
        return image
    noise = np.random.default_rng(np.random.randint(1 << 31)).standard_normal(image.shape, "f4")
    return image + np.float32(np.random.uniform(2, 12)) * noise
