"""Soft histograms of tone and hue."""

import numpy as np

from dtex.array_types import BoolArray, DoubleArray, FloatArray, IntArray, NamedArrays
from dtex.config.views import ColourSettings
from dtex.features.grid import GridExtractor, compute_cell_edges
from dtex.jit.decorators import compile_inline_kernel, compile_kernel, is_finite

_INTENSITY_OFFSET = 0.06  # keeps the hue of nearly black pixels near neutral
_CHROMA_SCALE = 0.15  # surfaces are rarely saturated, so hue bins are finest near neutral


@compile_inline_kernel
def _scale_position(position: np.float32, bin_count: int) -> np.float32:
    """Return the fractional bin of a position from 0 to 1, which is always below the last. NaN gives 0."""
    return min(position if position > 0 else np.float32(0), np.float32(0.9999)) * np.float32(bin_count - 1)


@compile_inline_kernel
def _locate_hue(difference: np.float32, intensity: np.float32, hue_count: int) -> np.float32:
    """Return the fractional bin of a difference between channels."""
    saturation = difference / (abs(difference) + np.float32(_CHROMA_SCALE) * intensity)
    return _scale_position(np.float32(0.5) + np.float32(0.5) * saturation, hue_count)


@compile_inline_kernel
def _locate_pixels(values: FloatArray, tone_count: int, hue_count: int, bins: FloatArray) -> None:
    """Write the fractional bins of one row of grey or RGB values, on the axes of tone, red and green."""
    if len(values) == bins.shape[1]:
        for x in range(len(values)):
            bins[0, x] = _scale_position(values[x], tone_count)
        return
    for x in range(bins.shape[1]):
        red = values[3 * x]
        green = values[3 * x + 1]
        blue = values[3 * x + 2]
        luma = np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue
        intensity = abs(red + green + blue) + np.float32(_INTENSITY_OFFSET)
        bins[0, x] = _scale_position(luma, tone_count)
        bins[1, x] = _locate_hue(red - blue, intensity, hue_count)
        bins[2, x] = _locate_hue(green + green - red - blue, intensity, hue_count)


@compile_inline_kernel
def _split_bin(position: np.float32) -> tuple[np.uint64, np.float32]:
    """Return the lower of the two bins around a fractional one, and the upper bin's weight."""
    lower_bin = np.int32(position)
    return np.uint64(lower_bin), position - np.float32(lower_bin)


@compile_kernel
def _accumulate_histograms(
    images: FloatArray, row_edges: IntArray, column_edges: IntArray, counts: DoubleArray
) -> None:
    """Add `images` of 1 or 3 channels to `counts`, of shape (images, rows, columns, tones + 1, hues + 1, hues + 1)."""
    tone_count = counts.shape[3] - 1
    hue_count = counts.shape[4] - 1
    one = np.uint64(1)
    bins = np.full((3, images.shape[2]), 0.5 * (hue_count - 1), np.float32)  # a grey pixel's hue is neutral
    for image_index in range(len(images)):
        for cell_row in range(len(row_edges) - 1):
            for y in range(row_edges[cell_row], row_edges[cell_row + 1]):
                line = images[image_index, y]
                _locate_pixels(line.ravel(), tone_count, hue_count, bins)
                for cell_column in range(len(column_edges) - 1):
                    histogram = counts[image_index, cell_row, cell_column]
                    for x in range(np.uint64(column_edges[cell_column]), np.uint64(column_edges[cell_column + 1])):
                        if not is_finite(line[x, 0]):
                            continue
                        tone_bin, tone_weight = _split_bin(bins[0, x])
                        if hue_count == 1:
                            histogram[tone_bin, 0, 0] += 1 - tone_weight
                            histogram[tone_bin + one, 0, 0] += tone_weight
                            continue
                        red_bin, red_weight = _split_bin(bins[1, x])
                        green_bin, green_weight = _split_bin(bins[2, x])
                        for i in range(np.uint64(2)):
                            for j in range(np.uint64(2)):
                                weight = (tone_weight if i else 1 - tone_weight) * (red_weight if j else 1 - red_weight)
                                histogram[tone_bin + i, red_bin + j, green_bin] += weight * (1 - green_weight)
                                histogram[tone_bin + i, red_bin + j, green_bin + one] += weight * green_weight


class ColourExtractor(GridExtractor[ColourSettings]):
    """The square roots of a soft histogram over lightness and two colour axes."""

    is_illumination_invariant = False

    def __init__(self, settings: ColourSettings, seed: int, learned: NamedArrays) -> None:
        super().__init__(settings, seed, learned)
        self.requires_colour = settings.hues > 1

    @property
    def min_size(self) -> int:
        """One pixel is enough."""
        return 1

    @property
    def span(self) -> int:
        """The setting, limited to the number of scales."""
        return min(self.settings.span, len(set(self.settings.scales)))

    def sum_cells(self, images: FloatArray, row_count: int, column_count: int) -> DoubleArray:
        """Return each cell's flattened histogram."""
        tone_count = self.settings.tones
        hue_count = self.settings.hues
        counts = np.zeros((len(images), row_count, column_count, tone_count + 1, hue_count + 1, hue_count + 1))
        row_edges = compute_cell_edges(images.shape[1], row_count)
        column_edges = compute_cell_edges(images.shape[2], column_count)
        _accumulate_histograms(images.reshape(*images.shape[:3], -1), row_edges, column_edges, counts)
        return counts[..., :tone_count, :hue_count, :hue_count].reshape(*counts.shape[:3], -1)

    def find_opaque_cells(self, sums: DoubleArray) -> BoolArray:
        """Return whether each cell counted any pixel."""
        return sums.any(axis=(1, 2))

    def normalise_sums(self, sums: DoubleArray) -> FloatArray:
        """Return the square roots of the normalised histograms."""
        return np.sqrt(sums / np.maximum(sums.sum(axis=-1, keepdims=True), 1e-9)).astype(np.float32)
