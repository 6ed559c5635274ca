"""An optimiser that learns more from each step of a short run."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from rs_plugins.engine.optim.precision import half_type

_ITERATIONS = 3
# Of the quintic that takes every singular value to about 1.
_COEFFICIENTS = 3.4445, -4.7750, 2.0315
# A layer with fewer outputs or inputs is left to AdamW: first layers, predictors, depthwise ones.
_LEAST_SIDE = 28


def orthogonalised(matrices: Tensor) -> Tensor:
    """``(N, rows, columns)``, each with its singular values near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    is_half = half_type(matrices.device) == torch.bfloat16
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x, (a, b, c) = x.bfloat16() if is_half else x, _COEFFICIENTS
    # Each step multiplies by a polynomial of the Gram matrix, so all can be taken at its size.
    gram, product = x @ x.mT, None
    for left in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if left:
            gram = factor @ gram @ factor
    return (product @ x).to(matrices.dtype)


class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for the hidden layers' matrices, and AdamW for all else.

    It takes AdamW's arguments. Muon's updates are scaled to be as large as AdamW's.
    """

    def __init__(
        self, params: Any, momentum: float = 0.9, gain: float = 0.2, **options: Any
    ) -> None:
        super().__init__(params, **options)
        self.momentum, self.gain = momentum, gain

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        by_shape = defaultdict(list)
        for group in self.param_groups:
            for weight in group["params"]:
                rows = len(weight) if weight.ndim > 1 else 1
                if weight.grad is not None and min(rows, weight.numel() // rows) >= _LEAST_SIDE:
                    by_shape[rows, weight.numel()].append((weight, group))
        for (rows, size), members in by_shape.items():
            updates = torch.stack(
                [self._direction(weight).reshape(rows, -1) for weight, _ in members]
            )
            scale = self.gain * max(rows, size // rows) ** 0.5
            for (weight, group), update in zip(members, orthogonalised(updates), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * scale)
        # Those weights now have no gradient.
        super().step()
        return loss

    def _direction(self, weight: Any) -> Tensor:
        gradient, weight.grad, state = weight.grad, None, self.state[weight]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - self.momentum), self.momentum)
