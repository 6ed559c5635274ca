import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope

from rs_plugins.engine.model_file import card_for
from rs_plugins.engine.torch_runner import torch_model
from rs_plugins.inference.card import ModelCard
from tests import stock


def stock_model(tmp_path, base, scope):
    config = stock.small_config(tmp_path, base)
    with DefaultScope.overwrite_default_scope(scope):
        network = stock.build(config)

    def runner():
        card = card_for(config, ModelCard(["a", "b", "c"]))
        return torch_model(card, network.state_dict(), torch.device("cpu")).runner

    return network, runner


@pytest.mark.parametrize(
    ("base", "scope"), [(stock.RETINANET, "mmrotate"), (stock.HORIZONTAL_RETINANET, "mmdet")]
)
def test_a_stock_cap_on_detections_is_lifted(tmp_path, base, scope):
    network, runner = stock_model(tmp_path, base, scope)
    network.bbox_head.retina_cls.bias.data[::9] = 3
    found = runner()([np.zeros((384, 384, 3), np.uint8)])
    assert len(found[0]) > network.test_cfg.max_per_img == 100


def test_a_crowded_tile_gets_more_proposals_or_a_warning(tmp_path, monkeypatch, caplog):
    network, runner = stock_model(tmp_path, stock.FASTER_RCNN, "mmdet")
    network.roi_head.bbox_head.fc_cls.bias.data[0] = 9
    monkeypatch.setattr("rs_plugins.engine.torch_runner.MAX_PROPOSALS", 400)
    found = runner()([stock.crowded_scenes(128)[0][0]])
    assert len(found[0]) > network.rpn_head.test_cfg.max_per_img == 100
    assert "limit of 400 boxes" in caplog.text
