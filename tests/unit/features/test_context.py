import numpy as np
import pytest
from scipy import ndimage

from dtex.features.filter_bank.context import (
    GRID_STEP,
    MAX_LEVEL,
    FeatureKind,
    compute_context_features,
    compute_context_radius,
)
from dtex.features.filter_bank.dense import DensePyramid, compute_pooling_radius, halve_planes, pool_planes


def generate_pixels(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("sigma", [0.5, 1.0, 3.2])
def test_pooling_matches_scipy(sigma):
    planes = generate_pixels(2, 21, 34)
    radius = compute_pooling_radius(sigma)
    expected = ndimage.gaussian_filter(planes, sigma, radius=radius, axes=(1, 2), mode="reflect")
    np.testing.assert_allclose(pool_planes(planes, sigma), expected, atol=1e-5)


def test_halving_averages_each_plane_alone():
    planes = generate_pixels(3, 6, 10)
    np.testing.assert_allclose(halve_planes(planes), planes.reshape(3, 3, 2, 5, 2).mean(axis=(2, 4)), atol=1e-6)


def test_grey_image_has_the_colour_features_of_its_rgb_copy():
    grey = generate_pixels(20, 27)
    actual, expected = (DensePyramid(pixels, 2, has_colour=True).planes for pixels in (grey, np.dstack([grey] * 3)))
    np.testing.assert_allclose(actual[1], expected[1], atol=1e-5)


@pytest.mark.parametrize("max_level", range(1, MAX_LEVEL + 1))
def test_block_has_the_features_of_the_full_image_beyond_the_radius(max_level):
    radius = compute_context_radius(max_level)
    pixels = generate_pixels(45, 2 * GRID_STEP + 2 * radius + 37)
    start = GRID_STEP
    stop = start + 2 * radius + GRID_STEP
    full, block = (
        compute_context_features(part, max_level, has_colour=False) for part in (pixels, pixels[:, start:stop])
    )
    xs = np.arange(radius, radius + GRID_STEP)
    ys = xs % 45
    np.testing.assert_allclose(block.sample_vectors(ys, xs), full.sample_vectors(ys, start + xs), atol=1e-4)
    assert not np.allclose(block.sample_vectors(ys, xs * 0), full.sample_vectors(ys, start + xs * 0), atol=1e-4)


def test_vectors_interpolate_the_levels():
    features = compute_context_features(generate_pixels(40, 50, 3), 3, has_colour=True)
    ys, xs = np.random.default_rng(1).integers(40, size=(2, 30))
    expected = [
        ndimage.map_coordinates(plane, (np.array([ys, xs]) + 0.5) / 2**level - 0.5, order=1, mode="nearest")
        for level, planes in enumerate(features.levels)
        for plane in planes
    ]
    np.testing.assert_allclose(features.sample_vectors(ys, xs), np.transpose(expected), atol=1e-5)


def test_only_oriented_responses_change_under_a_quarter_turn():
    pixels = ndimage.uniform_filter(generate_pixels(32, 32), (1, 5))
    upright, rotated = (compute_context_features(image, 2, has_colour=False) for image in (pixels, np.rot90(pixels)))
    differences = np.abs(np.rot90(upright.levels[2], axes=(1, 2)) - rotated.levels[2]).max(axis=(1, 2))
    np.testing.assert_array_equal(differences > 1e-3, upright.kinds[2] == FeatureKind.ORIENTED_RESPONSE)


@pytest.mark.parametrize("transparent_width", [7, 30])
def test_transparent_pixels_give_finite_features(transparent_width):
    pixels = generate_pixels(20, 30)
    pixels[:, :transparent_width] = np.nan
    features = compute_context_features(pixels, 3, has_colour=False)
    assert all(np.isfinite(planes).all() for planes in features.levels)
    np.testing.assert_array_equal(features.is_transparent, np.isnan(pixels))
