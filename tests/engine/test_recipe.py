"""Muon, pasted objects and averaged weights."""

from types import SimpleNamespace

import numpy as np
import pytest
import shapely
import torch
from mmrotate.structures import QuadriBoxes

from rs_plugins.engine.averaging import AverageWeightsHook
from rs_plugins.engine.muon import MuonAdamW, orthogonalised
from rs_plugins.engine.pasting import PasteObjects


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
def test_an_update_is_near_the_polar_factor(shape):
    gradient = torch.randn(1, *shape)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    assert (
        torch.cosine_similarity(orthogonalised(gradient).flatten(), (left @ right).flatten(), 0)
        > 0.97
    )


def test_muon_leaves_small_layers_to_adamw_and_resumes():
    def stepped(kind, resume=False):
        torch.manual_seed(0)
        weights = [torch.randn(32, 40, requires_grad=True), torch.randn(3, 40, requires_grad=True)]
        optimiser = kind(weights, lr=0.1)
        for _ in range(3):
            optimiser.zero_grad()
            sum(each.square().sum() for each in weights).backward()
            optimiser.step()
            if resume:
                state, optimiser = optimiser.state_dict(), kind(weights, lr=0.1)
                optimiser.load_state_dict(state)
        return weights

    muon, adamw = stepped(MuonAdamW), stepped(torch.optim.AdamW)
    assert torch.equal(muon[1], adamw[1]) and not torch.allclose(muon[0], adamw[0])
    assert all(map(torch.equal, muon, stepped(MuonAdamW, resume=True)))


def test_a_pasted_label_lies_on_its_pixels_and_covers_no_other():
    image = np.zeros((96, 96, 3), np.uint8)
    image[10:16, 20:40] = 200
    view = dict(
        img=image,
        gt_bboxes=QuadriBoxes(torch.tensor([[20.0, 10, 40, 10, 40, 16, 20, 16]])),
        gt_bboxes_labels=np.array([2]),
        gt_ignore_flags=np.array([False]),
    )
    pasted = PasteObjects(tries=20)(view)
    shapes = shapely.polygons(pasted["gt_bboxes"].numpy().reshape(-1, 4, 2))
    assert pasted["gt_bboxes_labels"].tolist() == [2] * len(shapes) and len(shapes) > 4
    y, x = np.mgrid[:96, :96] + 0.5
    covered = sum(shapely.contains_xy(shape, x, y).astype(int) for shape in shapes)
    assert np.array_equal(200 * covered, pasted["img"][..., 0]) and image.sum() == 200 * 360


def test_averaged_weights_are_scored_and_saved_and_training_resumes_from_its_own():
    layer, hook = torch.nn.Linear(1, 1, bias=False), AverageWeightsHook(share=1, interval=1)
    runner = SimpleNamespace(model=layer)
    for runner.iter, value in enumerate([1.0, 2.0, 6.0]):
        layer.weight.data.fill_(value)
        hook.after_train_iter(runner, runner.iter)
    hook.before_val_epoch(runner)
    assert layer.weight.item() == pytest.approx(3)
    hook.after_val_epoch(runner)
    checkpoint = dict(state_dict=layer.state_dict())
    hook.before_save_checkpoint(runner, checkpoint)
    assert checkpoint["state_dict"]["weight"].item() == pytest.approx(3)
    (resumed := AverageWeightsHook()).after_load_checkpoint(runner, checkpoint)
    assert checkpoint["state_dict"]["weight"] == 6 and resumed.others[
        "weight"
    ].item() == pytest.approx(3)
