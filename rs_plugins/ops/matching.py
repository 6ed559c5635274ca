"""The row and column maxima of an overlap matrix, found without building it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rs_plugins.geometry.overlap import Divisor, Geometry, MatchAddresses
from rs_plugins.ops import kernels, library
from rs_plugins.ops.inputs import check_rows, for_kernel


class Matches(NamedTuple):
    """The maxima that an assigner needs.

    An object *claims* the priors that overlap it most, if they do by ``min_pos_iou`` or more.
    These are the low-quality matches of MMDetection's ``MaxIoUAssigner``.
    """

    prior_overlap: Tensor
    """Each prior's highest overlap."""
    prior_object: Tensor
    """The first object with which the prior has that overlap."""
    object_overlap: Tensor
    """Each object's highest overlap."""
    object_prior: Tensor
    """The first prior that each object claims, or the number of priors if it claims none."""
    assigned_to: Tensor
    """The last object that claims each prior, or -1."""


def _unmatched(
    priors: Tensor, objects: Tensor, geometry: int, divisor: int, min_pos_iou: float
) -> tuple[Tensor, ...]:
    check_rows(Geometry(geometry).columns, priors=priors, objects=objects)
    priors, objects = for_kernel(priors, objects)
    prior_count, object_count = priors.shape[0], objects.shape[0]
    return (
        priors.new_zeros(prior_count),
        priors.new_zeros(prior_count, dtype=torch.long),
        priors.new_zeros(object_count),
        priors.new_full((object_count,), prior_count, dtype=torch.long),
        priors.new_full((prior_count,), -1, dtype=torch.long),
    )


def _kernel(
    priors: Tensor, objects: Tensor, geometry: int, divisor: int, min_pos_iou: float
) -> tuple[Tensor, ...]:
    priors, objects = for_kernel(priors, objects)
    out = _unmatched(priors, objects, geometry, divisor, min_pos_iou)
    addresses = MatchAddresses(*(tensor.data_ptr() for tensor in out))
    boxes = priors, len(priors), objects, len(objects)
    kernels.run("match", priors, geometry, divisor, *boxes, min_pos_iou, addresses)
    return out


_match = library.define(
    "match(Tensor priors, Tensor objects, int geometry, int divisor, float min_pos_iou)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _kernel,
    _unmatched,
)


def match(
    priors: Tensor,
    objects: Tensor,
    geometry: Geometry,
    divisor: Divisor = Divisor.UNION,
    min_pos_iou: float = math.inf,
) -> Matches:
    """Match priors with objects, in memory proportional to their number."""
    return Matches(*_match(priors, objects, int(geometry), int(divisor), min_pos_iou))
