"""Decorators that compile functions with numba. No other module sets numba's options."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba

from dtex.jit.cache import create_cache

# Sums may be reordered so that they vectorise. Without `nnan` and `ninf`, comparisons with NaN and infinity are exact.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_INLINE_OPTIONS: dict[str, Any] = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}


def compile_kernel[F: Callable[..., object]](function: F) -> F:
    """Compile a function on its first call, and cache the machine code on disk.

    Kernels are serial and release the GIL: Dask is the only source of parallelism.

    Parameters
    ----------
    function : callable
        A function that numba can compile in nopython mode.

    Returns
    -------
    callable
        numba's dispatcher, which Python code and other kernels can call.
    """
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = create_cache(function)  # what `cache=True` does, with another class
    return cast(F, dispatcher)


def compile_inline_kernel[F: Callable[..., object]](function: F) -> F:
    """Compile a function that is inlined into the kernels that call it, without reference counting.

    Parameters
    ----------
    function : callable
        A function that numba can compile in nopython mode. It must not allocate arrays.

    Returns
    -------
    callable
        numba's dispatcher, which only compiled code can call.
    """
    return cast(F, numba.njit(**_OPTIONS, **_INLINE_OPTIONS)(function))


@compile_inline_kernel
def is_finite(value: Any) -> bool:
    """Return whether a float is neither NaN nor infinite.

    Use this in kernels: numba's `isfinite` tests `value - value`, which `reassoc` and `nsz` fold to zero.
    """
    return abs(value) < math.inf
