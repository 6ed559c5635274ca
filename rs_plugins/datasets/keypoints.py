"""Finding images that share a part of their ground, under any shift, turn or zoom.

Such are the frames of a video, overlapping tiles, and cropped or padded copies. Images that share
several ORB descriptors are candidates. A pair holds if one similarity transform fits those matches,
and makes the two thumbnails agree.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rs_plugins.datasets.similarity import SIDE

# Keypoints are found on a copy of the image that has about as many pixels as a square of this side.
WORKING_SIDE = 256
_KEYPOINTS, _PATCH = 200, 21
# Descriptors have 256 bits, and match if they differ in no more than this many.
_MAX_DISTANCE = 40
_TABLES, _NEIGHBOURS = 8, 2
_MIN_VOTES, _CANDIDATES, _MIN_INLIERS = 4, 6, 8
# The common ground must be this share of the smaller image, and its textures correlate by this.
_MIN_OVERLAP, _MIN_CORRELATION = 0.25, 0.6


class Keypoints(NamedTuple):
    size: tuple[int, int]
    """Of the image that they were found on."""
    points: np.ndarray
    descriptors: np.ndarray


def working_size(width: int, height: int) -> tuple[int, int]:
    across = round(np.clip(WORKING_SIDE * np.sqrt(width / height), SIDE, 4 * WORKING_SIDE))
    return across, WORKING_SIDE**2 // across


def keypoints_of(grey: np.ndarray) -> Keypoints:
    import cv2

    low, high = np.percentile(grey[::4, ::4], [1, 99])
    pixels = ((grey - low) / (high - low or 1) * 255).clip(0, 255).astype(np.uint8)
    detector = cv2.ORB.create(_KEYPOINTS, 1.2, 4, _PATCH // 2 + 2, patchSize=_PATCH)
    found, descriptors = detector.detectAndCompute(pixels, np.ones_like(pixels) * 255)
    points = np.array([each.pt for each in found], np.float32).reshape(-1, 2)
    return Keypoints(
        grey.shape[::-1], points, descriptors if found else np.empty((0, 32), np.uint8)
    )


def _votes(descriptors: np.ndarray, owners: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Matching descriptors of two images, each as ``descriptor * count + other image``.

    Like descriptors lie next to each other when sorted by some of their bits, which takes
    ``N log N`` time where comparing all would take the square.
    """
    words, random = descriptors.view(np.uint64), np.random.default_rng(0)
    for _ in range(_TABLES):
        keys = np.take(descriptors, random.permutation(32)[:8], axis=1).view(np.uint64)
        order = np.argsort(keys.ravel())
        ordered = words[order]
        for step in range(1, _NEIGHBOURS + 1):
            distances = _BITS[(ordered[step:] ^ ordered[:-step]).view(np.uint16)].sum(1, np.uint16)
            places = np.flatnonzero(distances <= _MAX_DISTANCE)
            first, second = np.sort([order[places], order[places + step]], axis=0)
            yield (first * count + owners[second])[owners[first] != owners[second]]


_BITS = np.unpackbits(np.arange(1 << 16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16)
_BITS = _BITS.sum(axis=1, dtype=np.uint8)


def candidates(images: Sequence[Keypoints]) -> set[tuple[int, int]]:
    """For each image, the few others with which it shares the most descriptors."""
    if (count := len(images)) < 2:
        return set()
    owners = np.repeat(np.arange(count), [len(each.points) for each in images])
    descriptors = np.concatenate([each.descriptors for each in images])
    rows, others = np.divmod(
        np.unique(np.concatenate([*_votes(descriptors, owners, count)])), count
    )
    keys, votes = np.unique(owners[rows] * count + others, return_counts=True)
    order = np.argsort(-votes, kind="stable")[: (votes >= _MIN_VOTES).sum()]
    chosen, uses = set(), [0] * count
    for first, second in np.transpose(np.divmod(keys[order], count)).tolist():
        if min(uses[first], uses[second]) < _CANDIDATES:
            chosen.add((first, second))
            uses[first], uses[second] = uses[first] + 1, uses[second] + 1
    return chosen


def share_ground(images: Sequence[Keypoints], textures: Sequence[np.ndarray]) -> bool:
    """Whether two images do. The textures tell it from a common logo, or from two like courts."""
    import cv2

    first, second = images
    if min(len(first.points), len(second.points)) < _MIN_INLIERS:
        return False
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(first.descriptors, second.descriptors)
    pairs = [(it.queryIdx, it.trainIdx) for it in matches if it.distance <= 1.5 * _MAX_DISTANCE]
    if len(pairs) < _MIN_INLIERS:
        return False
    ours, theirs = np.transpose(pairs)
    fit, inliers = cv2.estimateAffinePartial2D(
        first.points[ours], second.points[theirs], maxIters=300
    )
    if fit is None or inliers.sum() < _MIN_INLIERS or not 0.3 < np.hypot(*fit[0, :2]) < 3.3:
        return False

    def to_texture(size: Sequence[int]) -> np.ndarray:
        x, y = np.divide(SIDE, size)
        return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])

    matrix = to_texture(second.size) @ np.vstack([fit, [0, 0, 1]])
    matrix = (matrix @ np.linalg.inv(to_texture(first.size)))[:2]
    moved = cv2.warpAffine(textures[0].astype(np.float32), matrix, (SIDE, SIDE))
    is_common = (moved != 0) & (textures[1] != 0)
    smaller = min(
        np.count_nonzero(textures[0]) * abs(np.linalg.det(matrix[:, :2])),
        np.count_nonzero(textures[1]),
    )
    a, b = moved[is_common], textures[1][is_common].astype(np.float32)
    overlap = min(1, is_common.sum() / max(smaller, 1))
    # The less they have in common, the better one straight coast or road can fit another by chance.
    needed = _MIN_CORRELATION + 0.3 * (1 - overlap)
    return bool(overlap >= _MIN_OVERLAP and a @ b > needed * np.linalg.norm(a) * np.linalg.norm(b))
