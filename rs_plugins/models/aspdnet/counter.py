"""The counting model that holds a ``DensityHead``, and the paper's backbone."""

from collections.abc import Sequence
from typing import Any

from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmdet.utils import ConfigType, OptConfigType, OptMultiConfig
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor
from torchvision.models.vgg import cfgs, make_layers


class VGG16Features(BaseModule):
    """VGG-16 up to ``conv4_3``: 512 channels at stride 8."""

    def __init__(self, init_cfg: OptConfigType = None) -> None:
        super().__init__(init_cfg)
        self.features = make_layers(cfgs["D"][:13])

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.features(images),)


class DensityCounter(BaseDetector):
    """Predicts ``pred_density``, a map for each class, and its sums as ``pred_counts``."""

    def __init__(
        self,
        backbone: ConfigType,
        density_head: ConfigType,
        neck: OptMultiConfig = None,
        data_preprocessor: OptConfigType = None,
        init_cfg: OptConfigType = None,
    ) -> None:
        super().__init__(data_preprocessor=data_preprocessor, init_cfg=init_cfg)
        self.backbone = MODELS.build(backbone)
        self.neck = MODELS.build(neck) if neck else None
        self.density_head = MODELS.build(density_head)

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        levels = self.backbone(batch_inputs)
        return self.neck(levels) if self.neck else levels

    def _forward(self, batch_inputs: Tensor, batch_data_samples: Any = None) -> Tensor:
        return self.density_head(self.extract_feat(batch_inputs))

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        return self.density_head.loss(self.extract_feat(batch_inputs), batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]
    ) -> list[DetDataSample]:
        maps = self.density_head.predict(self.extract_feat(batch_inputs), batch_data_samples)
        for sample, density in zip(batch_data_samples, maps, strict=True):
            sample.pred_density, sample.pred_counts = density, density.sum(dim=(1, 2))
        return batch_data_samples
