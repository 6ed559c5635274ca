"""DFSNet's parts in stock configs, through custom_imports alone."""

import pytest
from mmengine.registry import DefaultScope

from tests import stock

NECK = (
    "model = dict(neck=[_base_.model.neck, dict(type='ReceptiveFieldAdaptiveNeck', "
    "in_channels=256)])"
)
DROP_INS = {
    "module in S2ANet": (
        stock.S2ANET,
        "_base_.model.bbox_head_refine[0].frm_cfg.type = 'ReceptiveFieldAdaptiveModule'",
        "rbox",
    ),
    "neck in rotated RetinaNet": (stock.RETINANET, NECK, "rbox"),
    "neck in MMDetection's Faster R-CNN": (
        "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
        NECK,
        "hbox",
    ),
}


@pytest.mark.parametrize(("base", "changes", "box_type"), DROP_INS.values(), ids=DROP_INS)
def test_drops_into_stock_configs(tmp_path, base, changes, box_type):
    config = stock.small_config(tmp_path, base, changes)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = stock.build(config)
        assert any(type(module).__name__.startswith("ReceptiveField") for module in model.modules())
        stock.train_steps(model, 110, box_type=box_type)
        assert stock.overlap_with_labels(model, box_type) > 0.4
