import ast
from pathlib import Path

import numba
import numpy as np
import pytest

import dtex
from dtex.jit import decorators
from dtex.jit.simd import WIDTH, find_max_lane, load_vector

DECORATORS = {"compile_kernel", "compile_inline_kernel", "register_jitable"}
# numba implements `isfinite` with `value - value`, which fastmath folds to zero. The others call it.
FOLDED_FUNCTIONS = {"isfinite", "percentile", "quantile", "nanpercentile", "nanquantile", "asarray_chkfinite"}
COMPILERS = {"jit", "njit", "vectorize", "guvectorize", "cfunc"}


def collect_names(node):
    """Return every variable, attribute and imported name under an AST node."""
    return {getattr(child, field, None) for child in ast.walk(node) for field in ("id", "attr", "name")}


@pytest.fixture(scope="module")
def syntax_trees():
    return {path: ast.parse(path.read_bytes()) for path in Path(dtex.__file__).parent.rglob("*.py")}


def test_kernels_avoid_functions_folded_by_fastmath(syntax_trees):
    kernels = [
        node
        for tree in syntax_trees.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and any(collect_names(decorator) & DECORATORS for decorator in node.decorator_list)
    ]
    assert {"compute_sift", "is_finite", "round_up"} <= {node.name for node in kernels}
    assert [node.name for node in kernels if collect_names(node) & FOLDED_FUNCTIONS] == []


def test_only_decorators_module_calls_numba(syntax_trees):
    paths = [path for path, tree in syntax_trees.items() if collect_names(tree) & COMPILERS]
    assert paths == [Path(decorators.__file__)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernel_options_preserve_nan_and_infinity(dtype):
    @numba.njit(**decorators._OPTIONS)
    def check_values(values):
        return [(decorators.is_finite(value), np.isnan(value), value >= 0) for value in values]

    values = np.array([0, -1, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    expected = np.column_stack([np.isfinite(values), np.isnan(values), values >= 0])
    np.testing.assert_array_equal(check_values(values), expected)


def test_max_lane_is_in_range_for_nan():
    find_maximum = numba.njit(**decorators._OPTIONS)(lambda values: find_max_lane(load_vector(values, 0)))
    values = np.arange(WIDTH, dtype=np.float32)
    assert find_maximum(values) == (WIDTH - 1, WIDTH - 1)
    for index in range(WIDTH):
        values[index] = np.nan
        assert find_maximum(values)[1] in range(WIDTH)
