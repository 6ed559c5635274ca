"""A ``DensityCounter`` as a function from a scene's pixels to its density."""

from collections.abc import Callable

import numpy as np

from rs_plugins.engine.scene_model import SceneModel
from rs_plugins.formats.raster import Pixels
from rs_plugins.scenes.density import DensityMap, predicted_density, totals


class Counter(SceneModel):
    def density(
        self,
        scene: Pixels,
        resolution: float | None = None,
        advance: Callable[[float], object] = lambda share: None,
    ) -> DensityMap:
        stride = self.model.density_head.stride
        return predicted_density(
            scene, self._density_of, stride, self.preprocessing, resolution, advance
        )

    def __call__(self, scene: Pixels, resolution: float | None = None) -> np.ndarray:
        """The count of each class."""
        classes = self.model.density_head.conv_density.out_channels
        return totals(self.density(scene, resolution), classes)

    def _density_of(self, tile: np.ndarray) -> np.ndarray:
        return self.test_step([tile])[0].pred_density.cpu().numpy()
