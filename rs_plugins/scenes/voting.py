"""Fusing several opinions of the same scenes: test-time views, or different models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_partners, survivors
from rs_plugins.geometry.shapes import signed_areas, untangled

VOTE_IOU = 0.5


def vote(voters: Sequence[Objects]) -> Objects:
    """Boxes of a class that overlap by over a half become their mean, weighted by score.

    The score is the mean over all voters, so what few of them found sinks.
    """
    if len(voters) == 1:
        return voters[0]
    fused, support = _parties(voters)
    return replace(fused, scores=support.mean(axis=1)).best_first()


def fuse_views(by_scale: Sequence[Sequence[Objects]]) -> Objects:
    """One model's views of a scene, the plainest first. Scores keep the scale of one view's.

    An object is too large or too small for some views, so the surer half of them give its score.
    They cannot lower what the plainest view says, since the thresholds were fitted to that.
    """
    voters = [view for views in by_scale for view in views]
    if len(voters) == 1:
        return voters[0]
    fused, support = _parties(voters)
    surer = np.sort(support, axis=1)[:, (len(voters) - 1) // 2 :].mean(axis=1)
    return replace(fused, scores=np.maximum(support[:, 0], surer))


def _parties(voters: Sequence[Objects]) -> tuple[Objects, np.ndarray]:
    """The mean boxes, and ``(boxes, voters)``: the score that each voter gave each."""
    ballots = Objects.joined(voters)
    voter_of = np.repeat(np.arange(len(voters)), [len(each) for each in voters])
    points = untangled(ballots.points)
    leaders = survivors(ballots.quads, ballots.scores, VOTE_IOU, ballots.labels)
    party, _ = best_partners(
        ballots.quads, ballots.labels, ballots.quads[leaders], ballots.labels[leaders]
    )
    # A box with no area overlaps nothing, not even itself.
    party[leaders] = np.arange(len(leaders))

    # Corners are averaged, each with the leader's nearest: unlike angles, they do not wrap round.
    target = points[leaders[party]]
    misfit = [
        np.square(np.roll(points, -turn, axis=1) - target).sum(axis=(1, 2)) for turn in range(4)
    ]
    corners = (np.argmin(misfit, axis=0)[:, None] + np.arange(4)) % 4
    points = np.take_along_axis(points, corners[..., None], axis=1)
    weights = ballots.scores.clip(min=1e-12)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(party, weights * values) / np.bincount(party, weights)

    fused = np.stack([mean(column) for column in points.reshape(-1, 8).T], axis=1).reshape(-1, 4, 2)
    # The mean of squares at different angles is smaller than any of them.
    area, wanted = signed_areas(fused), mean(signed_areas(points))
    growth = np.sqrt(np.divide(wanted, area, out=np.ones_like(area), where=area > 1e-9))
    centres = fused.mean(axis=1, keepdims=True)
    fused = centres + (fused - centres) * growth[:, None, None]

    support = np.zeros((len(leaders), len(voters)))
    np.maximum.at(support, (party, voter_of), ballots.scores)
    return Objects.of(fused, ballots.labels[leaders]), support
