"""Sampling training vectors, and dividing them so that every image can be scored by mixtures that did not see it.

An image is normally held out with its entire fold. If that leaves nothing like it, because it is the only image of its
surface, each half of it is scored by mixtures that saw the other half. A half is two diagonally opposite quadrants.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from dtex.array_types import BoolArray, FloatArray
from dtex.classifiers.anomaly.distances import Distances, Mixtures, compute_distances
from dtex.classifiers.anomaly.levels import ALIGNMENT, CELL_SIZE, LEVELS, LevelFeatures, get_cell_size
from dtex.classifiers.anomaly.mixture import fit_mixture

SURFACE_COMPONENT_COUNT = 6
_SURFACE_VECTOR_STEP = 4  # wide means have few independent values
_DEFOCUS_SIGMA = 0.8
_MAX_DEFOCUS = 1.5  # times the change that this blur makes
# Standard deviations, in logarithms.
_CONTRAST_NOISE = 0.12
_EXPOSURE_NOISE = 0.1
_SURFACE_NOISE = 0.04  # in every feature, which keeps a few small images from being memorised
_MAX_DISTANCE_RATIO = 2.5  # of an image's surface distance without its fold to that without half of it


class TrainingVectors(NamedTuple):
    """Feature vectors at the same random cells in every level.

    Attributes
    ----------
    levels : ndarray of float32, shape (level_count, feature_count, vector_count)
    surface : ndarray of float32, shape (surface_feature_count, vector_count)
    is_in_first_half : ndarray of bool, shape (vector_count,)
    """

    levels: FloatArray
    surface: FloatArray
    is_in_first_half: BoolArray


def _find_first_half(is_opaque: BoolArray) -> BoolArray:
    """Return the mask of two opposite quadrants, which meet at the median of the opaque cells."""
    rows, columns = np.nonzero(is_opaque)
    is_upper = np.arange(is_opaque.shape[0]) < np.median(rows)
    is_left = np.arange(is_opaque.shape[1]) < np.median(columns)
    return np.equal.outer(is_upper, is_left)


def sample_vectors(features: LevelFeatures, max_count: int, generator: np.random.Generator) -> TrainingVectors:
    """Draw up to `max_count` of an image's opaque cells, of which there must be one."""
    cells = np.argwhere(features.is_opaque)
    rows, columns = generator.choice(cells, min(max_count, len(cells)), replace=False).T

    def take_vectors(planes: FloatArray, cell_size: int) -> FloatArray:
        return planes[:, rows * CELL_SIZE // cell_size, columns * CELL_SIZE // cell_size]

    cell_sizes = [get_cell_size(level.octave) for level in LEVELS]
    levels = np.array(list(map(take_vectors, features.iterate_levels(), cell_sizes, strict=True)))
    blurred_pixels = np.asarray(cv2.GaussianBlur(features.pixels, (0, 0), _DEFOCUS_SIGMA), np.float32)
    blurred = take_vectors(LevelFeatures(blurred_pixels, has_colour=features.has_colour).surface, ALIGNMENT)
    surface = _vary_surface(take_vectors(features.surface, ALIGNMENT), blurred, features.has_colour, generator)
    return TrainingVectors(levels, surface, _find_first_half(features.is_opaque)[rows, columns])


def _vary_surface(
    sharp: FloatArray, blurred: FloatArray, has_colour: bool, generator: np.random.Generator
) -> FloatArray:
    """Return surface vectors with random focus, contrast and exposure, which drift across a camera's field."""
    count = sharp.shape[1]
    luma_index = -3 if has_colour else -1
    defocus = np.maximum(generator.uniform(-_MAX_DEFOCUS, _MAX_DEFOCUS, count), 0)
    vectors = sharp + defocus * (blurred - sharp) + generator.normal(0, _SURFACE_NOISE, sharp.shape)
    vectors[:luma_index] += generator.normal(0, _CONTRAST_NOISE, count)
    vectors[luma_index] += generator.normal(0, _EXPOSURE_NOISE, count)
    return np.asarray(vectors, np.float32)


def fit_mixtures(
    images: Sequence[TrainingVectors], component_count: int, seed: int, half: int | None = None
) -> Mixtures:
    """Fit mixtures to the vectors of `images`, or only to those in their `half`, 0 or 1."""
    levels, surface, is_in_first_half = (np.concatenate(arrays, axis=-1) for arrays in zip(*images, strict=True))
    is_selected = is_in_first_half == (half == 0)
    if half is not None and is_selected.any():
        levels = levels.compress(is_selected, axis=-1)
        surface = surface.compress(is_selected, axis=-1)
    return Mixtures(
        [fit_mixture(vectors, component_count, seed) for vectors in levels],
        fit_mixture(surface[:, ::_SURFACE_VECTOR_STEP], SURFACE_COMPONENT_COUNT, seed),
    )


def compute_held_out_distances(
    features: LevelFeatures, half_mixtures: Sequence[Mixtures], fold_mixtures: Mixtures | None
) -> tuple[Distances, bool]:
    """Return a training image's distances from mixtures that did not see it, and whether it was held out whole.

    Parameters
    ----------
    features : LevelFeatures
    half_mixtures : sequence of Mixtures
        Those that were fitted to the first halves of all images, and those fitted to the second halves.
    fold_mixtures : Mixtures or None
        Those that were fitted without the image's fold, if there is another fold.
    """
    mixture_sets = [*half_mixtures, fold_mixtures] if fold_mixtures else half_mixtures
    from_first, from_second, *from_other_folds = compute_distances(features, mixture_sets)
    is_first = _find_first_half(features.is_opaque)
    by_half = Distances._make(np.where(is_first, *arrays) for arrays in zip(from_second, from_first, strict=True))
    for by_fold in from_other_folds:
        if by_fold.compute_surface_distance() <= _MAX_DISTANCE_RATIO * by_half.compute_surface_distance():
            return by_fold, True
    return by_half, False
