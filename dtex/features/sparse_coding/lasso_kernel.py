"""The lasso's inner loop: an exact active-set method on a small working set of atoms.

The method is that of Goldfarb and Idnani (1983), applied to the lasso's dual. Each atom of the
working set has a *slot*. `state[slot]` is the atom's coefficient if it is active, and otherwise its
correlation with the residual. `tableau` holds the active slots' rows of the swept Gram matrix: −G⁻¹
in the active columns, and G⁻¹ times the Gram column in the others. So one sum of its rows gives the
direction in which the whole state moves when an atom enters.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtex.array_types import FloatArray, IntArray
from dtex.features.linear_algebra import write_product
from dtex.jit.decorators import compile_inline_kernel, compile_kernel, is_finite
from dtex.jit.prefetch import prefetch_row
from dtex.jit.simd import (
    WIDTH,
    allocate_aligned_zeros,
    broadcast_scalar,
    find_max_lane,
    load_vector,
    round_up,
    select_greater,
    store_vector,
)

_TOLERANCE = 1e-3  # relative to α. The objective's error is proportional to its square.
# An atom nearer than the first to the active atoms' span must replace one of them. Dependent atoms can make the solver
# diverge, and it then starts again with the next. If none converges, the first gives the result nearest to the optimum.
_MIN_RELATIVE_PIVOTS = (2e-6, 1e-4, 1e-3, 1e-2, 2e-6)
_MIN_INACTIVE_SLOTS = 16
_MAX_PASSES = 200
_EARLY_STOP_FRACTION = 0.15
_BLOCK_SIZE = 48  # descriptors for each matrix product


class GramMatrix(NamedTuple):
    """The atoms' inner products, which are ``values * scale``.

    `values` is float32 or int16. It has a last atom of zeros, and its rows are padded to a multiple of `WIDTH`.
    """

    values: np.ndarray
    scale: np.float32


class Workspace(NamedTuple):
    """Scratch arrays, indexed by slot unless noted."""

    atom: IntArray
    active: IntArray  # the active slots, packed at the front
    sign: FloatArray  # 0 for an inactive slot
    state: FloatArray
    stored_row: np.ndarray  # in the type of the Gram matrix's values
    gram_row: FloatArray
    direction: FloatArray
    weights: FloatArray  # in the order of `active`
    row_starts: IntArray  # in the Gram matrix, in the order of `active`
    tableau: FloatArray
    correlation: FloatArray  # by atom
    best: FloatArray  # by lane
    best_start: FloatArray  # by lane


@compile_inline_kernel
def _subtract_rows(target: FloatArray, work: Workspace, active_count: int, width: int) -> None:
    """Compute `target -= weights @ tableau` over the active rows and the first `width` slots."""
    stride = work.tableau.shape[1]
    for start in range(0, width, WIDTH):
        total = load_vector(target, start)
        for i in range(active_count):
            weight = broadcast_scalar(work.weights[i])
            total = total - weight * load_vector(work.tableau, work.active[i] * stride + start)
        store_vector(target, start, total)


@compile_inline_kernel
def _pivot_tableau(work: Workspace, slot: int, active_count: int, width: int, sign: float) -> None:
    """Pivot the active rows on `direction`, the row of a slot that enters (`sign` 1) or leaves (−1)."""
    stride = work.tableau.shape[1]
    inverse = np.float32(1) / work.direction[slot]
    for start in range(0, width, WIDTH):
        pivot_row = load_vector(work.direction, start) * broadcast_scalar(inverse)
        for i in range(active_count):
            offset = work.active[i] * stride + start
            row = load_vector(work.tableau, offset)
            factor = broadcast_scalar(work.direction[work.active[i]])
            store_vector(work.tableau, offset, row - factor * pivot_row)
        store_vector(work.tableau, slot * stride + start, pivot_row)
    for i in range(active_count):
        work.tableau[work.active[i], slot] = work.direction[work.active[i]] * inverse * np.float32(sign)
    work.tableau[slot, slot] = -inverse


@compile_inline_kernel
def _find_extreme_inactive_slot(work: Workspace, width: int, sign: float) -> tuple[float, int]:
    """Return the maximum (`sign` 1) or minimum (−1) absolute correlation of the inactive slots, and its slot."""
    best = np.float32(-np.inf)
    slot = 0
    for start in range(0, width, WIDTH):
        magnitudes = abs(load_vector(work.state, start)) * broadcast_scalar(sign)
        is_active = abs(load_vector(work.sign, start))
        candidates = select_greater(is_active, broadcast_scalar(0), broadcast_scalar(-np.inf), magnitudes)
        value, lane = find_max_lane(candidates)
        if value > best:
            best = value
            slot = start + lane
    return best * sign, slot  # type: ignore[return-value]


@compile_inline_kernel
def _find_blocking_slot(work: Workspace, width: int, sign: np.float32) -> tuple[float, int]:
    """Return 1 / distance and the slot of the active coefficient that reaches zero first along `direction`."""
    best = np.float32(0)
    slot = 0
    for start in range(0, width, WIDTH):
        signs = load_vector(work.sign, start)
        magnitudes = load_vector(work.state, start) * signs
        magnitudes = select_greater(magnitudes, broadcast_scalar(1e-20), magnitudes, broadcast_scalar(1e-20))
        value, lane = find_max_lane(load_vector(work.direction, start) * signs * broadcast_scalar(sign) / magnitudes)
        if value > best:
            best = value
            slot = start + lane
    return best, slot  # type: ignore[return-value]


@compile_inline_kernel
def _activate_slot(
    work: Workspace, gram: GramMatrix, alpha: float, min_pivot: float, slot: int, active_count: int, width: int
) -> tuple[int, tuple[float, int]]:
    """Increase a slot's coefficient until its correlation falls to α.

    Return the new active count, and the largest absolute correlation of the inactive slots with its slot.
    """
    sign = np.float32(1) if work.state[slot] > 0 else np.float32(-1)
    row = np.uint64(work.atom[slot])
    for other_slot in range(width):
        work.stored_row[other_slot] = gram.values[row, np.uint64(work.atom[other_slot])]
    for start in range(0, width, WIDTH):
        store_vector(work.gram_row, start, load_vector(work.stored_row, start) * gram.scale)
    coefficient = np.float32(0)
    while True:
        for start in range(0, width, WIDTH):
            # A mask of 0 and 1 as a multiplier keeps the loop in vector registers.
            is_active = abs(load_vector(work.sign, start))
            store_vector(work.direction, start, load_vector(work.gram_row, start) * (broadcast_scalar(1) - is_active))
        for i in range(active_count):
            work.weights[i] = work.gram_row[work.active[i]]
        _subtract_rows(work.direction, work, active_count, width)

        work.direction[slot] = max(work.direction[slot], np.float32(min_pivot) * work.gram_row[slot])
        distance = (work.state[slot] * sign - np.float32(alpha)) / work.direction[slot]
        rate, leaving = _find_blocking_slot(work, width, sign)
        is_blocked = rate * distance > 1 or active_count == len(work.active)
        step = sign / np.float32(rate) if is_blocked else sign * distance
        if not is_finite(step):
            work.state[slot] = 0
            return active_count, _find_extreme_inactive_slot(work, width, 1.0)
        coefficient += step
        for start in range(0, width, WIDTH):
            state = load_vector(work.state, start)
            store_vector(work.state, start, state - broadcast_scalar(step) * load_vector(work.direction, start))
        if not is_blocked:
            work.state[slot] = coefficient
            work.sign[slot] = sign
            magnitude, next_slot = _find_extreme_inactive_slot(work, width, 1.0)
            if magnitude > alpha:
                prefetch_row(gram.values, work.atom[next_slot])  # it arrives during the pivot
            _pivot_tableau(work, slot, active_count, width, 1.0)
            work.active[active_count] = slot
            return active_count + 1, (magnitude, next_slot)

        active_count -= 1
        for i in range(active_count):
            if work.active[i] == leaving:
                work.active[i] = work.active[active_count]
        for start in range(0, width, WIDTH):
            store_vector(work.direction, start, load_vector(work.tableau, leaving * work.tableau.shape[1] + start))
        _pivot_tableau(work, leaving, active_count, width, -1.0)
        work.state[leaving] = alpha * work.sign[leaving]
        work.sign[leaving] = 0


@compile_inline_kernel
def _update_correlations(
    work: Workspace, gram: GramMatrix, initial_correlations: FloatArray, alpha: float, active_count: int, width: int
) -> float:
    """Correlate every atom with the residual, correct the state's rounding error, and return that error."""
    for i in range(active_count):
        slot = np.uint64(work.active[i])
        work.weights[i] = work.state[slot] * gram.scale
        work.row_starts[i] = work.atom[slot] * gram.values.shape[1]
    for start in range(0, len(initial_correlations), WIDTH):
        total = load_vector(initial_correlations, start)
        for i in range(active_count):
            total -= work.weights[i] * load_vector(gram.values, work.row_starts[i] + start)
        store_vector(work.correlation, start, total)
    rounding_error = 0.0
    for i in range(active_count):
        slot = np.uint64(work.active[i])
        work.weights[i] = work.correlation[work.atom[slot]] - alpha * work.sign[slot]
        rounding_error = max(rounding_error, abs(work.weights[i]))
    for other_slot in range(width):
        atom = np.uint64(work.atom[other_slot])
        work.direction[other_slot] = work.correlation[atom]
        work.correlation[atom] = 0  # no longer a candidate
    for start in range(0, width, WIDTH):
        is_active = abs(load_vector(work.sign, start))
        state = select_greater(is_active, 0, load_vector(work.state, start), load_vector(work.direction, start))
        store_vector(work.state, start, state)
    _subtract_rows(work.state, work, active_count, width)
    return rounding_error


@compile_inline_kernel
def _refresh_working_set(work: Workspace, gram: GramMatrix, alpha: float, active_count: int, width: int) -> None:
    """Replace the least correlated inactive slots with the most correlated other atoms, at most one for each lane."""
    best = broadcast_scalar(0)
    best_start = broadcast_scalar(0)
    for start in range(0, round_up(len(gram.values) - 1), WIDTH):
        magnitudes = abs(load_vector(work.correlation, start))
        best_start = select_greater(magnitudes, best, broadcast_scalar(start), best_start)
        best = select_greater(magnitudes, best, magnitudes, best)
    store_vector(work.best, 0, best)
    store_vector(work.best_start, 0, best_start)
    if active_count == 0:
        for lane in range(WIDTH):
            if work.best[lane] > abs(work.state[lane]):
                work.atom[lane] = int(work.best_start[lane]) + lane
                work.state[lane] = work.correlation[work.atom[lane]]
        return
    while True:
        magnitude, lane = find_max_lane(best)
        min_magnitude, slot = _find_extreme_inactive_slot(work, width, -1.0)
        if magnitude <= max(min_magnitude, 0.95 * alpha):
            return
        work.best[lane] = 0
        best = load_vector(work.best, 0)
        atom = int(work.best_start[lane]) + lane
        work.atom[slot] = atom
        work.state[slot] = work.correlation[atom]
        for i in range(active_count):
            work.weights[i] = gram.values[np.uint64(work.atom[np.uint64(work.active[i])]), np.uint64(atom)] * gram.scale
        for start in range(0, width, WIDTH):
            store_vector(work.direction, start, broadcast_scalar(0))
        _subtract_rows(work.direction, work, active_count, width)
        for i in range(active_count):
            row = np.uint64(work.active[i])
            work.tableau[row, np.uint64(slot)] = work.direction[row]


@compile_inline_kernel
def _has_valid_signs(work: Workspace, gram: GramMatrix, alpha: float, active_count: int) -> bool:
    """Return whether each active coefficient is a number that has its slot's sign, or is negligible."""
    for slot in work.active[:active_count]:
        squared_norm = gram.values[work.atom[slot], work.atom[slot]] * gram.scale
        if not -alpha * _TOLERANCE <= work.state[slot] * work.sign[slot] * squared_norm < np.inf:
            return False
    return True


@compile_inline_kernel
def _solve_lasso(
    work: Workspace, gram: GramMatrix, initial_correlations: FloatArray, alpha: float, min_pivot: float
) -> tuple[int, bool]:
    """Encode one descriptor, given its correlations with the atoms. Return the active count, and if it converged."""
    active_count = 0
    width = 0
    limit = alpha * (1 + _TOLERANCE)
    for _ in range(_MAX_PASSES):
        if active_count + _MIN_INACTIVE_SLOTS > width and width < len(work.atom):
            for slot in range(width, width + WIDTH):
                work.atom[slot] = len(gram.values) - 1  # the zero atom
            store_vector(work.sign, width, broadcast_scalar(0))
            for i in range(active_count):
                store_vector(work.tableau, work.active[i] * work.tableau.shape[1] + width, broadcast_scalar(0))
            width += WIDTH
        rounding_error = _update_correlations(work, gram, initial_correlations, alpha, active_count, width)
        _refresh_working_set(work, gram, alpha, active_count, width)
        magnitude, slot = _find_extreme_inactive_slot(work, width, 1.0)
        if magnitude <= limit and rounding_error <= alpha * _TOLERANCE:
            return active_count, _has_valid_signs(work, gram, alpha, active_count)
        # Far from the optimum, new candidates lower the objective faster than converging on the current ones.
        pass_limit = limit
        if magnitude > 1.3 * alpha:
            pass_limit = max(limit, alpha + _EARLY_STOP_FRACTION * (magnitude - alpha))
        for _ in range(width):
            if magnitude <= pass_limit:
                break
            active_count, (magnitude, slot) = _activate_slot(work, gram, alpha, min_pivot, slot, active_count, width)
    return active_count, False


@compile_kernel
def _allocate_workspace(max_active_count: int, gram: GramMatrix) -> Workspace:
    slot_count = round_up(max_active_count + 1)
    by_slot = allocate_aligned_zeros(5, slot_count)
    by_lane = allocate_aligned_zeros(2, WIDTH)
    return Workspace(
        atom=np.zeros(slot_count, np.int64),
        active=np.zeros(max_active_count, np.int64),
        sign=by_slot[0],
        state=by_slot[1],
        stored_row=np.zeros(slot_count, gram.values.dtype),
        gram_row=by_slot[2],
        direction=by_slot[3],
        weights=by_slot[4],
        row_starts=np.zeros(max_active_count, np.int64),
        tableau=allocate_aligned_zeros(slot_count, slot_count),
        correlation=allocate_aligned_zeros(1, gram.values.shape[1])[0],
        best=by_lane[0],
        best_start=by_lane[1],
    )


@compile_kernel
def solve_lasso_batch(
    descriptors: FloatArray, dictionary: FloatArray, gram: GramMatrix, alpha: float
) -> tuple[FloatArray, NDArray[np.int32], IntArray]:
    """Return the codes of `descriptors` as the data, indices and index pointers of a CSR matrix.

    `dictionary` has the atoms as columns, and then zero columns up to a multiple of `WIDTH`.
    """
    max_active_count = min(len(gram.values) - 1, descriptors.shape[1]) + 1
    work = _allocate_workspace(max_active_count, gram)
    correlations = allocate_aligned_zeros(_BLOCK_SIZE, dictionary.shape[1])
    # Only the pages that are written take memory.
    atom_indices = np.empty(len(descriptors) * max_active_count, np.int32)
    coefficients = np.empty(len(atom_indices), np.float32)
    row_starts = np.zeros(len(descriptors) + 1, np.int64)
    nonzero_count = 0
    for row in range(len(descriptors)):
        if row % _BLOCK_SIZE == 0:
            block = descriptors[row : row + _BLOCK_SIZE]
            write_product(block, dictionary, correlations)
        for min_pivot in _MIN_RELATIVE_PIVOTS:
            active_count, is_optimal = _solve_lasso(work, gram, correlations[row % _BLOCK_SIZE], alpha, min_pivot)
            if is_optimal:
                break
        for i in range(active_count):
            slot = work.active[i]
            if work.state[slot] * work.sign[slot] > 0:
                atom_indices[nonzero_count] = work.atom[slot]
                coefficients[nonzero_count] = work.state[slot]
                nonzero_count += 1
        row_starts[row + 1] = nonzero_count
    return coefficients[:nonzero_count].copy(), atom_indices[:nonzero_count].copy(), row_starts
