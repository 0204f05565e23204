"""The Klein-bottle descriptor as a feature extractor."""

import numpy as np

from dtex.array_types import BoolArray, DoubleArray, FloatArray, NamedArrays
from dtex.config.views import KleinSettings
from dtex.features.grid import GridExtractor, compute_cell_edges
from dtex.features.klein.basis import build_basis_table, compute_moduli
from dtex.features.klein.descriptor import sample_coefficients
from dtex.features.klein.kernels import ACCEPTED, FIRST_COEFFICIENT, LOG_CONTRAST, VALID, sum_cells
from dtex.features.transparency import measure_opaque_patch_fraction


class KleinExtractor(GridExtractor[KleinSettings]):
    """Fourier coefficients of the distribution of small patches on the Klein bottle."""

    def __init__(self, settings: KleinSettings, seed: int, learned: NamedArrays) -> None:
        super().__init__(settings, seed, learned)
        self.is_rotation_invariant = settings.invariant
        # Sampling keeps the patches of highest contrast in the full image, so they have no coordinates.
        self.shares_codes = settings.dense

    @property
    def min_size(self) -> int:
        """The side at which the largest patch fits the coarsest scale of the first span."""
        coarsest_scale = sorted(set(self.settings.scales), reverse=True)[self.span - 1]
        return int(np.ceil(max(self.settings.sizes) / coarsest_scale))

    @property
    def span(self) -> int:
        """The setting, limited to the number of scales."""
        return min(self.settings.span, len(set(self.settings.scales)))

    def sum_cells(self, images: FloatArray, row_count: int, column_count: int) -> DoubleArray | None:
        """Return the basis sums, of shape (image_count, row_count, column_count, patch sizes, 3 + coefficients)."""
        settings = self.settings
        if min(images.shape[1:]) < max(settings.sizes):
            return None
        log_images = np.maximum(images, 0)  # enlarging overshoots black a little
        log_images *= np.float32(255)
        log_images += np.float32(settings.black)
        np.log(log_images, out=log_images)
        if not settings.dense:
            sums = [[self._sum_sampled_patches(image, size) for size in settings.sizes] for image in log_images]
            return np.array(sums)[:, None, None]
        return np.stack(
            [self._sum_all_patches(log_images, size, row_count, column_count) for size in settings.sizes], 3
        )

    def find_opaque_cells(self, sums: DoubleArray) -> BoolArray:
        """Return whether each cell has a patch without a transparent pixel."""
        return sums[..., VALID].any(axis=(1, 2))

    def normalise_sums(self, sums: DoubleArray) -> FloatArray:
        """Return the mean coefficients or their moduli, and the mean log contrast."""
        features = sums[..., FIRST_COEFFICIENT:] / np.maximum(sums[..., ACCEPTED, None], 1)
        if self.settings.invariant:
            features = compute_moduli(features, self.settings.cutoff)
        if self.settings.contrast:
            contrast = sums[..., LOG_CONTRAST, None] / np.maximum(sums[..., VALID, None], 1)
            features = np.concatenate([features, self.settings.contrast * contrast], axis=-1)
        return features.astype(np.float32)

    def _sum_all_patches(self, log_images: FloatArray, size: int, row_count: int, column_count: int) -> DoubleArray:
        row_edges = compute_cell_edges(log_images.shape[1] - size + 1, row_count)
        column_edges = compute_cell_edges(log_images.shape[2] - size + 1, column_count)
        basis_table = build_basis_table(self.settings.cutoff)
        return sum_cells(log_images, size, row_edges, column_edges, float(self.settings.threshold), basis_table)

    def _sum_sampled_patches(self, log_image: FloatArray, size: int) -> DoubleArray:
        settings = self.settings
        opaque_fraction = measure_opaque_patch_fraction(log_image, size)
        # Transparent patches are dropped after the draw, so draw enough for `kept` to be the same fraction of the rest.
        draw_count = round(settings.drawn / opaque_fraction) if opaque_fraction else settings.drawn
        means = sample_coefficients(
            log_image,
            size,
            settings.cutoff,
            seed=self.seed,
            drawn=draw_count,
            kept=settings.kept,
            threshold=settings.threshold,
        )
        sums = np.concatenate([np.zeros(FIRST_COEFFICIENT), means])
        sums[[ACCEPTED, VALID]] = 1 if opaque_fraction > 0 else 0
        return sums
