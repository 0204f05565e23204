"""The Klein-bottle texture descriptor: estimated Fourier coefficients of a distribution of patches.

A high-contrast patch reduces to a direction α and a profile θ (a slope, a bar or a mixture), and these pairs
lie on a Klein bottle: Perea and Carlsson, "A Klein-Bottle-Based Dictionary for Texture Representation",
IJCV 107, 2014. The sampled estimator is that of doi:10.1007/978-3-030-13469-3_40. The dense one uses every
patch instead, so it has no randomness and is exactly equivariant to 90° rotations and flips.
"""

import warnings
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from dtex.array_types import DoubleArray, IntArray, RealArray
from dtex.errors import InputError
from dtex.features.klein import kernels as klein_kernels
from dtex.features.klein.basis import build_basis_table, compute_moduli
from dtex.features.klein.kernels import ACCEPTED, FIRST_COEFFICIENT, MAX_PATCH_SIZE

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def klein_descriptor(
    image: ArrayLike,
    sizes: Sequence[int] = (3, 4, 5),
    cutoff: int = 5,
    dense: bool = True,
    *,
    invariant: bool = False,
    seed: int = 0,
    drawn: int = 5000,
    kept: int = 1000,
    threshold: float = 0.01,
) -> DoubleArray:
    """Describe an image by the distribution of its patches on the Klein bottle.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, 3)
        Grey or RGB values. White is 65535 for uint16, 1 for floats whose maximum is at most 1, and otherwise 255.
    sizes : sequence of int, default=(3, 4, 5)
        The sizes of the square patches, from 3 to 128 pixels.
    cutoff : int, default=5
        The highest total frequency, ω.
    dense : bool, default=True
        Whether to use every patch. Otherwise the patches are sampled at random.
    invariant : bool, default=False
        Whether to return the moduli of the coefficients, which are invariant to rotations and flips.
    seed : int, default=0
        The seed of the sample, if `dense` is false.
    drawn : int, default=5000
        The number of patches to sample, if `dense` is false.
    kept : int, default=1000
        The number of sampled patches to use. Those with the highest contrast are kept.
    threshold : float, default=0.01
        The minimum contrast (the D-norm of the logarithm) of a patch.

    Returns
    -------
    float64 array of shape (len(sizes) * block_length,)
        One block for each size, of ω² + 2⌊ω/2⌋ coefficients or ω + ⌊ω/2⌋ + ω(ω − 1)/2 moduli.

    Raises
    ------
    InputError
        If `image` is not grey or RGB, has a negative or non-finite value or is smaller than a patch, or if a parameter
        is out of range.

    Warns
    -----
    UserWarning
        If a size has no usable patch. Its block is zero.
    """
    if len(sizes) == 0:
        raise InputError(f"sizes must not be empty; got {sizes!r}. Give at least one patch size.")
    log_image = np.log1p(_convert_to_grey_levels(image))
    _check_settings(log_image, sizes, cutoff, threshold)
    blocks = []
    for size in sizes:
        if dense:
            row_edges, column_edges = (np.array([0, length - size + 1]) for length in log_image.shape)
            totals = compute_cell_sums(log_image, size, cutoff, row_edges, column_edges, threshold=threshold)[0, 0]
        else:
            totals = _sum_sampled_patches(log_image, size, cutoff, seed, drawn, kept, threshold)
        if totals[ACCEPTED] == 0:
            message = f"no {size}×{size} patch has enough contrast and direction, so its coefficients are 0"
            warnings.warn(message, stacklevel=2)
        coefficients = _compute_means(totals)
        blocks.append(compute_moduli(coefficients, cutoff) if invariant else coefficients)
    return np.concatenate(blocks)


def compute_cell_sums(
    log_image: RealArray,
    size: int,
    cutoff: int,
    row_edges: IntArray,
    column_edges: IntArray,
    *,
    threshold: float = 0.01,
) -> DoubleArray:
    """Sum the basis over every patch in each cell of a grid. The sums of a region are those of its cells.

    Parameters
    ----------
    log_image : float32 or float64 array of shape (height, width)
        ln(1 + I), whose type sets the precision. Patches that contain a NaN are skipped.
    size : int
        The patch size.
    cutoff : int
        The highest total frequency.
    row_edges, column_edges : int arrays of shapes (row_count + 1,) and (column_count + 1,)
        Non-decreasing bounds on the patches' top-left corners, from 0 to the axis's length − `size` + 1.
    threshold : float, default=0.01
        The minimum contrast of an accepted patch.

    Returns
    -------
    float64 array of shape (row_count, column_count, 3 + coefficient_count)
        The number of accepted patches, the number of patches without a NaN, the sum of ln(D + 0.01) over the latter,
        and then the sum of each basis function over the former.

    Raises
    ------
    InputError
        If a parameter is out of range, or `log_image` is smaller than a patch.
    """
    _check_settings(log_image, [size], cutoff, threshold)
    height, width = log_image.shape
    row_edges = _validate_edges("row_edges", row_edges, height - size + 1)
    column_edges = _validate_edges("column_edges", column_edges, width - size + 1)
    return klein_kernels.sum_cells(
        _convert_kernel_input(log_image)[None],
        int(size),
        row_edges,
        column_edges,
        float(threshold),
        build_basis_table(cutoff),
    )[0]


def sample_coefficients(
    log_image: RealArray,
    size: int,
    cutoff: int,
    *,
    seed: int = 0,
    drawn: int = 5000,
    kept: int = 1000,
    threshold: float = 0.01,
) -> DoubleArray:
    """Estimate the coefficients of one patch size from a random sample of patches.

    Parameters
    ----------
    log_image : float32 or float64 array of shape (height, width)
        ln(1 + I). A sampled patch that contains a NaN is dropped and not replaced.
    size : int
        The patch size.
    cutoff, seed, drawn, kept, threshold
        As in `klein_descriptor`.

    Returns
    -------
    float64 array of shape (coefficient_count,)
        The coefficients, or zeros if no patch is usable.

    Raises
    ------
    InputError
        If a parameter is out of range, or `log_image` is smaller than a patch.
    """
    _check_settings(log_image, [size], cutoff, threshold)
    totals = _sum_sampled_patches(log_image, size, cutoff, seed, drawn, kept, threshold)
    return _compute_means(totals)


def _sum_sampled_patches(
    log_image: RealArray, size: int, cutoff: int, seed: int, drawn: int, kept: int, threshold: float
) -> DoubleArray:
    _check_integer("seed", seed, minimum=0)
    _check_integer("drawn", drawn, minimum=1)
    _check_integer("kept", kept, minimum=1)
    log_image = _convert_kernel_input(log_image)
    size = int(size)
    row_count, column_count = (length - size + 1 for length in log_image.shape)
    patch_count = row_count * column_count
    # Seeding by size keeps each block independent of the other patch sizes.
    generator = np.random.default_rng([seed, size])
    patch_indices = generator.choice(patch_count, min(drawn, patch_count), replace=False)
    corners = patch_indices + patch_indices // column_count * (size - 1)
    if len(corners) > kept:
        contrasts = klein_kernels.compute_squared_contrasts(log_image, size, corners)
        corners = corners[_find_top_indices(contrasts, kept)]
    return klein_kernels.sum_patches(log_image, size, corners, float(threshold), build_basis_table(cutoff))


def _find_top_indices(values: RealArray, count: int) -> IntArray:
    """Return the indices of the `count` largest values, faster than sorting. NaN is lowest; the first wins a tie."""
    values = np.fmax(values, -1)
    threshold = np.partition(values, -count)[-count]
    return np.concatenate([np.flatnonzero(values > threshold), np.flatnonzero(values == threshold)])[:count]


def _compute_means(totals: DoubleArray) -> DoubleArray:
    return totals[FIRST_COEFFICIENT:] / max(totals[ACCEPTED], 1)


def _convert_to_grey_levels(image: ArrayLike) -> DoubleArray:
    """Return grey values on a scale of 0 to 255, where the 1 in ln(1 + I) matters only near black."""
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "buif":
        raise InputError(f"image must contain real numbers; got dtype {pixels.dtype}.")
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3))):
        raise InputError(f"image must be grey or RGB and not empty; got shape {pixels.shape}.")
    max_value = pixels.max()
    if not (pixels.min() >= 0 and np.isfinite(max_value)):
        raise InputError(
            f"image must have no negative, NaN or infinite pixels; got values from {pixels.min()} to {max_value}. "
            "Scale it to 0..255."
        )
    grey = pixels.astype(np.float64)
    if grey.ndim == 3:
        grey = grey @ _LUMA_WEIGHTS if grey.shape[2] == 3 else grey[..., 0]
    if pixels.dtype.type is np.uint16:
        return grey / 257
    return grey * 255 if pixels.dtype.kind in "bf" and max_value <= 1 else grey


def _convert_kernel_input(log_image: RealArray) -> RealArray:
    # Any other layout, even a read-only one, would compile the kernels again.
    return np.require(log_image, np.float32 if log_image.dtype == np.float32 else np.float64, ["C", "W"])


def _check_integer(name: str, value: object, *, minimum: int) -> None:
    if not isinstance(value, Integral) or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}; got {value!r}.")


def _check_settings(log_image: RealArray, sizes: Sequence[int], cutoff: int, threshold: float) -> None:
    for size in sizes:
        _check_integer("Each patch size in sizes", size, minimum=3)
    _check_integer("cutoff", cutoff, minimum=1)
    if not threshold > 0:
        raise InputError(f"threshold must be positive; got {threshold!r}.")
    max_size = max(sizes)
    if max_size > MAX_PATCH_SIZE:
        raise InputError(
            f"Each patch size in sizes must be at most {MAX_PATCH_SIZE}; got {max_size}. Shrink the image."
        )
    if log_image.ndim != 2 or min(log_image.shape) < max_size:
        raise InputError(
            f"image must be grey and at least {max_size}×{max_size}, the largest patch size; "
            f"got shape {log_image.shape}."
        )


def _validate_edges(name: str, edges: IntArray, max_edge: int) -> IntArray:
    edges = np.array(edges, dtype=np.int64)
    bounds = [0, *edges.tolist(), max_edge]
    if len(edges) < 2 or bounds != sorted(bounds):
        raise InputError(f"{name} must be at least two non-decreasing values in 0..{max_edge}; got {edges.tolist()}.")
    return edges
