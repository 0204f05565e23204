"""Extractors that sum over every pixel in a grid of cells, and pool by adding cells."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from dtex.array_types import BoolArray, DoubleArray, FloatArray, IntArray
from dtex.config.views import ViewSettings
from dtex.features.extractor import LocalCodes, SamplingPlan, StackExtractor
from dtex.features.pyramid import ImageStack


@lru_cache(256)
def compute_cell_edges(length: int, cell_count: int) -> IntArray:
    """Return the ``cell_count + 1`` edges of nearly equal cells that cover `length` pixels."""
    return np.arange(cell_count + 1) * length // cell_count


@lru_cache(256)
def _build_grid(finest_level: int) -> tuple[int, FloatArray]:
    """Return the number of cells along a side, and the coordinates of their centres."""
    # Half-overlapping regions of level L are made of L + 1 cells a side. A pyramid's windows come in threes.
    cell_count = 1 if finest_level == 1 else -(-(finest_level + 1) // 3) * 3
    centres = ((np.arange(cell_count) + 0.5) / cell_count).astype(np.float32)
    return cell_count, np.stack(np.meshgrid(centres, centres, indexing="ij"), axis=-1).reshape(-1, 2)


class GridExtractor[S: ViewSettings](StackExtractor[S]):
    """An extractor whose local codes are sums over grid cells.

    A feature vector joins `span` neighbouring scales, so it describes how the texture changes with scale.
    `sum_cells` gets RGB pixels from colour images if `requires_colour` or `reads_colour`, and otherwise grey ones.
    """

    reads_colour = False

    @property
    @abstractmethod
    def span(self) -> int:
        """The number of scales in one feature vector."""

    @abstractmethod
    def sum_cells(self, images: FloatArray, row_count: int, column_count: int) -> np.ndarray | None:
        """Return sums of shape (image_count, row_count, column_count, ...), or None if the images are too small."""

    @abstractmethod
    def normalise_sums(self, sums: DoubleArray) -> FloatArray:
        """Return features from sums of shape (region_count, span, ...)."""

    @abstractmethod
    def find_opaque_cells(self, sums: DoubleArray) -> BoolArray:
        """Return whether each cell in sums of shape (cell_count, span, ...) has an opaque pixel."""

    def compute_stack_codes(self, stack: ImageStack, plan: SamplingPlan) -> Iterator[LocalCodes]:
        """Yield the cells' sums for each run of `span` scales."""
        cell_count, coordinates = _build_grid(plan.finest_level)
        sums_by_scale: list[np.ndarray] = []
        for scale in plan.scales:
            sums = self.sum_scale(stack, scale, plan.extent, cell_count)
            if sums is None:
                break
            sums_by_scale.append(sums[:, :, None])
        span = self.span
        for first in range(len(sums_by_scale) - span + 1):
            spans = np.concatenate(sums_by_scale[first : first + span], axis=2, dtype=np.float64)
            is_opaque = self.find_opaque_cells(spans[0])
            values = spans.compress(is_opaque, axis=1).reshape(-1, *spans.shape[2:])
            if len(values):
                yield LocalCodes(plan.scales[first], values, coordinates.compress(is_opaque, axis=0))

    def pool_codes(self, values: DoubleArray, membership: BoolArray) -> FloatArray:
        """Add each region's cells, and normalise the sums."""
        cell_count = membership.shape[1]
        sums = membership.astype(np.float64) @ values.reshape(len(values) // cell_count, cell_count, -1)
        features = self.normalise_sums(sums.reshape(-1, *values.shape[1:]))
        return features.reshape(len(features), -1)

    def sum_scale(self, stack: ImageStack, scale: float, extent: int, cell_count: int) -> np.ndarray | None:
        """Return one scale's sums, of shape (image_count, cell_count², ...), or None if it is too small."""
        windows = stack.get_windows(scale, extent, colour=self.requires_colour or self.reads_colour)
        row_count = max(1, round(cell_count * windows[0].height))
        column_count = max(1, round(cell_count * windows[0].width))
        total = self.sum_cells(windows[0].pixels, row_count, column_count)
        if total is None:
            return None
        if len(windows) > 1:
            window_sums: list[Any] = [
                total,
                *(self.sum_cells(window.pixels, row_count, column_count) for window in windows[1:]),
            ]
            total = np.zeros((len(stack), cell_count, cell_count, *total.shape[3:]))
            for window, sums in zip(windows, window_sums, strict=True):
                top = int(cell_count * window.top + 1e-6)
                left = int(cell_count * window.left + 1e-6)
                total[:, top : top + row_count, left : left + column_count] += sums
        return total.reshape(len(stack), cell_count * cell_count, *total.shape[3:])
