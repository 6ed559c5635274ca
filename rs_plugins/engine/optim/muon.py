"""The Muon optimiser (Jordan et al. 2024), which needs fewer steps than AdamW in a short run."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from rs_plugins.engine.optim.precision import half_type

_ITERATIONS = 3
# The coefficients of the Newton-Schulz polynomial, which moves every singular value towards 1.
_COEFFICIENTS = 3.4445, -4.7750, 2.0315
# A weight matrix with a side shorter than this is left to AdamW. That covers 3 x 3 stems on
# RGB, depthwise filters up to 5 x 5, and most predictors.
_MIN_SIDE = 28


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of ``(N, rows, columns)`` matrices near 1, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    is_half = half_type(matrices.device) == torch.bfloat16
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if is_half else x
    a, b, c = _COEFFICIENTS
    # Each step multiplies x by a polynomial of its Gram matrix. The steps are therefore composed
    # on that smaller matrix, and applied to x once.
    gram, product = x @ x.mT, None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return (product @ x).to(matrices.dtype)


class MuonAdamW(torch.optim.AdamW):
    """Muon for the hidden layers' weight matrices, and AdamW for all other parameters.

    It takes AdamW's arguments, and these.

    Args:
        momentum: Muon's Nesterov momentum.
        gain: The RMS that Muon's updates are scaled to. The default is about that of AdamW's.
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
                if weight.grad is not None and min(rows, weight.numel() // rows) >= _MIN_SIDE:
                    by_shape[rows, weight.numel()].append((weight, group))
        for (rows, size), members in by_shape.items():
            updates = torch.stack([self._direction(each).reshape(rows, -1) for each, _ in members])
            scale = self.gain * max(rows, size // rows) ** 0.5
            for (weight, group), update in zip(members, orthogonalised(updates), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * scale)
        # AdamW skips Muon's weights, because _direction has cleared their gradients.
        super().step()
        return loss

    def _direction(self, weight: Any) -> Tensor:
        gradient, weight.grad, state = weight.grad, None, self.state[weight]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - self.momentum), self.momentum)
