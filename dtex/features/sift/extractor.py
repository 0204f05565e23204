"""Dense SIFT, upright or steered, pooled as sparse codes or as second moments."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dtex.array_types import BoolArray, DoubleArray, FloatArray, IntArray, NamedArrays
from dtex.config.views import SiftSettings, ViewSettings
from dtex.features.extractor import LocalCodes, SamplingPlan, StackExtractor, TaskGraph
from dtex.features.pooling import pool_max, pool_moments, pool_sum, weight_moment_terms
from dtex.features.pyramid import ImagePyramid, ImageStack, Window
from dtex.features.sift.dense import DESCRIPTOR_LENGTH, SPATIAL_BINS, compute_sift
from dtex.features.sift.fitting import build_sift_fit_graph, count_training_descriptors, project_descriptors
from dtex.features.sift.patches import compute_patch_sift, compute_patch_size
from dtex.features.sparse_coding.lasso import SparseCoder
from dtex.jit.decorators import compile_inline_kernel, compile_kernel, is_finite
from dtex.jit.simd import WIDTH, compute_sqrt, load_vector, store_vector, sum_lanes

_MIN_OPAQUE_FRACTION = 0.9  # of a grid's descriptors; below this, a denser grid replaces the transparent ones
_MAX_DENSER_GRID_SIZE = 16_384  # descriptors
_MAX_PATCH_OVERLAP = 7  # patches over each pixel, above which filtering the full image is faster
_MIN_WEIGHT = np.float32(1e-5)  # so that a blank region still has a vector of unit length
_DICTIONARY_SETTINGS = ("atoms", "bin_size", "components", "steered")
_POOLING_FUNCTIONS: frozendict[str, Any] = frozendict(sum=pool_sum, max=pool_max, moments=pool_moments)


@compile_inline_kernel
def _sum_squares(descriptor: FloatArray) -> np.float32:
    first = load_vector(descriptor, 0)
    second = load_vector(descriptor, WIDTH)
    return sum_lanes(first * first + second * second)


@compile_kernel
def _pack_opaque(descriptors: FloatArray, take_roots: bool) -> BoolArray:
    """Move the descriptors that hold no NaN to the front, and return which those were.

    The roots are RootSIFT's (Arandjelović and Zisserman, 2012), but each descriptor keeps its length.
    """
    is_opaque = np.zeros(len(descriptors), np.bool_)
    opaque_count = 0
    for index in range(len(descriptors)):
        # Normalisation spreads a NaN to every element of its descriptor.
        if not is_finite(descriptors[index, 0]):
            continue
        values = descriptors[index]
        total = sum_lanes(load_vector(values, 0) + load_vector(values, WIDTH))
        gain = _sum_squares(values) / max(total, np.float32(1e-20))
        for start in range(0, DESCRIPTOR_LENGTH, WIDTH):
            half = load_vector(values, start)
            store_vector(descriptors[opaque_count], start, compute_sqrt(half * gain) if take_roots else half)
        is_opaque[index] = True
        opaque_count += 1
    return is_opaque


@compile_kernel
def _divide_by_lengths(descriptors: FloatArray) -> FloatArray:
    """Divide each descriptor by its length plus `_MIN_WEIGHT`, in place, and return those divisors."""
    lengths = np.empty(len(descriptors), np.float32)
    for index in range(len(descriptors)):
        values = descriptors[index]
        lengths[index] = np.sqrt(_sum_squares(values)) + _MIN_WEIGHT
        for start in range(0, DESCRIPTOR_LENGTH, WIDTH):
            store_vector(values, start, load_vector(values, start) * (np.float32(1) / lengths[index]))
    return lengths


@lru_cache(256)
def _build_grid(max_corner: tuple[int, ...], min_step: int, max_count: float) -> list[tuple[IntArray, DoubleArray]]:
    """Return, along each axis, the corners of up to about `max_count` descriptors, and their fractional coordinates."""
    position_count = (max_corner[0] + 1) * (max_corner[1] + 1)
    step = max(min_step, (position_count / max_count) ** 0.5, max(max_corner) / max_count)
    axes = []
    for length in max_corner:
        count = max(1, round(length / step))
        corners = np.arange(count) * length // (count - 1) if count > 1 else np.array([length // 2])
        axes.append((corners, (np.arange(count) + 0.5) / count))
    return axes


class SiftExtractor(StackExtractor[SiftSettings]):
    """Dense SIFT descriptors, projected by PCA, optionally coded by the lasso, and pooled."""

    def __init__(self, settings: SiftSettings, seed: int, learned: NamedArrays) -> None:
        super().__init__(settings, seed, learned)
        self.is_rotation_invariant = settings.steered
        self.nominal_length = settings.atoms
        self.memory_bytes = 4 * settings.atoms**2  # the lasso's Gram matrix
        if settings.components:
            self.image_fitted_arrays += ("centre", "projection")
        if settings.pooling != "moments":
            self.image_fitted_arrays += ("dictionary",)

    @property
    def min_size(self) -> int:
        """The side of one descriptor, at the finest scale that does not enlarge the image."""
        return int(np.ceil(SPATIAL_BINS * self.settings.bin_size / min(max(self.settings.scales), 1)))

    def compute_stack_codes(self, stack: ImageStack, plan: SamplingPlan) -> Iterator[LocalCodes]:
        """Yield projected descriptors, or their sparse codes."""
        for descriptors in self.compute_descriptors(stack, plan):
            weights = self._remove_weights(descriptors.values)
            vectors = project_descriptors(descriptors.values, self.learned)
            if self.settings.pooling == "moments":
                yield descriptors._replace(values=weight_moment_terms(vectors, weights))
            else:
                codes = self._coder.encode_descriptors(vectors)
                codes.data *= np.repeat(weights, np.diff(codes.indptr))
                yield descriptors._replace(values=codes)

    def pool_codes(self, values: Any, membership: BoolArray) -> FloatArray:
        """Apply the pooling function that the settings name."""
        return _POOLING_FUNCTIONS[self.settings.pooling](values, membership)

    def draw_training_vectors(self, pyramid: ImagePyramid, image_count: int, draw_index: int) -> list[FloatArray]:
        """Return a random subset of the descriptors at each scale."""
        by_scale = [codes.values for codes in self.compute_descriptors(pyramid.stack, self.plan_full_image(pyramid))]
        generator = np.random.default_rng([self.seed, draw_index])
        count = count_training_descriptors(self.settings) // (image_count * max(len(by_scale), 1)) + 1
        draws = [descriptors[generator.permutation(len(descriptors))[:count]] for descriptors in by_scale]
        for descriptors in draws:
            self._remove_weights(descriptors)
        return draws

    def build_fit_graph(self, graph: TaskGraph, partitions: Sequence[Any]) -> Any:
        """Return a task that gives the PCA and the dictionary, where the settings use them."""
        return build_sift_fit_graph(graph, self.settings, self.seed, partitions) if self.image_fitted_arrays else None

    def find_incompatible_setting(self, source_settings: ViewSettings, source_arrays: NamedArrays) -> str | None:
        """Return the first setting that changes the dictionary and differs, or None."""
        if not isinstance(source_settings, SiftSettings):
            return "kind"
        for key in _DICTIONARY_SETTINGS:
            if getattr(source_settings, key) != getattr(self.settings, key):
                return key
        return None if set(source_arrays) == set(self.image_fitted_arrays) else "pooling"

    def compute_descriptors(self, stack: ImageStack, plan: SamplingPlan) -> Iterator[LocalCodes]:
        """Yield the opaque descriptors at each scale that has any, before any fitted array is applied."""
        max_count = int(self.settings.descriptors * plan.box_count)
        for scale in plan.scales:
            windows = stack.get_windows(scale, plan.extent)
            if min(windows[0].pixels.shape[1:]) < SPATIAL_BINS * self.settings.bin_size:
                continue
            descriptors, grid_size = self._compute_grid_descriptors(windows, scale, max_count)
            opaque_fraction = max(len(descriptors.coordinates), 1) / grid_size
            if opaque_fraction < _MIN_OPAQUE_FRACTION and max_count < _MAX_DENSER_GRID_SIZE:
                # Pooled features depend on the number of descriptors, so keep it near that of an opaque image.
                denser_count = min(max_count / opaque_fraction, _MAX_DENSER_GRID_SIZE)
                descriptors, _ = self._compute_grid_descriptors(windows, scale, denser_count)
            if len(descriptors.coordinates):
                yield descriptors

    @cached_property
    def _coder(self) -> SparseCoder:
        return SparseCoder(self.learned["dictionary"], self.settings.alpha)

    def _remove_weights(self, descriptors: FloatArray) -> FloatArray:
        """Divide each descriptor by its code's weight, in place, and return the weights.

        Below `floor`, a descriptor's length follows its contrast.
        """
        return _divide_by_lengths(descriptors) if self.settings.weighted else np.ones(len(descriptors), np.float32)

    def _compute_grid_descriptors(
        self, windows: list[Window], scale: float, max_count: float
    ) -> tuple[LocalCodes, int]:
        """Return the opaque descriptors of a grid of about `max_count` points, and the grid's exact size."""
        settings = self.settings
        max_corner = tuple(length - SPATIAL_BINS * settings.bin_size for length in windows[0].pixels.shape[1:])
        (tops, y_fractions), (lefts, x_fractions) = _build_grid(max_corner, settings.step, max_count / len(windows))
        parts = [self._describe_images(window.pixels, tops, lefts) for window in windows]
        descriptors = (np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]).reshape(-1, DESCRIPTOR_LENGTH)
        coordinates = np.concatenate([window.get_coordinates(y_fractions, x_fractions) for window in windows])
        is_opaque = _pack_opaque(descriptors, settings.components > 0)[: len(coordinates)]  # the same in each image
        opaque_coordinates = coordinates.compress(is_opaque, axis=0)
        opaque_count = len(parts[0]) * len(opaque_coordinates)
        return LocalCodes(scale, descriptors[:opaque_count], opaque_coordinates), len(coordinates)

    def _describe_images(self, images: FloatArray, tops: IntArray, lefts: IntArray) -> FloatArray:
        """Return descriptors of shape (image_count, len(tops) * len(lefts), 128)."""
        settings = self.settings
        overlap = len(tops) * len(lefts) * compute_patch_size(settings.bin_size) ** 2 / images[0].size
        if settings.steered or overlap <= _MAX_PATCH_OVERLAP:
            return compute_patch_sift(images, tops, lefts, settings.bin_size, settings.floor, steered=settings.steered)
        grids = [compute_sift(image, tops, lefts, settings.bin_size, settings.floor) for image in images]
        return np.stack(grids).reshape(len(images), -1, DESCRIPTOR_LENGTH)
