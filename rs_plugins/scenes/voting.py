"""Fusing several opinions of the same scenes: test-time views, or different models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import survivors
from rs_plugins.geometry.voting import means, parties

VOTE_IOU = 0.5


def vote(voters: Sequence[Objects]) -> Objects:
    """Boxes of a class that overlap by over a half become their mean, weighted by score.

    The score is the mean over all voters, so what few of them found sinks.
    """
    if len(voters) == 1:
        return voters[0]
    fused, support = _fused(voters)
    return replace(fused, scores=support.mean(axis=1)).best_first()


def fuse_views(by_scale: Sequence[Sequence[Objects]]) -> Objects:
    """One model's views of a scene, the plainest first. Scores keep the scale of one view's.

    An object is too large or too small for some views, so the surer half of them give its score.
    They cannot lower what the plainest view says, since the thresholds were fitted to that.
    """
    voters = [view for views in by_scale for view in views]
    if len(voters) == 1:
        return voters[0]
    fused, support = _fused(voters)
    surer = np.sort(support, axis=1)[:, (len(voters) - 1) // 2 :].mean(axis=1)
    return replace(fused, scores=np.maximum(support[:, 0], surer))


def _fused(voters: Sequence[Objects]) -> tuple[Objects, np.ndarray]:
    """The mean boxes, and ``(boxes, voters)``: the score that each voter gave each."""
    ballots = Objects.joined(voters)
    voter_of = np.repeat(np.arange(len(voters)), [len(each) for each in voters])
    leaders = survivors(ballots.quads, ballots.scores, VOTE_IOU, ballots.labels)
    party, _ = parties(ballots.quads, ballots.labels, leaders)
    fused = means(ballots.quads, ballots.scores, party, ballots.quads[leaders])
    support = np.zeros((len(leaders), len(voters)))
    np.maximum.at(support, (party, voter_of), ballots.scores)
    return Objects.of(fused, ballots.labels[leaders]), support
