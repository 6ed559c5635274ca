"""Telling fill and transparency from data, where a file does not say."""

from functools import reduce

import numpy as np

# Fill runs along the border for this many pixels, or a quarter of a small scene's side.
_LEAST_RUN = 64
# A patch of fill that is cut by a window's edge is larger than any white object.
_LEAST_AREA = 64 * 64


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

    Fill is a patch that is large or reaches the image's edge, and is mostly pure black or white.
    The rest of the patch is the fringe that JPEG or resampling gives it.
    """
    import cv2

    if pixels.dtype != np.uint8:
        # In deep data, `fill_in` has found the fill. What is left past black or white is ground.
        return np.zeros(pixels.shape[:2], bool)
    channels = list(np.moveaxis(pixels, 2, 0))
    distance = np.minimum(reduce(np.maximum, channels), abs(255 - reduce(np.minimum, channels)))
    if not (is_pure := distance <= 1).any():
        return is_pure
    count, patches, stats, _ = cv2.connectedComponentsWithStats((distance <= 12).view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    is_fill = areas >= _LEAST_AREA
    for edge in (patches[0], patches[-1], patches[:, 0], patches[:, -1]):
        is_fill[edge] |= np.bincount(edge, minlength=count)[edge] >= min(_LEAST_RUN, len(edge) // 4)
    is_fill &= 2 * np.bincount(patches[is_pure], minlength=count) > areas
    is_fill[0] = False
    return is_fill[patches]
