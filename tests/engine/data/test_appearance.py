"""`RandomAppearance` changes how a view looks, and nothing else."""

import numpy as np
import pytest

from rs_plugins.engine.data.appearance import RandomAppearance


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("bands", [1, 3, 4, 13])
def test_any_bands_keep_their_shape_and_their_objects(bands, dtype):
    image = np.full((40, 48, bands), 60, dtype)
    image[10:20, 30:40] = 180
    np.random.seed(0)
    views = [RandomAppearance(1)(dict(img=image))["img"] for _ in range(40)]
    assert {(each.shape, each.dtype) for each in views} == {(image.shape, image.dtype)}
    grey = np.mean(views, axis=3)
    contrast = grey[:, 12:18, 32:38].mean(axis=(1, 2)) - grey[:, 25:, :20].mean(axis=(1, 2))
    assert 25 < contrast.min() < 80 and contrast.max() > 120
    assert image.max() == 180 and RandomAppearance(0)(dict(img=image))["img"] is image
