"""Sparse coding: the exact minimiser of ½‖x − aD‖² + α‖a‖₁ for each descriptor x."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from dtex.array_types import FloatArray
from dtex.errors import InputError
from dtex.features.linear_algebra import multiply_matrices
from dtex.features.sparse_coding.lasso_kernel import GramMatrix, solve_lasso_batch
from dtex.jit.simd import allocate_aligned_zeros, round_up

# With a larger ratio of a correlation to α, or of two atoms' norms, the solver's tolerance needs a float32 Gram matrix.
_MAX_INT16_CORRELATION_RATIO = 25
_MAX_INT16_NORM_RATIO = 1.5
_MAX_INT16_PRODUCT = 32_700  # below int16's limit, which rounding could exceed
_GRAM_BLOCK_HEIGHT = 96


def measure_max_norm(vectors: FloatArray) -> float:
    """Return the norm of the longest row of `vectors`, or 0 if there is none."""
    return float(np.sqrt(np.vecdot(vectors, vectors).max(initial=0)))


def _build_gram_matrix(atoms: FloatArray, columns: FloatArray, alpha: float, max_norm: float) -> GramMatrix:
    """Return ``atoms @ columns``, in int16 where that is precise enough: reading it takes half the solver's time."""
    largest_norm = measure_max_norm(atoms)
    is_quantised = (
        0 < largest_norm * max_norm <= _MAX_INT16_CORRELATION_RATIO * alpha
        and largest_norm <= _MAX_INT16_NORM_RATIO * np.linalg.norm(atoms, axis=1).min()
    )
    scale = np.float32(largest_norm**2 / _MAX_INT16_PRODUCT if is_quantised else 1)
    dtype = np.dtype(np.int16 if is_quantised else np.float32)
    row_bytes = round_up(len(atoms) + 1) * dtype.itemsize
    values = allocate_aligned_zeros(len(atoms) + 1, row_bytes // 4).view(dtype)
    for start in range(0, len(atoms), _GRAM_BLOCK_HEIGHT):
        products = multiply_matrices(atoms[start : start + _GRAM_BLOCK_HEIGHT], columns)
        if is_quantised:
            products *= 1 / scale
            np.rint(products, out=products)
        values[start : start + len(products), : products.shape[1]] = products
    return GramMatrix(values, scale)


class SparseCoder:
    """A lasso solver for one dictionary, with its Gram matrix precomputed. It is thread-safe.

    Parameters
    ----------
    dictionary : float32 array of shape (atom_count, length)
        The atoms.
    alpha : float
        The weight of the L1 penalty.
    max_norm : float, default=1
        About the norm of the longest descriptor.
    """

    def __init__(self, dictionary: FloatArray, alpha: float, max_norm: float = 1.0) -> None:
        self.atom_count, dimension = dictionary.shape
        self.alpha = float(alpha)
        self._dictionary = allocate_aligned_zeros(dimension, round_up(max(self.atom_count, 1)))
        self._dictionary[:, : self.atom_count] = dictionary.T
        self._gram = _build_gram_matrix(dictionary, self._dictionary, self.alpha, max_norm)

    def encode_descriptors(self, descriptors: FloatArray) -> csr_array:
        """Compute the sparse code of each descriptor.

        Parameters
        ----------
        descriptors : float32 array of shape (descriptor_count, length)
            Finite, C-contiguous vectors.

        Returns
        -------
        csr_array of shape (descriptor_count, atom_count)
            The codes. The indices within a row are not sorted.
        """
        coefficients, atom_indices, row_starts = solve_lasso_batch(
            descriptors, self._dictionary, self._gram, self.alpha
        )
        if row_starts[-1] < 2**31:
            row_starts = row_starts.astype(np.int32)  # scikit-learn requires 32-bit indices
        return csr_array((coefficients, atom_indices, row_starts), shape=(len(descriptors), self.atom_count))


def validate_vectors(values: ArrayLike, name: str) -> FloatArray:
    """Return the argument `name` as a finite float32 matrix with one vector in each row. Leading axes are flattened."""
    array = np.ascontiguousarray(values, np.float32)
    if array.ndim < 2 or array.shape[-1] == 0:
        raise InputError(f"{name} must have one non-empty vector in each row; got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity; remove those rows.")
    return array.reshape(-1, array.shape[-1])


def check_alpha(alpha: float) -> None:
    """Raise `InputError` unless `alpha` is positive and finite."""
    if not 0 < alpha < np.inf:
        raise InputError(f"alpha must be a positive finite number, such as 0.05; got {alpha}.")


def sparse_encode(descriptors: ArrayLike, dictionary: ArrayLike, alpha: float = 0.05) -> csr_array:
    """Solve the lasso, min ½‖x − aD‖² + α‖a‖₁, for every descriptor x.

    Parameters
    ----------
    descriptors : array of shape (..., length)
        The vectors x. Leading axes are flattened.
    dictionary : array of shape (atom_count, length)
        The atoms D.
    alpha : float, default=0.05
        The weight α of the penalty, as in scikit-learn's `sparse_encode`.

    Returns
    -------
    scipy.sparse.csr_array of shape (descriptor_count, atom_count)
        The float32 codes a.

    Raises
    ------
    InputError
        If an array is not finite or has fewer than two axes, if the lengths differ, or if `alpha` is not positive.
    """
    vectors = validate_vectors(descriptors, "descriptors")
    atoms = validate_vectors(dictionary, "dictionary")
    check_alpha(alpha)
    if vectors.shape[1] != atoms.shape[1]:
        raise InputError(
            f"descriptors and dictionary must have vectors of equal length; got length {vectors.shape[1]} and "
            f"length {atoms.shape[1]}. Give dictionary the shape (atom_count, length)."
        )
    codes = SparseCoder(atoms, alpha, measure_max_norm(vectors)).encode_descriptors(vectors)
    codes.sort_indices()
    return codes
