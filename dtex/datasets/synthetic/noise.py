"""Sample periodic noise functions at the texture coordinates of an image."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dtex.array_types import FloatArray

_TABLE_SIZE = 64
_UPSAMPLING_FACTOR = 4
_WORLEY_GRID_SIZE = 12
_WORLEY_PIXELS_PER_PERIOD = 24


@dataclass(frozen=True)
class NoiseSampler:
    """Noise functions on a grid of texture coordinates. Each call advances `rng`, so the order of calls matters.

    Attributes
    ----------
    u, v : ndarray of float32, shape (height, width)
        The texture coordinates of each pixel, in pattern periods.
    rng : numpy.random.Generator
        The source of the random tables.
    """

    u: FloatArray
    v: FloatArray
    rng: Generator

    @classmethod
    def from_grid(cls, height: int, width: int, period: float, angle: float, rng: Generator) -> Self:
        """Create a sampler with a random origin, a `period` in pixels and a rotation of `angle` radians."""
        y, x = np.indices((height, width), dtype=np.float32, sparse=True)
        cosine = float(np.cos(angle) / period)
        sine = float(np.sin(angle) / period)
        origin_u, origin_v = rng.uniform(0, _TABLE_SIZE, 2).tolist()
        u = (origin_u + cosine * x) + sine * y
        v = (origin_v - sine * x) + cosine * y
        return cls(u, v, rng)

    def warp_coordinates(self, amplitude: float, frequency: float) -> Self:
        """Return a sampler whose coordinates are displaced by smooth noise."""
        u = self.u + amplitude * self.sample_smooth_noise(frequency)
        v = self.v + amplitude * self.sample_smooth_noise(frequency)
        return replace(self, u=u, v=v)

    def sample_smooth_noise(self, u_frequency: float, v_frequency: float | None = None) -> FloatArray:
        """Sample value noise of about unit variance. Frequencies are lattice points per period, by default equal."""
        if v_frequency is None:
            v_frequency = u_frequency
        table = self.rng.standard_normal((_TABLE_SIZE, _TABLE_SIZE), dtype=np.float32)
        upsampled_table = cv2.resize(
            table, None, fx=_UPSAMPLING_FACTOR, fy=_UPSAMPLING_FACTOR, interpolation=cv2.INTER_CUBIC
        )
        x = self.u * (_UPSAMPLING_FACTOR * u_frequency)
        y = self.v * (_UPSAMPLING_FACTOR * v_frequency)
        return _interpolate_periodic_table(upsampled_table, x, y, cv2.INTER_LINEAR)

    def sample_lattice_noise(self, column: FloatArray, row: FloatArray) -> FloatArray:
        """Sample one uniform value in [0, 1) for each pair of integer coordinates."""
        table = self.rng.random((_TABLE_SIZE, _TABLE_SIZE), dtype=np.float32)
        return _interpolate_periodic_table(table, column, row, cv2.INTER_NEAREST)

    def sample_worley_noise(self, jitter: float) -> tuple[FloatArray, FloatArray]:
        """Return the distance to the nearest point of a jittered unit grid, and that point's value in [0, 1)."""
        table_size = _WORLEY_GRID_SIZE * _WORLEY_PIXELS_PER_PERIOD
        points = np.indices((_WORLEY_GRID_SIZE, _WORLEY_GRID_SIZE)).reshape(2, -1) + 0.5
        points += jitter * self.rng.uniform(-0.5, 0.5, points.shape)
        background_mask = np.ones((table_size, table_size), dtype=np.uint8)
        background_mask[tuple((points * _WORLEY_PIXELS_PER_PERIOD).astype(int) % table_size)] = 0

        # Periodic padding makes the table tile without a discontinuity.
        margin = 2 * _WORLEY_PIXELS_PER_PERIOD
        padded_mask = np.pad(background_mask, margin, mode="wrap")
        distances, point_labels = cv2.distanceTransformWithLabels(
            padded_mask, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        random_values = self.rng.random(background_mask.shape, dtype=np.float32)
        point_values = np.pad(random_values, margin, mode="wrap")[padded_mask == 0]

        interior = np.s_[margin:-margin, margin:-margin]
        x = self.u * _WORLEY_PIXELS_PER_PERIOD
        y = self.v * _WORLEY_PIXELS_PER_PERIOD
        return (
            _interpolate_periodic_table(distances[interior] / _WORLEY_PIXELS_PER_PERIOD, x, y, cv2.INTER_LINEAR),
            _interpolate_periodic_table(point_values[point_labels[interior] - 1], x, y, cv2.INTER_LINEAR),
        )


def _interpolate_periodic_table(table: NDArray[Any], x: FloatArray, y: FloatArray, interpolation: int) -> FloatArray:
    height, width = table.shape
    x = x - width * np.floor(x / width)
    y = y - height * np.floor(y / height)
    return np.asarray(cv2.remap(table, x, y, interpolation, borderMode=cv2.BORDER_WRAP), dtype=np.float32)
