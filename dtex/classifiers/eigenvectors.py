"""The leading eigenvectors of a symmetric matrix, without the GIL.

`scipy.linalg.eigh` holds the GIL throughout, so threads would fit their projections one at a time. NumPy's releases it,
but finds every eigenvector in double precision, which takes four times as long.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from dtex.array_types import FloatArray

_ARGUMENT_COUNT = 21
_WORKSPACE_PER_ROW = 128  # enough for LAPACK's blocked reduction


@cache
def _load_ssyevr() -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", "ssyevr")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * _ARGUMENT_COUNT)(address)


def compute_leading_eigenvectors(matrix: FloatArray, max_count: int) -> tuple[FloatArray, FloatArray]:
    """Return up to `max_count` of the largest eigenvalues in ascending order, and their eigenvectors as columns.

    Raises
    ------
    numpy.linalg.LinAlgError
        If `matrix` is not finite, or LAPACK does not converge.
    """
    if not np.isfinite(matrix).all():
        raise np.linalg.LinAlgError("matrix must be finite.")
    order = len(matrix)
    count = min(max_count, order)
    values = np.empty(order, np.float32)
    vectors = np.empty((order, count), np.float32, order="F")
    workspace_size = _WORKSPACE_PER_ROW * order
    status = np.zeros(1, np.intc)
    arguments = {
        "jobz": np.bytes_("V"),
        "range": np.bytes_("I"),
        "uplo": np.bytes_("L"),
        "n": np.intc(order),
        "a": np.array(matrix, np.float32, order="F"),
        "lda": np.intc(order),
        "vl": np.float32(0),
        "vu": np.float32(0),
        "il": np.intc(order - count + 1),
        "iu": np.intc(order),
        "abstol": np.float32(0),
        "m": np.intc(0),
        "w": values,
        "z": vectors,
        "ldz": np.intc(order),
        "isuppz": np.empty(2 * order, np.intc),
        "work": np.empty(workspace_size, np.float32),
        "lwork": np.intc(workspace_size),
        "iwork": np.empty(workspace_size, np.intc),
        "liwork": np.intc(workspace_size),
        "info": status,
    }
    arrays = [np.asarray(argument) for argument in arguments.values()]  # Fortran takes every argument by address
    _load_ssyevr()(*(array.ctypes.data for array in arrays))
    if status[0]:
        raise np.linalg.LinAlgError(f"ssyevr failed with info={status[0]}.")
    return values[:count], vectors
