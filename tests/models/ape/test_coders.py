import math

import pytest
import torch

from rs_plugins.models.ape.coder import (
    APECoder,
    decode_boxes,
    decode_vertices,
    encode_boxes,
    encode_vertices,
)
from tests.shapes import assert_near, corners, random_boxes, shapely_overlap


def test_hand_worked_embedding():
    angle, half = torch.tensor([[math.pi / 8]] * 3), 0.5**0.5
    codes = APECoder().encode(angle, torch.tensor([[40.0, 10], [12.5, 10], [10, 10]]))
    assert_near(codes, [[0, 1, half, half], [0, 1, half / 2, half / 2], [0, 1, 0, 0]], 1e-6)


@pytest.mark.parametrize(
    ("version", "start", "span"), [("le90", -90, 180), ("le135", -45, 180), ("oc", -90, 90)]
)
def test_round_trip_with_a_noisy_second_vector(version, start, span):
    angles = torch.deg2rad(start + span * torch.rand(2, 100, 1, dtype=torch.float64))
    coder = APECoder(version)
    codes = coder.encode(angles) * 0.3
    codes[..., 2:] += 0.3 * (torch.rand(2, 100, 2) - 0.5)
    assert_near(coder.decode(codes, keepdim=True), angles, 1e-9)
    assert coder.decode(codes).shape == (2, 100)


def test_decoding_zeros_has_a_finite_gradient():
    codes = torch.zeros(1, 4, requires_grad=True)
    APECoder().decode(codes).sum().backward()
    assert codes.grad.isfinite().all()


def test_stage_one_works_in_the_proposals_frame():
    proposal = torch.tensor([[10, 10, 20, 4, math.pi / 2]])
    # The same upright target, with its sides in either order.
    for target in ([9, 15, 40, 4, math.pi / 2], [9, 15, 4, 40, 0]):
        codes = encode_boxes(proposal, torch.tensor([target]).float())
        expected = [[0.25 / 0.1, 0.25 / 0.1, math.log(2) / 0.2, 0, 0]]
        assert_near(codes, expected, 1e-5)
        assert_near(decode_boxes(proposal, codes), [[9, 15, 40, 4, math.pi / 2]], 1e-5)


@pytest.mark.parametrize(
    "target", [[40, 4, 0.2], [40, 4, 0.2 - math.pi], [4, 40, 0.2 + math.pi / 2]]
)
def test_a_fifth_code_turns_the_proposal_the_short_way(target):
    proposal = torch.tensor([[0, 0, 20, 4, -0.1]])
    codes = encode_boxes(proposal, torch.tensor([[0, 0, *target]]))
    assert_near(decode_boxes(proposal, codes), [[0, 0, 40, 4, 0.2]], 1e-5)
    assert_near(decode_boxes(proposal, codes[:, :4]), [[0, 0, 40, 4, -0.1]], 1e-5)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 3, 0, 1], [1, 0, 3, 2], [0, 2, 1, 3]])
def test_stage_two_pairs_vertices_however_they_were_listed(order):
    proposals = random_boxes(100, sides=(10, 40))
    quads = corners(proposals) + torch.rand(100, 8)
    codes = encode_vertices(proposals, quads.view(-1, 4, 2)[:, order].flatten(1))
    assert_near(decode_vertices(proposals, codes), quads, 1e-9)


def test_crossed_vertices_come_out_as_their_hull():
    proposal = torch.tensor([[0.0, 0, 10, 4, 0]])
    swapped = torch.tensor([[10.0, 0, -10, 0, 0, 0, 0, 0]])
    found = decode_vertices(proposal, swapped)
    assert shapely_overlap(found, corners(proposal)).item() == pytest.approx(1)
    assert (found.view(4, 2) - found.view(4, 2).roll(1, 0)).norm(dim=1).sum() == pytest.approx(28)
