import pytest
import torch

from rs_plugins.engine.optim.muon import MuonAdamW, orthogonalised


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
