"""The one table of names that configs may use.

Importing MMRotate's models takes many seconds, so each name is entered as a builder that imports
its class on first use. MMEngine's root registries serve the ``mmdet`` and ``mmrotate`` scopes.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

# registry -> name -> the module under rs_plugins that defines it
NAMES = {
    "MODELS": {
        "AlignedDFSHead": "models.dfsnet.aligned_head",
        "AlignedRPNHead": "models.ape.aligned_rpn",
        "APECascadeRoIHead": "models.ape.roi_head",
        "APERPNHead": "models.ape.rpn_head",
        "DensityCounter": "models.aspdnet.counter",
        "DensityHead": "models.aspdnet.head",
        "DFSLayer": "models.dfsnet.layers",
        "DFSRefineHead": "models.dfsnet.heads",
        "FastHead": "models.fast.layers",
        "FastRoIExtractor": "models.rfl.faster_rcnn",
        "FoldedResNet": "models.common.backbones",
        "HorizontalToOrientedHead": "models.dfsnet.heads",
        "ORSIm": "models.orsim.detector",
        "QualityCascadeRoIHead": "models.ape.quality_head",
        "ReceptiveFieldAdaptiveModule": "models.dfsnet.layers",
        "ReceptiveFieldAdaptiveNeck": "models.dfsnet.layers",
        "ReducedFocalLoss": "models.rfl.loss",
        "SumNeck": "models.fast.layers",
        "TimmBackbone": "models.common.backbones",
        "VGG16Features": "models.aspdnet.counter",
    },
    "TASK_UTILS": {
        "APECoder": "models.ape.coder",
        "FastRBboxOverlaps2D": "models.common.assigner",
        "LIIoUAssigner": "models.ape.liiou",
        "LIIoUOverlaps": "models.ape.liiou",
        "SparseMaxIoUAssigner": "models.common.assigner",
    },
    "WEIGHT_INITIALIZERS": {"HubWeights": "models.common.backbones"},
    "DATASETS": {"SceneDataset": "engine.data.dataset"},
    "TRANSFORMS": {
        "HideIgnored": "engine.data.transforms",
        "LoadScene": "engine.data.transforms",
        "RandomAppearance": "engine.data.appearance",
        "PasteObjects": "engine.data.copy_paste",
        "RandomUndersample": "engine.data.transforms",
        "RandomView": "engine.data.transforms",
    },
    "METRICS": {
        "CountMetric": "engine.validation",
        "PointMetric": "engine.validation",
        "SceneMetric": "engine.validation",
    },
    "HOOKS": {"AverageWeightsHook": "engine.optim.ema", "PlainViewsHook": "engine.hooks"},
    "LOOPS": {"SceneLoop": "engine.validation"},
    "OPTIMIZERS": {"MuonAdamW": "engine.optim.muon"},
    "OPTIM_WRAPPERS": {
        "AutoAmpOptimWrapper": "engine.optim.precision",
        "CpuAmpOptimWrapper": "engine.optim.precision",
    },
}


def _builder(name: str, module: str) -> Callable[..., Any]:
    def build(*args: Any, **kwargs: Any) -> Any:
        return getattr(import_module(f"rs_plugins.{module}"), name)(*args, **kwargs)

    # MMEngine passes an optimiser its parameters by keyword, named after its first argument.
    def build_optimiser(params: Any, **kwargs: Any) -> Any:
        return build(params, **kwargs)

    builder: Callable[..., Any] = build_optimiser if name in NAMES["OPTIMIZERS"] else build
    builder.__name__ = builder.__qualname__ = name
    return builder


def register_all() -> None:
    registries = sys.modules["mmengine.registry"]
    for registry, names in NAMES.items():
        for name, module in names.items():
            getattr(registries, registry).register_module(
                name, force=True, module=_builder(name, module)
            )
