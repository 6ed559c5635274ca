"""What every one of our detectors does with an object that it is told to ignore."""

import pytest
import torch
from mmengine.registry import DefaultScope

from rs_plugins.engine.configs import packaged_configs
from tests import stock

CONFIGS = {
    "ape/ape_r50_pafpn_18e_dota.py": "qbox",
    "dfsnet/dfsnet_r50_fpn_2x_dota.py": "qbox",
    "rfl/rfl_quick.py": "hbox",
}


@pytest.mark.parametrize(("name", "box_type"), CONFIGS.items())
def test_an_ignored_object_is_not_background_and_one_with_no_area_does_no_harm(
    tmp_path, name, box_type
):
    config = stock.small_config(tmp_path, str(packaged_configs() / name))
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = stock.build(config)
    first_stage = getattr(model, "rpn_head", None) or model.bbox_head_init
    weights = []
    first_stage.loss_cls.register_forward_pre_hook(lambda _, given: weights.append(given[2].sum()))
    if hasattr(getattr(first_stage, "sampler", None), "num"):
        first_stage.sampler.num = 10**6

    assigned = []
    for ignoring in (False, True):
        data = stock.batch(box_type, count=1)
        sample = data["data_samples"][0]
        objects = sample.gt_instances
        objects.bboxes.tensor[0] = 50
        sample.gt_instances = objects[:0]
        sample.ignored_instances = objects if ignoring else objects[:0]
        weights.clear()
        losses = model._run_forward(model.data_preprocessor(data, True), "loss")
        assert torch.isfinite(model.parse_losses(losses)[0])
        assigned.append(sum(weights))
    assert assigned[1] <= assigned[0] - (len(objects) - 1)
