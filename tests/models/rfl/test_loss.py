import math

import pytest
import torch
from mmdet.models.losses import CrossEntropyLoss, FocalLoss
from mmengine.registry import MODELS

from rs_plugins.errors import InputError
from rs_plugins.models.rfl.loss import ReducedFocalLoss

both_kinds = pytest.mark.parametrize("sigmoid", [True, False], ids=["sigmoid", "softmax"])


def batch(sigmoid, rows=40):
    return 3 * torch.randn(rows, 5), torch.randint(5 + sigmoid, (rows,)), torch.rand(rows).round()


@both_kinds
@pytest.mark.parametrize(
    ("continuous", "factors"),
    [(False, [1, 9, 4, 1, 0.16]), (True, [1, 1, 0.4444, 0.1111, 0.01778])],
)
def test_the_hand_worked_weights(sigmoid, continuous, factors):
    pt = torch.tensor([0.2, 0.25 + 1e-9, 0.5, 0.75, 0.9], dtype=torch.float64)
    logits = pt.logit()[:, None] if sigmoid else torch.stack([pt, 1 - pt], 1).log()
    loss = ReducedFocalLoss(sigmoid, 0.25, 2, continuous, "none")(logits, torch.zeros(5).long())
    assert (loss.flatten() / -pt.log()).tolist() == pytest.approx(factors, rel=1e-3)


@both_kinds
@pytest.mark.parametrize(
    "options",
    [{}, dict(avg_factor=7), dict(reduction_override="sum"), dict(reduction_override="none")],
)
def test_gamma_0_is_mmdetections_cross_entropy(sigmoid, options):
    logits, labels, weight = batch(sigmoid)
    labels[0] = -100
    ours = ReducedFocalLoss(sigmoid, gamma=0, loss_weight=3)
    theirs = CrossEntropyLoss(sigmoid, loss_weight=3)
    for arguments in ((logits, labels), (logits, labels, weight)):
        torch.testing.assert_close(ours(*arguments, **options), theirs(*arguments, **options))


def test_next_to_no_threshold_is_focal_loss():
    arguments = batch(True)
    # MMDetection's alpha of 0.5 halves the loss, and changes nothing else.
    expected = FocalLoss(alpha=0.5, loss_weight=2)(*arguments)
    torch.testing.assert_close(ReducedFocalLoss(True, 1e-9)(*arguments), expected)


def test_targets_and_weights_may_be_given_for_each_logit():
    logits, labels, weight = batch(True)
    targets, weights = (labels[:, None] == torch.arange(5)).float(), weight[:, None].expand(-1, 5)
    loss = ReducedFocalLoss(True)
    for each in (weights, weights.flatten()):
        torch.testing.assert_close(loss(logits, targets, each), loss(logits, labels, weight))


@both_kinds
@pytest.mark.parametrize("continuous", [True, False])
def test_gradcheck(sigmoid, continuous):
    logits, labels, weight = batch(sigmoid, 8)
    loss = ReducedFocalLoss(sigmoid, 0.25, continuous=continuous)
    assert torch.autograd.gradcheck(
        lambda each: loss(each, labels, weight), logits.double().requires_grad_()
    )


@both_kinds
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_it_stays_finite_at_200(sigmoid, gamma, dtype):
    logits = torch.tensor([[200.0, -200], [-200, 200]], dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        loss = ReducedFocalLoss(sigmoid, gamma=gamma, reduction="sum")(
            logits, torch.zeros(2).long()
        )
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (400, [[0, 0], [-1, 1]])


@both_kinds
@pytest.mark.parametrize("avg_factor", [None, 0])
def test_an_empty_batch_costs_nothing_and_joins_the_graph(sigmoid, avg_factor):
    logits, labels, weight = batch(sigmoid, 0)
    loss = ReducedFocalLoss(sigmoid)(logits.requires_grad_(), labels, weight, avg_factor=avg_factor)
    assert (loss.item(), loss.requires_grad) == (0, True)


@pytest.mark.parametrize("threshold", [0, 1, -0.5, 25, math.nan, "0.5"])
def test_a_bad_threshold_is_refused_when_it_is_built(threshold):
    with pytest.raises(InputError, match="threshold"):
        MODELS.build(dict(type="ReducedFocalLoss", threshold=threshold))
