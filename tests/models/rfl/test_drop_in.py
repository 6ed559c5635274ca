import pytest
import torch
from mmdet.models import SingleRoIExtractor
from mmengine.registry import DefaultScope

from rs_plugins.engine.configs import packaged_configs
from rs_plugins.models.rfl.faster_rcnn import FastRoIExtractor
from rs_plugins.models.rfl.loss import ReducedFocalLoss
from tests import stock

SIGMOID = "dict(loss_cls=dict(_delete_=True, type='ReducedFocalLoss', use_sigmoid=True))"
SOFTMAX = "dict(loss_cls=dict(_delete_=True, type='ReducedFocalLoss', threshold=0.25))"
TWO_STAGES = f"model = dict(rpn_head={SIGMOID}, roi_head=dict(bbox_head={SOFTMAX}))"
OURS = "loss_cls=dict(type='ReducedFocalLoss', use_sigmoid=True)"
DROP_INS = {
    "Faster R-CNN": (stock.FASTER_RCNN, TWO_STAGES, "hbox"),
    "with sigmoids": (stock.FASTER_RCNN, TWO_STAGES.replace(SOFTMAX, SIGMOID), "hbox"),
    "Oriented R-CNN": (stock.ORIENTED_RCNN, TWO_STAGES, "rbox"),
    "RetinaNet": (stock.RETINANET, f"model = dict(bbox_head={SIGMOID})", "rbox"),
    "APE": (
        str(packaged_configs() / "ape/ape_r50_pafpn_18e_dota.py"),
        f"model = dict(rpn_head=dict({OURS}), roi_head={SOFTMAX})".replace("_delete_=True, ", ""),
        "qbox",
    ),
    "DFSNet": (
        str(packaged_configs() / "dfsnet/dfsnet_r50_fpn_2x_dota.py"),
        f"model = dict(bbox_head_init={SIGMOID})\n_base_.model.bbox_head_refine[0].update({OURS})",
        "qbox",
    ),
}


@pytest.mark.parametrize(("base", "changes", "box_type"), DROP_INS.values(), ids=DROP_INS)
def test_it_drops_in_and_its_losses_fall(tmp_path, base, changes, box_type):
    config = stock.small_config(tmp_path, base, changes)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = stock.build(config)
    used = [module.loss_cls for module in model.modules() if hasattr(module, "loss_cls")]
    assert used and all(isinstance(each, ReducedFocalLoss) for each in used)
    history = stock.train_steps(model, 8, box_type=box_type, size=96)
    for name in (name for name in history[0] if "cls" in name):
        assert min(losses[name] for losses in history[-3:]) < history[0][name], name
    assert len(stock.detections(model, box_type=box_type, size=96)) == 2


def test_the_extractor_equals_mmdetections():
    settings = dict(
        roi_layer=dict(type="RoIAlign", output_size=3, sampling_ratio=2),
        out_channels=4,
        featmap_strides=[4, 8, 16],
        finest_scale=16,
    )
    levels = [torch.randn(2, 4, 128 // stride, 128 // stride) for stride in (4, 8, 16)]
    low = 40 * torch.rand(30, 2)
    rois = torch.cat([torch.randint(2, (30, 1)), low, low + 85 * torch.rand(30, 2)], dim=1)
    ours, theirs = (
        kind(**settings)(levels, rois) for kind in (FastRoIExtractor, SingleRoIExtractor)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
