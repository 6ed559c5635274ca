"""APE's parts in stock MMRotate configs, through custom_imports alone."""

import pytest

from tests import stock

CODER = """
model = dict(bbox_head=dict(
    angle_coder=dict(_delete_=True, type='APECoder'),
    loss_angle=dict(_delete_=True, type='mmdet.L1Loss')))
"""
CHANGES = {
    "rpn": (
        stock.ORIENTED_RCNN,
        "model = dict(rpn_head=dict(_delete_=True, type='APERPNHead', in_channels=256))",
    ),
    "rpn and assigner, by type alone": (
        stock.ORIENTED_RCNN,
        "model = dict(rpn_head=dict(type='APERPNHead'), "
        "train_cfg=dict(rcnn=dict(assigner=dict(type='LIIoUAssigner'))))",
    ),
    "coder in RetinaNet": (
        "mmrotate::psc/rotated-retinanet-rbox-le90_r50_fpn_psc-dual_amp-1x_dota.py",
        CODER,
    ),
    "coder in FCOS": ("mmrotate::psc/rotated-fcos-hbox-le90_r50_fpn_psc-dual_1x_dota.py", CODER),
}


@pytest.mark.parametrize(("base", "changes"), CHANGES.values(), ids=CHANGES)
def test_trains_and_finds_what_it_was_shown(tmp_path, base, changes):
    model = stock.build(stock.small_config(tmp_path, base, changes))
    history = stock.train_steps(model, 120)
    assert history[-1]["loss"] < history[0]["loss"] / 2
    assert stock.overlap_with_labels(model) > 0.4
