from itertools import pairwise, product
from math import pi, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from support.references import klein as reference

from dtex.errors import InputError
from dtex.features.klein.basis import SINE, build_basis_table, compute_moduli, count_coefficients
from dtex.features.klein.descriptor import compute_cell_sums, klein_descriptor, sample_coefficients

ROWS, COLUMNS = np.mgrid[:24, :24]
MODULAR = (7 * ROWS**2 + 3 * COLUMNS**2 + 5 * ROWS * COLUMNS + 11 * ROWS) % 251
IRREGULAR_3 = [[1, 2, 4], [0, 3, 7], [2, 5, 6]]
IRREGULAR_4 = [[3, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8], [9, 7, 9, 3]]
angles = st.floats(-2 * pi, 2 * pi)
both_estimators = pytest.mark.parametrize("dense", [True, False], ids=["dense", "sampled"])


def generate_noise(height, width, seed=0):
    return np.random.default_rng(seed).uniform(0, 5, (height, width))


def sum_full_image(log_image, size, cutoff, **options):
    edges = ([0, length - size + 1] for length in log_image.shape)
    return compute_cell_sums(log_image, size, cutoff, *edges, **options)[0, 0]


def extract_all_patches(log_image, size):
    return sliding_window_view(log_image, (size, size)).reshape(-1, size, size)


def assert_close(actual, expected, tolerance=1e-12):
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


@given(angles, angles, st.sampled_from([3, 4, 5, 7, 11, 19]), st.floats(0.5, 20), st.floats(-3, 3))
def test_model_patch_projection_recovers_angles(alpha, theta, size, scale, offset):
    patch = scale * reference.build_model_patch(alpha, theta, size) + offset
    assert_close(sum_full_image(patch, size, 4)[3:], reference.evaluate_basis(alpha, theta, 4))
    assert reference.project_patch(patch)[2] == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    ("patch", "squared_contrast", "alpha", "theta", "closeness"),
    [
        ([[0, 1, 2]] * 3, 6, pi, pi, 1),
        ([[2] * 3, [1] * 3, [0] * 3], 6, pi / 2, 0, 1),
        ([[0] * 3, [1] * 3, [2] * 3], 6, pi / 2, pi, 1),
        ([[1, 0, 1]] * 3, 6, pi, pi / 2, 1),
        ([[0] * 3, [1] * 3, [0] * 3], 6, pi / 2, -pi / 2, 1),
        ([[0, 0, 1]] * 3, 3, pi, 2 * pi / 3, 1),
        ([[1] * 3, [0] * 3, [0] * 3], 3, pi / 2, pi / 3, 1),
        (IRREGULAR_3, 60, 2.721362374, 2.878051334, 0.984743153),
        (IRREGULAR_4, 383, 2.007051303, 3.346065113, 0.504730227),
    ],
)
def test_known_patches(patch, squared_contrast, alpha, theta, closeness):
    patch = np.array(patch, float)
    expected = [1, 1, np.log(sqrt(squared_contrast) + 0.01), *reference.evaluate_basis(alpha, theta, 3)]
    assert_close(sum_full_image(patch, len(patch), 3), expected, 1e-8)
    assert reference.project_patch(patch)[2] == pytest.approx(closeness, abs=1e-8)


def test_reference_gradient_sums():
    assert_close(
        reference.compute_gradient_sums(np.array(IRREGULAR_3)), [116.625, 26.625, -50.25, 31.5, -13.5, 4, 4, -2]
    )
    assert_close(
        reference.compute_gradient_sums(np.array(IRREGULAR_4)), [418.5, 708.5, -172.75, 35, -57, 10, 2.5, 29.5]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "patch",
    [[[0, 0, 0], [0, 1, 0], [0, 0, 0]], [[1, 0, 1], [0, 1, 0], [1, 0, 1]], [[0, 0, 1, 1]] * 4],
    ids=["dot", "checkerboard", "central step"],
)
def test_degenerate_patch_rejection(patch, dtype):
    for dark, light in [(0, 1), (200, 203), (17, 255), (91, 90)]:
        totals = sum_full_image(np.log1p(np.where(patch, light, dark)).astype(dtype), len(patch), 2)
        assert totals[:2].tolist() == [0, 1]
        assert not totals[3:].any()


def test_basis_is_orthonormal():
    grid = product(pi / 4 + pi * (np.arange(32) + 0.5) / 32, -pi / 2 + 2 * pi * (np.arange(64) + 0.5) / 64)
    values = np.array([[1, *sum_full_image(reference.build_model_patch(*point, 3), 3, 12)[3:]] for point in grid])
    assert_close(values.T @ values / len(values), np.eye(157))
    assert np.abs(values).max() <= 2 + 1e-12


def test_basis_order():
    root2 = sqrt(2)
    root3 = sqrt(3)
    doubled = [root2, root2, -root2, sqrt(6), root3, 3, 2 * root2, root3, -1, 3, root3]
    assert_close(2 * sum_full_image(reference.build_model_patch(pi / 3, pi / 6, 3), 3, 3)[3:], doubled)


def test_descriptor_lengths():
    lengths = [len(klein_descriptor(MODULAR, (3, 7, 11, 15, 19), cutoff)) for cutoff in range(2, 13)]
    assert lengths == [30, 55, 100, 145, 210, 275, 360, 445, 550, 655, 780]
    assert lengths == [5 * count_coefficients(cutoff) for cutoff in range(2, 13)]
    assert klein_descriptor(MODULAR).shape == (87,)
    assert klein_descriptor(MODULAR, invariant=True).shape == (51,)


def test_lower_cutoff_gives_prefix():
    assert_close(klein_descriptor(MODULAR, [4], 1), klein_descriptor(MODULAR, [4], 7)[:1])


@both_estimators
def test_exponential_ramp(dense):
    descriptor = klein_descriptor(np.expm1(0.05 * COLUMNS), cutoff=2, dense=dense)
    assert_close(descriptor, [0, sqrt(2), sqrt(2), 0, 2, 0] * 3)


@both_estimators
def test_modular_image(dense):
    expected = [
        [-0.246991755, -0.919552252, 0.231580079, 0.021086250, -0.002622734, -0.070924734],
        [-0.048108145, 0.264072392, 0.195023586, 0.075970963, 0.014608921, -0.009916370],
        [-0.076316382, -0.394666245, 0.281950258, 0.098810817, -0.031514643, 0.000780918],
    ]
    assert_close(klein_descriptor(MODULAR, cutoff=2, dense=dense, seed=5), np.ravel(expected), 1e-8)
    assert [sum_full_image(np.log1p(MODULAR), size, 2)[0] for size in (3, 4, 5)] == [484, 432, 395]


@given(size=st.integers(3, 8), cutoff=st.integers(1, 7), seed=st.integers(0, 999), data=st.data())
def test_cell_sums_match_reference(size, cutoff, seed, data):
    patch_counts = [data.draw(st.integers(1, 12)) for _ in range(2)]
    edges = [[0, *sorted(data.draw(st.lists(st.integers(0, end), max_size=3))), end] for end in patch_counts]
    image = generate_noise(*(count + size - 1 for count in patch_counts), seed)
    image[image < 0.04] = np.nan
    threshold = data.draw(st.sampled_from([0.01, 2.5 * size]))
    windows = sliding_window_view(image, (size, size))
    expected = []
    for top, bottom in pairwise(edges[0]):
        cells = [windows[top:bottom, left:right].reshape(-1, size, size) for left, right in pairwise(edges[1])]
        expected.append([reference.sum_patches(patches, cutoff, threshold) for patches in cells])
    assert_close(compute_cell_sums(image, size, cutoff, *edges, threshold=threshold), expected, 1e-10)


def test_cell_sums_are_additive_across_tiles():
    image = generate_noise(150, 600)
    image[60:70, 250:262] = np.nan
    cells = compute_cell_sums(image, 5, 6, [0, 40, 40, 99, 146], [0, 1, 200, 400, 596])
    assert cells[..., 1].sum() == 146 * 596 - 14 * 16
    assert_close(cells.sum(axis=(0, 1)), sum_full_image(image, 5, 6), 1e-7)


@pytest.mark.parametrize("size", [3, 5, 19])
@pytest.mark.parametrize("spread", [3, 100])
def test_float32_is_close_to_float64(size, spread):
    image = np.log1p(150 + np.random.default_rng(0).integers(0, spread, (120, 130)))
    exact = sum_full_image(image, size, 6)
    approximate = sum_full_image(image.astype(np.float32), size, 6)
    assert_close(approximate / exact[1], exact / exact[1], 5e-4)


@pytest.mark.parametrize("size", [3, 6, 19])
def test_sampling_keeps_highest_contrast_patches(size):
    image = generate_noise(45, 60)
    image[20, 30] = np.nan
    patches = extract_all_patches(image, size)
    drawn = patches[np.random.default_rng([4, size]).choice(len(patches), 700, replace=False)]
    kept = sorted((patch for patch in drawn if not np.isnan(patch).any()), key=reference.compute_contrast)[-90:]
    totals = reference.sum_patches(kept, 4)
    assert_close(sample_coefficients(image, size, 4, seed=4, drawn=700, kept=90), totals[3:] / totals[0])


def test_sampling_breaks_ties_by_sample_order():
    image = np.tile([0.0, 1, 2, 1], (3, 10))
    first = extract_all_patches(image, 3)[np.random.default_rng([0, 3]).choice(38, 38, replace=False)[:5]]
    assert_close(sample_coefficients(image, 3, 3, kept=5), reference.sum_patches(first, 3)[3:] / 5)


@pytest.mark.parametrize("size", [4, 128])
def test_exhaustive_sampling_equals_dense(size):
    image = 50 * generate_noise(size + 30, size + 21)
    assert_close(klein_descriptor(image, [size], dense=False), klein_descriptor(image, [size]))


def test_sampling_depends_on_seed_not_other_sizes():
    image = 50 * generate_noise(90, 90)
    single_size = klein_descriptor(image, [5], dense=False, seed=1)
    assert_array_equal(klein_descriptor(image, [3, 5], dense=False, seed=1)[29:], single_size)
    assert not np.allclose(klein_descriptor(image, [5], dense=False, seed=2), single_size)


@given(size=st.integers(3, 7), seed=st.integers(0, 999))
def test_symmetries(size, seed):
    def compute_coefficients(log_image):
        totals = sum_full_image(log_image, size, 5)
        return totals[3:] / totals[0]

    def convert_to_complex(values):
        return values[cosines] + 1j * values[waves == SINE]

    k, waves, m, _ = build_basis_table(5).T
    cosines = (k > 0) & (waves != SINE)
    mirror = np.where(waves == SINE, -1, 1)
    image = generate_noise(17, 26, seed)
    original = compute_coefficients(image)
    rotated = compute_coefficients(np.rot90(image))
    assert_close(rotated[k == 0], original[k == 0])
    assert_close(convert_to_complex(rotated), 1j ** k[cosines] * convert_to_complex(original))
    assert_close(compute_coefficients(image[::-1]), mirror * original)
    assert_close(compute_coefficients(image[:, ::-1]), (-1) ** k * mirror * original)
    assert_close(compute_coefficients(5 - image), (-1) ** m * original)
    assert_close(compute_coefficients(image + 2), original)


@given(angles, angles, angles)
def test_moduli_are_rotation_invariant(alpha, theta, rotation):
    def evaluate_mixture(rotation):
        return reference.evaluate_basis(alpha + rotation, theta, 5) + reference.evaluate_basis(1 + rotation, 2, 5)

    assert_close(compute_moduli(evaluate_mixture(rotation), 5), compute_moduli(evaluate_mixture(0), 5))


def test_moduli_order_and_leading_axes():
    coefficients = np.broadcast_to([-1.0, 2, 3, 4, 5, 12, -3, 8, 7, 15, 24], (2, 4, 11))
    assert_close(compute_moduli(coefficients, 3), np.broadcast_to([-1, 2, -3, 5, 13, 17, 25], (2, 4, 7)))
    with pytest.raises(InputError, match="6 coefficients"):
        compute_moduli(coefficients, 2)


@pytest.mark.parametrize(
    "image",
    [
        MODULAR.astype(np.uint8),
        (257 * MODULAR).astype(np.uint16),
        (257 * MODULAR).astype(">u2"),
        MODULAR / 255,
        MODULAR.astype(np.float32),
        np.asfortranarray(MODULAR),
        np.dstack([MODULAR]),
        np.dstack([MODULAR] * 3),
    ],
)
def test_image_encodings_give_equal_descriptors(image):
    assert_close(klein_descriptor(image), klein_descriptor(MODULAR), 1e-10)


def test_colour_is_weighted_by_luma():
    colour = np.dstack([MODULAR, MODULAR.T, MODULAR[::-1]])
    assert_close(klein_descriptor(colour), klein_descriptor(colour @ [0.299, 0.587, 0.114]))


@both_estimators
def test_flat_image_warns_and_gives_zeros(dense):
    with pytest.warns(UserWarning, match="no 3×3 patch"):
        assert_array_equal(klein_descriptor(np.full((50, 50), 7), [3], dense=dense), np.zeros(29))


def test_transparent_image_gives_zeros_without_warning():
    image = np.full((50, 50), np.nan)
    assert not sum_full_image(image, 3, 2).any()
    assert not sample_coefficients(image, 3, 2).any()


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (-MODULAR, {}, "negative"),
        (np.where(MODULAR, MODULAR, np.nan), {}, "NaN"),
        (np.where(MODULAR, MODULAR, np.inf), {}, "infinite"),
        (MODULAR * 1j, {}, "real numbers"),
        (np.zeros((0, 9)), {}, "not empty"),
        (np.zeros((9, 9, 2)), {}, "grey or RGB"),
        (MODULAR[:2], {}, "5×5"),
        (MODULAR, {"sizes": ()}, "empty"),
        (MODULAR, {"sizes": (2,)}, "at least 3"),
        (MODULAR, {"sizes": (3.5,)}, "integer"),
        (MODULAR, {"sizes": (129,)}, "at most 128"),
        (MODULAR, {"cutoff": 0}, "cutoff"),
        (MODULAR, {"threshold": 0}, "threshold"),
        (MODULAR, {"dense": False, "drawn": 0}, "drawn"),
        (MODULAR, {"dense": False, "kept": 0}, "kept"),
        (MODULAR, {"dense": False, "seed": -1}, "seed"),
    ],
)
def test_invalid_arguments_raise(image, options, message):
    with pytest.raises(InputError, match=message):
        klein_descriptor(image, **options)


@pytest.mark.parametrize("edges", [[0], [-1, 8], [0, 9], [0, 5, 4, 8]])
def test_invalid_cell_edges_raise(edges):
    with pytest.raises(InputError, match="row_edges"):
        compute_cell_sums(generate_noise(10, 10), 3, 2, edges, [0, 8])
