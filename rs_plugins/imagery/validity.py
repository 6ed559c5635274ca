"""Telling fill and transparency from data, where a file does not say."""

from functools import reduce

import numpy as np

# Fill runs along the border for this many pixels, or a quarter of a small scene's side.
_LEAST_RUN = 64
# A patch of fill that is cut by a window's edge is larger than any white object.
_LEAST_AREA = 64 * 64
# In 8 bits, fill lies within the first of black or white, and its fringe within the second.
_FILL_LEVELS, _FRINGE_LEVELS = 6, 12


def is_transparency(alpha: np.ndarray) -> bool:
    """Transparency is all or nothing, but for its edges. A graded band is data."""
    shown = alpha[alpha > 0]
    return not shown.size or bool((shown == shown.max()).mean() > 0.5)


def _shared(values: np.ndarray) -> np.ndarray:
    return (values == values[0]).all(axis=0)


def fill_values(border: np.ndarray, sample: np.ndarray, side: int) -> tuple[float, ...]:
    """The extremes that all bands share along the border. Both arrays are ``(C, N)``."""
    candidates, counts = np.unique(border[0, _shared(border)], return_counts=True)
    candidates = candidates[counts >= min(_LEAST_RUN, side // 4)]
    data = sample[:, ~(_shared(sample) & np.isin(sample[0], candidates))]
    if not data.size:
        # All of one value: a blank sheet.
        return tuple(candidates.tolist())
    low, high = np.quantile(data, [0.01, 0.99])
    # Stray dead or hot pixels may be more extreme than the fill, but the ground is not.
    extreme = (candidates <= data.min()) | (candidates >= data.max())
    extreme |= (candidates < low - (high - low) / 4) | (candidates > high + (high - low))
    return tuple(candidates[extreme].tolist())


def at_fill(values: np.ndarray, fills: tuple[float, ...]) -> np.ndarray:
    return np.isin(values[0], fills) & _shared(values)


def fill_in(values: np.ndarray, fills: tuple[float, ...], on_border: np.ndarray) -> np.ndarray:
    """``(H, W)``. ``on_border`` flags the left, top, right and bottom that are the scene's."""
    suspect = at_fill(values, fills)
    if not suspect.any():
        return suspect
    from scipy import ndimage  # Slow to import, and seldom needed.

    patches, count = ndimage.label(suspect, np.ones((3, 3)))
    large = np.bincount(patches.ravel(), minlength=count + 1) >= _LEAST_AREA
    is_fill = np.zeros(count + 1, bool)
    edges = patches[:, 0], patches[0], patches[:, -1], patches[-1]
    for edge, outermost in zip(edges, on_border, strict=True):
        is_fill[edge] |= outermost | large[edge]
    is_fill[0] = False
    return is_fill[patches]


def collar_in(pixels: np.ndarray) -> np.ndarray:
    """``(H, W)``: the black or white fill in an 8-bit image.

    Fill is a patch that is large or runs along the image's edge, and is mostly of one value. The
    rest of the patch is the fringe that JPEG or resampling gives it. Black sea and white snow
    differ from fill in having objects on them.
    """
    import cv2

    if pixels.dtype != np.uint8:
        # In deep data, `fill_in` has found the fill. What is left past black or white is ground.
        return np.zeros(pixels.shape[:2], bool)
    channels = list(np.moveaxis(pixels[..., :3], 2, 0))
    distance = np.minimum(reduce(np.maximum, channels), 255 - reduce(np.minimum, channels))
    if not (is_near := distance <= _FRINGE_LEVELS).any():
        return is_near
    levels = np.bincount(distance[is_near])
    usual = levels.argmax() if levels[:_FILL_LEVELS].max() > 0.8 * levels.sum() else 0
    is_pure = distance <= max(1, usual)
    count, patches, stats, _ = cv2.connectedComponentsWithStats(is_near.view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    is_fill = areas >= _LEAST_AREA
    for edge in (patches[0], patches[-1], patches[:, 0], patches[:, -1]):
        is_fill[edge] |= np.bincount(edge, minlength=count)[edge] >= min(_LEAST_RUN, len(edge) // 4)
    is_fill &= 2 * np.bincount(patches[is_pure], minlength=count) > areas
    is_fill[0] = False
    if is_fill.any():
        is_fill &= np.bincount(patches[_beside_islands(is_pure, distance)], minlength=count) < 2
    return is_fill[patches]


def _beside_islands(is_pure: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of a pixel beside each small, distinct thing that pure pixels enclose."""
    import cv2

    count, islands, stats, _ = cv2.connectedComponentsWithStats((~is_pure).view(np.uint8))
    wanted = np.bincount(islands[distance > 4 * _FRINGE_LEVELS], minlength=count) > 0
    wanted &= stats[:, cv2.CC_STAT_AREA] < _LEAST_AREA
    wanted[np.concatenate([[0], islands[0], islands[-1], islands[:, 0], islands[:, -1]])] = False
    rows, columns = np.nonzero(wanted[np.asarray(islands, int)])
    first = np.unique(islands[rows, columns], return_index=True)[1]
    return rows[first] - 1, columns[first]
