"""Cross entropy for hard samples, and a falling weight for easy ones."""

import math

import torch
from mmdet.models.losses import weight_reduce_loss
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.errors import InputError


class ReducedFocalLoss(nn.Module):
    """``-f(pt) log pt``, where ``pt`` is the probability given to the true class.

    ``f`` is 1 below the threshold, and ``((1 - pt) / (1 - threshold)) ** gamma`` from there up.

    Args:
        use_sigmoid: Use a sigmoid for each class, and not a softmax. Always give it, since heads
            read it from the config.
        threshold: Above 0 and below 1.
        gamma: 0 gives cross entropy.
        continuous: If false, divide by ``threshold ** gamma``, as the paper prints it. That form
            is discontinuous at any threshold but 0.5.
        reduction: ``mean``, ``sum`` or ``none``.
    """

    def __init__(
        self,
        use_sigmoid: bool = False,
        threshold: float = 0.5,
        gamma: float = 2.0,
        continuous: bool = True,
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if not (isinstance(threshold, int | float) and 0 < threshold < 1):
            raise InputError(
                f"ReducedFocalLoss's threshold must be above 0 and below 1, not {threshold!r}."
            )
        if not 0 <= gamma < math.inf or reduction not in ("mean", "sum", "none"):
            raise InputError("ReducedFocalLoss needs a gamma of 0 or more, and mean, sum or none.")
        self.use_sigmoid, self.threshold, self.gamma = use_sigmoid, threshold, gamma
        self.continuous, self.reduction, self.loss_weight = continuous, reduction, loss_weight
        # Without this, a box head trained with sigmoids would apply a softmax at test time.
        self.custom_cls_channels = use_sigmoid

    def get_cls_channels(self, num_classes: int) -> int:
        return num_classes + 1

    def get_activation(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """``(N, C)`` logits and ``(N,)`` labels; a negative label is skipped.

        With sigmoids the label ``C`` is background, and ``(N, C)`` zeros and ones also serve.
        """
        logits = pred.to(torch.promote_types(pred.dtype, torch.float32))
        log_pt, log_miss = (_by_sigmoid if self.use_sigmoid else _by_softmax)(logits, target)
        # The factor is computed in log space, so that its gradient at pt = 1 is always finite.
        boundary = math.log1p(-self.threshold)
        if self.continuous:
            log_ratio = (log_miss - boundary).clamp(max=0)
        else:
            log_ratio = torch.where(log_miss > boundary, 0, log_miss - math.log(self.threshold))
        loss = -log_pt * (self.gamma * log_ratio).exp()

        if weight is not None:
            by_row = loss.ndim == 2 and weight.numel() != loss.numel()
            weight = weight.reshape(len(loss), 1) if by_row else weight.reshape(loss.shape)
        if target.ndim == 1:
            counted = (target >= 0).reshape(len(loss), *[1] * (loss.ndim - 1))
            weight = counted if weight is None else weight * counted
        reduction = reduction_override or self.reduction
        if not loss.numel() and reduction == "mean":
            return loss.sum()
        return self.loss_weight * weight_reduce_loss(loss, weight, reduction, avg_factor)


def _by_sigmoid(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithms of ``pt`` and of ``1 - pt``."""
    classes = torch.arange(logits.shape[-1], device=logits.device)
    positive = target > 0.5 if target.ndim == logits.ndim else target[:, None] == classes
    margin = torch.where(positive, logits, -logits)
    log_pt = functional.logsigmoid(margin)
    return log_pt, log_pt - margin


def _by_softmax(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    log_p, labels = logits.log_softmax(dim=1), target.clamp(min=0)[:, None]
    others = log_p.scatter(1, labels, torch.finfo(log_p.dtype).min)
    return log_p.gather(1, labels)[:, 0], others.logsumexp(dim=1)
