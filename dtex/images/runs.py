"""Run-length encoding of a label image, and the union-find that joins adjacent runs."""

import numpy as np
from numpy.typing import NDArray

from dtex.array_types import BoolArray, IntArray
from dtex.jit.decorators import compile_inline_kernel, compile_kernel

#: Shape (run_count, 4). Each run has its y, its first x, the x after its last, and its value.
type Runs = NDArray[np.int32]


def find_run_starts(values: np.ndarray) -> BoolArray:
    """Return whether each pixel is the first of its row or differs from its left neighbour."""
    is_start = np.ones(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=is_start[:, 1:])
    return is_start


def encode_runs(values: np.ndarray, is_start: BoolArray, first_y: int, min_value: int) -> Runs:
    """Return the runs of at least `min_value` in row-major order, given the result of `find_run_starts`."""
    indices = np.flatnonzero(is_start)
    y, x = np.divmod(indices, values.shape[1])
    lengths = np.diff(indices, append=values.size)
    runs = np.stack([y + first_y, x, x + lengths, values[y, x]], axis=1, dtype=np.int32, casting="unsafe")
    return runs[runs[:, 3] >= min_value]


@compile_inline_kernel
def _find_root(parents: IntArray, index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@compile_kernel
def join_runs(runs: Runs, parents: IntArray) -> None:
    """Join the runs that have equal values and share a pixel edge.

    Parameters
    ----------
    runs : ndarray of int32, shape (run_count, 4)
        In row-major order.
    parents : ndarray of int64, shape (run_count,)
        On entry, each run's own index, or that of a later run that it is already joined to. On return, the index of
        the last run of its component.
    """
    first_above = 0
    for index in range(len(runs)):
        y_above = runs[index, 0] - 1
        while runs[first_above, 0] < y_above or (
            runs[first_above, 0] == y_above and runs[first_above, 2] <= runs[index, 1]
        ):
            first_above += 1
        above = first_above
        while runs[above, 0] == y_above and runs[above, 1] < runs[index, 2]:
            if runs[above, 3] == runs[index, 3]:
                parents[_find_root(parents, above)] = index
            above += 1
    for index in range(len(runs) - 1, -1, -1):
        parents[index] = parents[parents[index]]
