import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage

from dtex.config.views import CovarianceSettings, TailSettings
from dtex.features.filter_bank.moments import POWERS, compute_cell_moments, find_power_indices, find_product_indices
from dtex.features.filter_bank.responses import RESPONSE_OFFSET, Filter, compute_log_planes, compute_octave_responses
from dtex.features.pyramid import ImagePyramid
from dtex.features.registry import create_extractor

MARGIN = 8


def average_blocks(values):
    height, width = values.shape[-2:]
    return values.reshape(*values.shape[:-2], height // 2, 2, width // 2, 2).mean(axis=(-3, -1))


def compute_responses(pixels):
    planes = compute_log_planes(pixels)
    return np.stack([compute_octave_responses(planes, 2), compute_octave_responses(average_blocks(planes), 1)], axis=1)


def compute_reference_octave(channels):
    padded = np.pad(channels, [(0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)], "symmetric")
    smoothed = ndimage.gaussian_filter(padded, 0.7, radius=2, axes=(1, 2))
    contrasts = smoothed - ndimage.gaussian_filter(smoothed, 2.5, radius=6, axes=(1, 2))
    dy, dx = np.gradient(smoothed[0])
    yy, xx = (ndimage.correlate1d(smoothed[0], [1, -2, 1], axis) for axis in (0, 1))
    xy = np.gradient(dx, axis=0)
    hessian = np.moveaxis([[xx, xy], [xy, yy]], (0, 1), (2, 3))
    smaller, larger = np.moveaxis(np.linalg.eigvalsh(hessian), -1, 0)
    tangent = np.dstack([-dy, dx])
    along_edge = np.einsum("yxi,yxij,yxj->yx", tangent, hessian, tangent) / (dx**2 + dy**2 + 1e-8)
    gradient = np.dstack([dx, dy])
    tensor = ndimage.gaussian_filter(gradient[..., None] * gradient[..., None, :], 1.5, radius=4, axes=(0, 1))
    minor, major = np.moveaxis(np.linalg.eigvalsh(tensor), -1, 0)
    responses = [contrasts[0], -contrasts[0], larger, -larger, smaller, -smaller, (larger - smaller) / 2]
    responses += [np.hypot(dx, dy), along_edge, -along_edge, abs(padded[0] - smoothed[0])]
    responses += [np.sqrt(minor.clip(0)), np.sqrt(major - minor)]
    responses += [abs(value) for value in (dx, dy, xx, yy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5)]
    responses += [sign * 3 * contrast for contrast in contrasts[1:] for sign in (1, -1)]
    return np.maximum(responses, 0)[:, MARGIN:-MARGIN, MARGIN:-MARGIN]


def compute_reference_responses(pixels):
    values = np.atleast_3d(pixels)[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2].astype(np.float64) + 0.06
    if pixels.ndim == 2:
        channels = np.log([values[..., 0]])
    else:
        red, green, blue = np.moveaxis(values, -1, 0)
        channels = np.log([values @ [0.299, 0.587, 0.114], red / blue, green / np.sqrt(red * blue)])
    octaves = [average_blocks(compute_reference_octave(channels)), compute_reference_octave(average_blocks(channels))]
    return np.stack(octaves, axis=1)


def generate_pixels(height, width, is_colour, seed=0):
    return np.random.default_rng(seed).random((height, width, 3) if is_colour else (height, width), np.float32)


def extract_vectors(settings, pixels):
    return create_extractor(settings).extract_regions(ImagePyramid(np.ascontiguousarray(pixels)), (1,)).vectors


@given(st.integers(2, 40), st.integers(2, 90), st.booleans(), st.integers(0, 99))
def test_responses_match_scipy(height, width, is_colour, seed):
    pixels = generate_pixels(height, width, is_colour, seed)
    responses = compute_responses(pixels) ** 2 - RESPONSE_OFFSET
    np.testing.assert_allclose(responses, compute_reference_responses(pixels), atol=1e-3)


@given(st.integers(2, 100), st.integers(2, 100), st.integers(1, 5), st.integers(1, 5))
def test_cell_moments_match_plain_sums(height, width, row_count, column_count):
    pixels = generate_pixels(height, width, is_colour=True)
    sums = compute_cell_moments(np.stack([pixels[::-1], pixels]), row_count, column_count)[1]
    responses = compute_responses(pixels).astype(np.float64)
    top = (row_count - 1) * responses.shape[2] // row_count
    right = responses.shape[3] // column_count
    filters = [Filter.MAGENTA, Filter.BRIGHT, Filter.XX]
    values = responses[filters, :, top:, :right].reshape(6, (responses.shape[2] - top) * right)
    terms = np.vstack([np.ones(values.shape[1]), values])
    np.testing.assert_allclose(sums[-1, 0, find_product_indices(filters)], terms @ terms.T, rtol=1e-4)
    expected_powers = (values[..., None] ** np.array(POWERS)).sum(axis=1)
    np.testing.assert_allclose(sums[-1, 0, find_power_indices(filters)], expected_powers, rtol=1e-4)
    assert sums[..., 0].sum() == (height // 2) * (width // 2)


def test_log_planes_match_numpy():
    pixels = np.geomspace(1e-6, 1e6, 10_000, dtype=np.float32).reshape(100, 100)
    np.testing.assert_allclose(compute_log_planes(pixels)[0], np.log(pixels + 0.06), rtol=3e-7, atol=2e-7)


def test_cell_moments_count_only_opaque_blocks():
    pixels = generate_pixels(20, 40, is_colour=False)
    pixels[:, 21:] = np.nan
    sums = compute_cell_moments(pixels[None], 1, 2)[0]
    assert np.isfinite(sums).all()
    assert sums[0, :, 0].tolist() == [100, 0]
    assert np.isnan(pixels[:, 21:]).all()


def test_covariance_features_match_matrix_power():
    pixels = generate_pixels(64, 64, is_colour=False)
    covariance = np.cov(compute_responses(pixels)[: Filter.X].reshape(26, -1), bias=True)
    covariance += (0.01 * np.trace(covariance) / 26 + 1e-7) * np.eye(26)
    covariance /= np.exp(np.linalg.slogdet(covariance).logabsdet / 26)
    expected = 4 * (linalg.fractional_matrix_power(covariance, 0.25) - np.eye(26))
    [vector] = extract_vectors(CovarianceSettings(scales=(1,)), pixels)
    np.testing.assert_allclose(vector, expected[np.triu_indices(26)], atol=2e-3)


@pytest.mark.parametrize("settings", [CovarianceSettings(), TailSettings(), CovarianceSettings(filters="oriented")])
def test_rotation_changes_only_oriented_features(settings):
    stripes = np.sin(np.arange(96, dtype=np.float32) / 2)[:, None] / 5 + generate_pixels(96, 96, False) / 4 + 0.3
    difference = np.abs(extract_vectors(settings, stripes) - extract_vectors(settings, np.rot90(stripes))).max()
    assert (difference < 0.01) == create_extractor(settings).is_rotation_invariant


def test_small_defect_moves_highest_power_mean_far_more_than_mean():
    surface = 0.5 + generate_pixels(128, 128, is_colour=False) / 20
    scratched = surface.copy()
    scratched[60:68, 60:62] = 0.1
    settings = TailSettings(scales=(1,))
    change = (extract_vectors(settings, scratched) - extract_vectors(settings, surface)).reshape(-1, 2, len(POWERS))
    assert change[Filter.DARK, 0, -1] > 1.5
    assert change[Filter.DARK, 0, 0] < 0.2


@pytest.mark.parametrize("settings", [CovarianceSettings(filters="colour"), TailSettings()])
@pytest.mark.parametrize("shape", [(12, 12), (12, 700), (40, 40, 3)])
def test_blank_and_tiny_images_have_finite_features(settings, shape):
    vectors = extract_vectors(settings, np.full(shape, 0.5, np.float32))
    assert len(vectors)
    assert np.isfinite(vectors).all()
