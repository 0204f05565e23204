"""Two summaries of the filter bank's responses: how they vary together, and how heavy their tails are."""

from abc import abstractmethod
from math import ceil

import numpy as np

from dtex.array_types import BoolArray, DoubleArray, FloatArray, IntArray, NamedArrays
from dtex.config.views import CovarianceSettings, TailSettings
from dtex.features.filter_bank.covariances import compute_covariance_features
from dtex.features.filter_bank.moments import POWERS, compute_cell_moments, find_power_indices, find_product_indices
from dtex.features.filter_bank.responses import GREY_FILTER_COUNT, Filter
from dtex.features.grid import GridExtractor
from dtex.features.pyramid import ImagePyramid, ImageStack

_ISOTROPIC_FILTERS = list(Filter)[: Filter.X]
_FILTER_SETS = frozendict(
    isotropic=_ISOTROPIC_FILTERS,
    oriented=list(Filter)[:GREY_FILTER_COUNT],
    colour=_ISOTROPIC_FILTERS + list(Filter)[GREY_FILTER_COUNT:],
)
_MIN_WINDOW_SIZE = 2
_MIN_USEFUL_SIZE = 24  # of a scaled image; a smaller one has too few positions to estimate a covariance
_TAIL_FLOOR = 0.003  # about the response to one grey level


class _FilterBankExtractor[S: CovarianceSettings | TailSettings](GridExtractor[S]):
    """Selects some of the sums that all the filter bank's views share. The first of them counts positions."""

    reads_colour = True
    # Coarse filters reach far beyond a small box, which would then differ from a training image of its size.
    shares_codes = False

    def __init__(self, settings: S, seed: int, learned: NamedArrays) -> None:
        super().__init__(settings, seed, learned)
        self.is_rotation_invariant = settings.filters != "oriented"
        self.requires_colour = settings.filters == "colour"
        self._indices = self._find_sum_indices(_FILTER_SETS[settings.filters])

    @abstractmethod
    def _find_sum_indices(self, filters: list[Filter]) -> IntArray:
        """Return the indices, in a cell's sums, of those that this view needs."""

    @property
    def min_size(self) -> int:
        """The side at which the coarsest scale of the first span has one position."""
        return ceil(_MIN_WINDOW_SIZE / sorted(set(self.settings.scales), reverse=True)[self.span - 1])

    def select_scales(self, pyramid: ImagePyramid) -> list[float]:
        """Leave out a small image's coarsest scales, apart from those of the first span."""
        scales = pyramid.get_scales(self.settings)
        min_scale = _MIN_USEFUL_SIZE / min(pyramid.image.shape[:2])
        return scales[: self.span] + [scale for scale in scales[self.span :] if scale >= min_scale]

    def sum_cells(self, images: FloatArray, row_count: int, column_count: int) -> FloatArray | None:
        """Return the sums of every view."""
        if min(images.shape[1:3]) < _MIN_WINDOW_SIZE:
            return None
        return compute_cell_moments(images, row_count, column_count)

    def sum_scale(self, stack: ImageStack, scale: float, extent: int, cell_count: int) -> np.ndarray | None:
        """Filter each scale once, whichever views ask for it."""
        key = ("filter bank", scale, extent, cell_count)
        sums = stack.get_cached(key, super().sum_scale, stack, scale, extent, cell_count)
        return None if sums is None else sums.take(self._indices, axis=2)

    def find_opaque_cells(self, sums: DoubleArray) -> BoolArray:
        """Return whether each cell has an opaque position at any scale."""
        return sums.reshape(*sums.shape[:2], -1)[:, :, 0].any(axis=1)


class CovarianceExtractor(_FilterBankExtractor[CovarianceSettings]):
    """The covariance of the responses at two octaves, at unit determinant and with its eigenvalues compressed.

    Unlike a mean or a histogram, it records which responses occur together, and a small defect changes it in
    directions that the background leaves empty.
    """

    nominal_length = 768

    @property
    def span(self) -> int:
        """One scale, which already holds two octaves."""
        return 1

    def _find_sum_indices(self, filters: list[Filter]) -> IntArray:
        return find_product_indices(filters)

    def normalise_sums(self, sums: DoubleArray) -> FloatArray:
        """Return the upper triangle of each covariance matrix's Box–Cox transform."""
        return compute_covariance_features(sums.reshape(len(sums), *sums.shape[2:]))


class TailExtractor(_FilterBankExtractor[TailSettings]):
    """The logarithms of each response's power means. The highest follows the strongest few positions."""

    @property
    def span(self) -> int:
        """The setting, limited to the number of scales."""
        return min(self.settings.span, len(set(self.settings.scales)))

    def _find_sum_indices(self, filters: list[Filter]) -> IntArray:
        return np.concatenate([[0], find_power_indices(filters).ravel()])

    def normalise_sums(self, sums: DoubleArray) -> FloatArray:
        """Return the log power means of the responses, whose square roots the sums are of."""
        means = sums[..., 1:] / np.maximum(sums[..., :1], 1)
        power_means = means.reshape(len(sums), -1, len(POWERS)) ** (2 / np.array(POWERS))
        return np.log(power_means + _TAIL_FLOOR).astype(np.float32)
