import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from support.references import sift as reference

import dtex
from dtex.features.sift.dense import CONTRAST_FLOOR, compute_sift
from dtex.features.sift.patches import compute_patch_sift


def compute_steered_sift(image, tops, lefts, bin_size, floor):
    return compute_patch_sift(image[None], tops, lefts, bin_size, floor, steered=True).reshape(
        len(tops), len(lefts), -1
    )


def generate_noise(height, width, seed=0, blur=0.0):
    return gaussian_filter(np.random.default_rng(seed).random((height, width)), blur).astype(np.float32)


@given(st.integers(1, 6), st.integers(1, 30), st.integers(0, 40), st.integers(0, 40), st.sampled_from([1, 0.003]))
def test_dense_sift_matches_reference(bin_size, step, extra_height, extra_width, contrast):
    image = generate_noise(4 * bin_size + extra_height, 4 * bin_size + extra_width, step) * np.float32(contrast)
    descriptors = dtex.dense_sift(image, bin_size, step)
    assert descriptors.shape == (extra_height // step + 1, extra_width // step + 1, 128)
    for i, j in {(0, 0), (len(descriptors) // 2, 0), (len(descriptors) - 1, descriptors.shape[1] - 1)}:
        expected = reference.compute_descriptor(image, i * step, j * step, bin_size, CONTRAST_FLOOR)
        np.testing.assert_allclose(descriptors[i, j], expected, atol=5e-5)


@given(st.integers(2, 6), st.integers(1, 30), st.integers(0, 40), st.integers(0, 40), st.sampled_from([1, 0.003]))
def test_upright_patches_match_dense_sift(bin_size, step, extra_height, extra_width, contrast):
    shape = (4 * bin_size + extra_height, 4 * bin_size + extra_width)
    images = np.stack([generate_noise(*shape, seed) for seed in range(2)]) * np.float32(contrast)
    tops, lefts = (np.arange(0, extra + 1, step) for extra in (extra_height, extra_width))
    expected = [dtex.dense_sift(image, bin_size, step).reshape(-1, 128) for image in images]
    actual = compute_patch_sift(images, tops, lefts, bin_size, CONTRAST_FLOOR, steered=False)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("bin_size", [3, 4])
def test_steered_sift_matches_reference(bin_size):
    image = generate_noise(40, 50, blur=1)
    tops, lefts = (np.array([0, 11, length - 4 * bin_size]) for length in image.shape)
    expected = [[reference.compute_steered_descriptor(image, y, x, bin_size, 0.08) for x in lefts] for y in tops]
    np.testing.assert_allclose(compute_steered_sift(image, tops, lefts, bin_size, 0.08), expected, atol=5e-4)


def test_dense_sift_matches_opencv():
    image = cv2.normalize(generate_noise(80, 80, blur=3), None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    actual = dtex.dense_sift(image, bin_size=8, step=8)[2, 2].reshape(16, 8)
    expected = cv2.SIFT_create().compute(image, [cv2.KeyPoint(31.5, 31.5, 16 / 3, 0)])[1].reshape(16, 8)
    # OpenCV measures angles in the opposite direction, and has a Gaussian window.
    expected = np.roll(expected[:, ::-1], 1, axis=1)
    assert np.sum(actual * expected) / np.linalg.norm(expected) > 0.95


def test_image_encodings_give_equal_descriptors():
    image = (generate_noise(30, 40) * 255).astype(np.uint8)
    expected = dtex.dense_sift(image / 255)
    for encoded_image in image, image.astype(np.uint16) * 257, np.dstack([image] * 3):
        np.testing.assert_allclose(dtex.dense_sift(encoded_image), expected, atol=1e-5)


def test_flat_image_gives_zeros():
    assert not dtex.dense_sift(np.full((20, 20), 0.5)).any()


def test_transparent_pixel_invalidates_only_overlapping_descriptors():
    image = generate_noise(80, 80)
    corners = np.array([0, 30, 60])
    image[38, 38] = np.nan
    for compute_descriptors in compute_sift, compute_steered_sift:
        assert np.argwhere(np.isnan(compute_descriptors(image, corners, corners, 4, 0.01)).any(axis=2)).tolist() == [
            [1, 1]
        ]


@pytest.mark.parametrize("compute_descriptors", [compute_sift, compute_steered_sift])
def test_nan_invalidates_only_nearby_descriptors(compute_descriptors):
    image = generate_noise(64, 64, blur=1)
    corners = np.arange(0, 53, 2)
    expected = compute_descriptors(image, corners, corners, 3, 0.01)
    image[30, 30] = np.nan
    actual = compute_descriptors(image, corners, corners, 3, 0.01)
    is_valid = ~np.isnan(actual).all(axis=2)
    np.testing.assert_array_equal(actual[is_valid], expected[is_valid])
    rows, columns = np.nonzero(~is_valid)
    assert 0 < np.hypot(corners[rows] + 5.5 - 30, corners[columns] + 5.5 - 30).max() < 13


@pytest.mark.parametrize("degrees", [30, 90, 200])
def test_steered_sift_is_rotation_invariant(degrees):
    corner = np.array([24])
    similarities = {compute_steered_sift: [], compute_sift: []}
    for seed in range(20):
        image = generate_noise(64, 64, seed, blur=2)
        rotated = cv2.warpAffine(image, cv2.getRotationMatrix2D((31.5, 31.5), degrees, 1), (64, 64))
        for compute_descriptors, values in similarities.items():
            original_descriptor = compute_descriptors(image, corner, corner, 4, 1e-6).ravel()
            rotated_descriptor = compute_descriptors(rotated, corner, corner, 4, 1e-6).ravel()
            values.append(original_descriptor @ rotated_descriptor)
    assert np.median(similarities[compute_steered_sift]) > 0.97
    assert np.median(similarities[compute_sift]) < 0.8


@pytest.mark.parametrize(
    ("image", "message"),
    [(np.zeros((10, 99)), "16 pixels"), (np.zeros(99), "grey or RGB"), (np.full((20, 20), np.nan), "NaN")],
)
def test_invalid_images_raise(image, message):
    with pytest.raises(dtex.InputError, match=message):
        dtex.dense_sift(image)
