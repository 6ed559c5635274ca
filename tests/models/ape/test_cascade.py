import math

import pytest
import torch
from mmengine.config import Config
from mmengine.structures import InstanceData

from rs_plugins.engine.configs import packaged_configs
from rs_plugins.engine.networks import fitted_config
from rs_plugins.errors import InputError
from rs_plugins.models.ape.roi_head import ImageGroundTruth
from rs_plugins.training.settings import read_config
from tests import stock
from tests.shapes import assert_near, corners


@pytest.fixture
def model():
    """The demo's widths, with the paper's heads."""
    config, paper = read_config("ape_demo.py"), read_config("ape_r50_pafpn_18e_dota.py").model
    config.model.rpn_head.type, config.model.train_cfg.rcnn = "APERPNHead", paper.train_cfg.rcnn
    config.model.roi_head.update(type="APECascadeRoIHead", refine_angle=False, jittered=0)
    del config.model.roi_head.labels_a_view, config.model.roi_head.objectness_share
    del config.model.test_cfg.rcnn.vote_iou
    config.model = fitted_config(config.model, 3)
    return stock.build(config)


def truth_of(boxes, ignored):
    boxes, ignored = (torch.tensor(rows).view(-1, 5).float() for rows in (boxes, ignored))
    return ImageGroundTruth(boxes, corners(boxes).float(), torch.ones(len(boxes)).long(), ignored)


def labels_of(model, stage, proposals, truth):
    sampled = model.roi_head.sample(stage, torch.tensor(proposals).float(), truth)
    return dict(
        zip(
            sampled.boxes[~sampled.is_gt, 0].tolist(),
            sampled.labels[~sampled.is_gt].tolist(),
            strict=True,
        )
    )


def test_a_fragment_is_positive_in_stage_one_only(model):
    truth, fragment = truth_of([[0, 0, 100, 10, 0]], []), [[20, 0, 30, 10, 0]]
    assert [labels_of(model, stage, fragment, truth) for stage in (0, 1)] == [{20: 1}, {20: 3}]


@pytest.mark.parametrize("stage", [0, 1])
@pytest.mark.parametrize("objects", [[], [[500, 500, 20, 10, 0]]])
def test_proposals_on_an_ignored_object_are_not_background(model, stage, objects):
    proposals = [[1, 0, 100, 10, 0], [20, 0, 30, 10, 0], [200, 0, 30, 10, 0]]
    assert labels_of(model, stage, proposals, truth_of(objects, [[0, 0, 100, 10, 0]])) == {200: 3}


def test_an_image_with_no_objects_reaches_every_parameter(model):
    losses = model(**model.data_preprocessor(stock.batch("qbox", objects=False), True), mode="loss")
    total = model.parse_losses(losses)[0]
    total.backward()
    assert 0 < total.item() < math.inf
    assert all(
        weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters()
    )


@pytest.mark.parametrize(("share", "expected"), [(0, 0.75), (0.5, 0.3)])
def test_the_score_is_stage_twos_with_a_share_of_the_rpns_and_there_is_no_cap(
    model, share, expected
):
    model.roi_head.objectness_share = share
    first, second = model.roi_head.bbox_head
    for head, bias in ((first, [9.0, 0, 0, 0]), (second, [-20, math.log(3), -20, 0])):
        head.fc_cls.weight.data.zero_(), head.fc_reg.weight.data.zero_()
        head.fc_cls.bias.data = torch.tensor(bias)
    centres = torch.cartesian_prod(*[torch.arange(70.0) * 5] * 2)
    proposals = torch.cat([centres, torch.tensor([[4.0, 2, 0]]).expand(4900, 3)], 1)
    levels = [torch.randn(2, 32, 8, 8)] * 3
    metas = [dict(scale_factor=(2.0, 0.5))] * 2
    offered = InstanceData(bboxes=proposals, scores=torch.full((4900,), 0.12))
    batch = [offered, offered[:0]]
    with torch.no_grad():
        found, nothing = model.roi_head.predict_bbox(
            levels, metas, batch, model.test_cfg.rcnn, rescale=True
        )
    assert_near(found.scores, [expected] * 4900, 1e-6)
    assert_near(found.bboxes[0], [-1, -2, 1, -2, 1, 2, -1, 2], 1e-6)
    assert (found.labels.unique().tolist(), nothing.bboxes.shape) == ([1], (0, 8))


def test_the_papers_heads_learn_a_tiny_set(model):
    stock.train_steps(model, 120, box_type="qbox")
    assert stock.overlap_with_labels(model, "qbox") > 0.7


def test_the_papers_recipe():
    config = Config.fromfile(packaged_configs() / "ape/ape_r50_pafpn_18e_dota.py")
    assert config.train_dataloader.dataset.type == "ClassBalancedDataset"
    config.model.backbone.init_cfg = None
    model = stock.build(config)
    assert [fc.out_features for fc in model.roi_head.bbox_head[1].level_fcs] == [1024] * 5
    assert math.isfinite(
        model.parse_losses(
            model(**model.data_preprocessor(stock.batch("qbox"), True), mode="loss")
        )[0].item()
    )


def test_our_recipe_learns_a_tiny_set():
    config = stock.narrowed(read_config("best_quick.py", {"model.roi_head.fc_channels": 64}))
    model = stock.build(config)
    stock.train_steps(model, 60, box_type="qbox")
    assert stock.overlap_with_labels(model, "qbox") > 0.7


def test_jittered_labels_train_regression_with_no_proposals(model):
    samples = stock.batch("qbox")["data_samples"]
    levels, nothing = [torch.randn(2, 32, 8, 8)] * 3, [InstanceData(bboxes=torch.empty(0, 5))] * 2
    model.roi_head.bbox_head[0].fc_reg.weight.data.zero_()
    assert model.roi_head.loss(levels, nothing, samples)["s0.loss_bbox"] < 1e-6
    model.roi_head.jittered = 6
    assert model.roi_head.loss(levels, nothing, samples)["s0.loss_bbox"] > 0.1


def test_our_recipe_for_dota_reaches_every_parameter():
    config = read_config("best_convnext_t_ms_18e_dota.py", {"model.roi_head.fc_channels": 32})
    config.model.backbone.init_cfg = None
    model = stock.build(config)
    batch = model.data_preprocessor(stock.batch("qbox", 1, 96), True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("head", ["rpn_head", "roi_head"])
def test_our_heads_refuse_a_loss_that_they_would_not_use(head):
    config = read_config("ape_demo.py", {f"model.{head}.loss_cls.type": "ReducedFocalLoss"})
    with pytest.raises(InputError, match="For another loss_cls, use APE"):
        stock.build(config)
