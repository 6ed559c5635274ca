"""Finding images whose pixels show the same ground, from small thumbnails.

A thumbnail keeps only local texture, so brightness, contrast and compression do not change it.
"""

from collections.abc import Sequence

import numpy as np

SIDE = 64
_RADII, _ANGLES = np.linspace(7, 30, 9), 128
# Thumbnails of unrelated images seldom correlate by over 0.5.
_MIN_CORRELATION, _MIN_DESCRIPTOR_CORRELATION = 0.7, 0.6
# Locality-sensitive hashing: the number of tables, and the rows to each side that are compared.
_TABLES, _NEIGHBOURS = 24, 3
# Frames overlap if they correlate by this much, once weighted by the root of the share in common.
_MIN_SHIFTED_CORRELATION, _MAX_SHIFT = 0.5, 40


def _clear_of_padding(grey: np.ndarray) -> np.ndarray:
    """The pixels away from flat bars and collars, whose edges would make any two images alike."""
    from scipy import ndimage

    is_flat = ndimage.morphological_gradient(grey, 3) <= 0.002 * np.ptp(grey)
    rim = np.pad(np.zeros((SIDE - 2, SIDE - 2), bool), 1, constant_values=True)
    if not (is_flat & rim).any():
        return ~np.zeros_like(rim)
    is_clear = ~ndimage.maximum_filter(ndimage.binary_propagation(is_flat & rim, mask=is_flat), 15)
    # If little is left, the flat part was the ground itself, such as a calm sea.
    return is_clear | (is_clear.mean() < 0.15)


def texture_of(grey: np.ndarray) -> np.ndarray:
    """The thumbnail of a ``SIDE`` by ``SIDE`` image: a difference of Gaussians, in bytes."""
    from scipy.ndimage import gaussian_filter

    grey = grey.astype(np.float64)
    is_clear = _clear_of_padding(grey)
    detail = (gaussian_filter(grey, 1.0) - gaussian_filter(grey, 2.5)) * is_clear
    # Large values are squashed, or one bright ship would make two seas alike.
    sizes = np.abs(detail[is_clear])
    scale = np.median(sizes) + 0.05 * sizes.mean() + 1e-6 * np.abs(grey).max()
    return np.rint(127 * np.tanh(detail / (scale or 1))).astype(np.int8)


def _spectrum(texture: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """``(rings, frequencies)``, of circles round the centre of an image of that size.

    A turn of the image changes only its phases, and a flip conjugates it.
    """
    from scipy.ndimage import map_coordinates

    angles = np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False)
    across, down = min(size) / np.array(size)
    rows, columns = (
        np.outer(_RADII, np.sin(angles)) * down,
        np.outer(_RADII, np.cos(angles)) * across,
    )
    rings = map_coordinates(texture, np.add([rows, columns], (SIDE - 1) / 2), np.float32, order=1)
    spectrum = np.fft.rfft(rings)[:, 1 : _ANGLES // 4] * np.sqrt(_RADII)[:, None]
    return (spectrum / (np.linalg.norm(spectrum) or 1)).astype(np.complex64)


def _best_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each pair of spectra, over all turns and flips."""
    products = np.stack([(first * second.conj()).sum(axis=1), (first * second).sum(axis=1)], axis=1)
    padded = np.pad(products, [(0, 0), (0, 0), (1, 0)])
    return np.fft.irfft(padded, 2 * _ANGLES).max(axis=(1, 2), initial=0) * _ANGLES


class NearDuplicates:
    """Finds copies under any flip, turn or resizing, in time that grows as ``N log N``."""

    def __init__(self, textures: Sequence[np.ndarray], sizes: Sequence[Sequence[int]]) -> None:
        # An oblong image is described twice: for copies that were stretched, and for turned ones.
        views = [
            (row, shape)
            for row, size in enumerate(sizes)
            for shape in ([(1, 1)] if size[0] == size[1] else [(1, 1), size])
            if textures[row].any()
        ]
        self.owners = np.array([row for row, _ in views], int)
        self.spectra = np.empty((len(views), len(_RADII), _ANGLES // 4 - 1), np.complex64)
        for index, (row, shape) in enumerate(views):
            self.spectra[index] = _spectrum(textures[row], shape)
        # Magnitudes are the same under any turn. A short ring has no high frequencies.
        used = np.arange(1, _ANGLES // 4) < 0.8 * _RADII[:, None]
        magnitudes = np.abs(self.spectra[:, used])
        magnitudes -= magnitudes.mean(axis=1, keepdims=True)
        magnitudes -= magnitudes.sum(axis=0) / (len(views) + 20)
        self.descriptors = magnitudes / np.linalg.norm(magnitudes, axis=1)[:, None].clip(min=1e-9)
        planes = np.random.default_rng(0).standard_normal((_TABLES, used.sum(), 32), np.float32)
        self.hashes = [(self.descriptors @ each > 0) @ (1 << np.arange(32)) for each in planes]

    def pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """``(2, K)``: images among ``first``, each with some of its copies among ``second``."""
        ours, theirs = (np.flatnonzero(np.isin(self.owners, each)) for each in (first, second))
        candidates = [np.empty((0, 2), int)]
        for hashes in self.hashes if len(theirs) else ():
            order = theirs[np.argsort(hashes[theirs])]
            places = np.searchsorted(hashes[order], hashes[ours])
            for step in range(-_NEIGHBOURS, _NEIGHBOURS):
                others = order[(places + step).clip(0, len(order) - 1)]
                alike = np.einsum("ij,ij->i", self.descriptors[ours], self.descriptors[others])
                is_new = self.owners[ours] != self.owners[others]
                rows = is_new & (alike > _MIN_DESCRIPTOR_CORRELATION)
                candidates.append(np.column_stack([ours[rows], others[rows]]))
        distinct = np.unique(np.concatenate(candidates) @ (len(self.owners), 1))
        found = np.stack(np.divmod(distinct, max(1, len(self.owners))))
        parts = np.array_split(found, len(distinct) // 2000 + 1, axis=1)
        best = np.concatenate([_best_correlations(*self.spectra[each]) for each in parts])
        return self.owners[found[:, best > _MIN_CORRELATION]]


def overlap_when_shifted(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two thumbnails show common ground, as neighbouring frames of a video do."""
    from scipy import fft

    side = SIDE + _MAX_SHIFT + 4
    spectra = fft.rfft2(textures := np.array([first, second], np.float32), (side, side))
    energy = np.sqrt(np.square(textures).sum(axis=(1, 2)).prod())
    shifts = np.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
    sums = fft.irfft2(spectra[0] * spectra[1].conj(), (side, side))[np.ix_(shifts, shifts)]
    common = 1 - np.abs(shifts) / SIDE
    return bool(
        (sums > _MIN_SHIFTED_CORRELATION * energy * np.sqrt(np.outer(common, common))).any()
    )
