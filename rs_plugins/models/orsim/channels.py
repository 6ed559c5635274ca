"""Colour, gradient magnitude, and Fourier-HOG invariants, for each cell of 4 x 4 pixels.

With the gradient as a complex number ``d``, order ``m`` is the field ``|d| exp(-i m arg d)``. Its
response to the ring ``exp(i k phi)`` turns with the image by a phase of ``k - m`` times the angle.
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

CELL = 4
MAX_ORDER = 4
_BINOMIAL = np.array([0.25, 0.5, 0.25], np.float32)
_DIFFERENCE, _IDENTITY = np.array([-0.5, 0, 0.5], np.float32), np.ones(1, np.float32)
# The (m, k) of an outer ring. Order 0 is real, so its negative k would repeat the positive.
_PAIRS = [(m, k) for m in range(MAX_ORDER + 1) for k in range(-MAX_ORDER * bool(m), MAX_ORDER + 1)]


def _smoothed(values: np.ndarray) -> np.ndarray:
    return cv2.sepFilter2D(values, -1, _BINOMIAL, _BINOMIAL, borderType=cv2.BORDER_REPLICATE)


def _pooled(values: np.ndarray, factor: int) -> np.ndarray:
    return cv2.resize(values, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def gradient(lightness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient's locally normalised magnitude, and its direction as ``exp(-i arg d)``."""
    dx = cv2.sepFilter2D(lightness, -1, _DIFFERENCE, _IDENTITY)
    dy = cv2.sepFilter2D(lightness, -1, _IDENTITY, _DIFFERENCE)
    # cv2.magnitude's rounding depends on memory alignment, which makes training irreproducible.
    magnitude = np.sqrt(dx * dx + dy * dy)
    unit = cv2.merge([dx / (magnitude + 1e-9), -dy / (magnitude + 1e-9)])
    direction = unit.view(np.complex64)[..., 0]
    return magnitude / (cv2.GaussianBlur(magnitude, (0, 0), 3) + 0.01), direction


class Channels:
    """Computes ``(rows, columns, count)`` channels of an RGB image whose sides are whole cells.

    Args:
        rings: The number of rings. Their radii are 0, ``half_width``, twice that, and so on.
            With none, there are only the channels of colour and gradient magnitude.
        half_width: Half the width of each ring's triangular profile, in pixels.
    """

    def __init__(self, rings: int = 3, half_width: float = 6.0) -> None:
        self.rings = rings
        self.reach = CELL * int(np.ceil(rings * half_width / CELL - 0.5))
        # A phase has no meaning at the centre, so the first ring has only k = 0.
        self._responses = [
            (ring, m, k) for ring in range(rings) for m, k in _PAIRS if ring or not k
        ]
        if rings:
            self._filters, self._mixing = self._filter_bank(half_width)
            place = {key: index for index, key in enumerate(self._responses)}
            self._is_invariant = torch.tensor([m == k for _, m, k in place])
            self._complex = torch.tensor([m == k != 0 for _, m, k in place]).nonzero()[:, 0]
            inner = [(ring, m, k) for ring, m, k in place if ring + 1 < rings]
            self._inner = torch.tensor([place[key] for key in inner], dtype=torch.long)
            outer = [(ring + 1, m, k) for ring, m, k in inner]
            self._outer = torch.tensor([place[key] for key in outer], dtype=torch.long)
        self.count = self(np.zeros((CELL, CELL, 3), np.uint8)).shape[2]

    def _filter_bank(self, half_width: float) -> tuple[Tensor, Tensor]:
        """Real-valued filters, and the matrix that combines their outputs into complex ones."""
        # Rings are smooth, so they sample the fields at every second pixel.
        offsets = np.arange(-self.reach - 1, self.reach + 2, 2)
        positions = offsets + 1j * offsets[:, None]
        keys = sorted(
            {(ring, abs(k), part) for ring, _, k in self._responses for part in range(1 + bool(k))}
        )
        filters = []
        for ring, k, part in keys:
            profile = (1 - np.abs(np.abs(positions) - ring * half_width) / half_width).clip(min=0)
            wave = (np.cos, np.sin)[part](k * np.angle(positions))
            filters.append(profile / profile.sum() * wave)
        mixing = np.zeros((2 * MAX_ORDER + 1, len(keys), len(self._responses)), complex)
        for index, (ring, m, k) in enumerate(self._responses):
            for field, unit in [(2 * m - 1, 1), (2 * m, 1j)] if m else [(0, 1)]:
                for part, turn in enumerate([1, 1j * np.sign(k)][: 1 + bool(k)]):
                    mixing[field, keys.index((ring, abs(k), part)), index] = unit * turn
        # Space-to-depth turns a stride of 2 into a stride of 1, which libraries run much faster.
        bank = functional.pixel_unshuffle(torch.tensor(np.array(filters)[:, None]).float(), 2)
        parts = np.stack([mixing.real, mixing.imag]).transpose(0, 3, 1, 2)
        return bank, torch.tensor(parts).flatten(2).float()

    def __call__(self, image: np.ndarray) -> np.ndarray:
        colour = _smoothed(cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Luv) / 100)
        magnitude, direction = gradient(np.ascontiguousarray(colour[..., 0]))
        spatial = np.atleast_3d(_pooled(cv2.merge([*cv2.split(colour), magnitude]), CELL))
        parts = [torch.from_numpy(spatial).permute(2, 0, 1)]
        if self.rings:
            parts += self._invariants(*self._ring_responses(magnitude, direction))
        return _smoothed(torch.cat(parts).permute(1, 2, 0).contiguous().numpy())

    def _ring_responses(self, magnitude: np.ndarray, direction: np.ndarray) -> Tensor:
        """``(2, responses, rows, columns)``: real and imaginary parts, at the cells' centres."""
        fields, field = [_pooled(magnitude, 2)], magnitude
        for _ in range(MAX_ORDER):
            field = field * direction
            fields += cv2.split(_pooled(field[..., None].view(np.float32), 2))
        blocks = functional.pixel_unshuffle(torch.from_numpy(np.stack(fields))[:, None], 2)
        blocks = blocks.contiguous(memory_format=torch.channels_last)
        real = functional.conv2d(blocks, self._filters, padding=self.reach // CELL).flatten(0, 1)
        return (self._mixing @ real.flatten(1)).unflatten(2, real.shape[1:])

    def _invariants(self, real: Tensor, imaginary: Tensor) -> list[Tensor]:
        size = torch.hypot(real, imaginary)
        # A response with m = k is rotation-invariant. Of the others, only the magnitude is.
        singles = [
            torch.where(self._is_invariant[:, None, None], real, size),
            imaginary[self._complex],
        ]
        # Rotation shifts the phases of neighbouring rings equally, so their difference is kept.
        weight = (size + 1e-4).rsqrt_()
        x, y = real * weight, imaginary * weight
        a, b, c, d = x[self._inner], y[self._inner], x[self._outer], y[self._outer]
        return [*singles, (a * c).addcmul_(b, d), (b * c).addcmul_(a, d, value=-1)]
