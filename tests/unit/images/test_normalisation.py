import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from numpy.testing import assert_allclose, assert_array_equal
from support.images import convert_array

from dtex.errors import UnreadableImageError

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def convert_to_pixels(array):
    return convert_array(array).pixels


@pytest.mark.parametrize("samples", [RAMP, RAMP // 5, RAMP // 40], ids=["bright", "dark", "nearly black"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array * np.uint16(257),
        lambda array: (array * np.uint16(257)).astype(">u2"),
        lambda array: array * 257.0,
        lambda array: array / 255,
        lambda array: array.astype(np.float32),
        lambda array: array.astype(np.float16),
        lambda array: array.astype(np.int16),
        lambda array: array.tolist(),
        lambda array: array[..., None],
        lambda array: np.dstack([array, array, array]),
        lambda array: np.dstack([array, array, array, np.ones_like(array)]),
        np.asfortranarray,
    ],
)
def test_equivalent_arrays_give_equal_pixels(samples, convert):
    assert_array_equal(convert_to_pixels(convert(samples)), (samples / 255).astype(np.float32), strict=True)


@pytest.mark.parametrize("white", [1, 255, 4095])
def test_overshoot_from_resampling_is_clipped(white):
    noise = np.random.default_rng(0).random((32, 32))
    resampled = cv2.resize(noise, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)
    assert resampled.min() < 0 < 1 < resampled.max()
    assert_allclose(convert_to_pixels(resampled * white), resampled.clip(0, 1), atol=1e-6)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-3, 3), (0, 3.5), (0.6, 1.2), (-900, 3000), (0, 1e9), (0, 1e300)])
def test_float_range_preserves_contrast_and_order(low, high):
    image = convert_to_pixels(np.linspace(low, high, 256).reshape(16, 16)).ravel()
    assert np.ptp(image) > 0.25
    assert (np.diff(image) > 0).all()


def test_negative_integers_are_shifted():
    assert_array_equal(convert_to_pixels((RAMP.astype(int) - 128).astype(np.int8)), convert_to_pixels(RAMP))


def test_transparent_pixels_affect_neither_range_nor_colour():
    rgba = np.dstack([RAMP, RAMP, RAMP, np.full_like(RAMP, 255)]).astype(np.uint16)
    rgba[0, 0] = (60000, 3, 4, 0)
    assert_array_equal(convert_to_pixels(rgba), np.where(RAMP == 0, np.nan, convert_to_pixels(RAMP)))


def test_nan_in_one_channel_makes_pixel_transparent():
    rgb = np.dstack([RAMP, RAMP.T, RAMP]) / 255
    rgb[2, 3, 1] = np.nan
    assert np.argwhere(np.isnan(convert_to_pixels(rgb))).tolist() == [[2, 3, 0], [2, 3, 1], [2, 3, 2]]


def test_masked_pixels_are_transparent():
    assert_array_equal(
        convert_to_pixels(np.ma.masked_less(RAMP, 9)), np.where(RAMP < 9, np.nan, convert_to_pixels(RAMP))
    )


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.zeros((0, 4)), "no pixels"),
        (np.zeros(5), "shape"),
        (np.zeros((3, 8, 8)), "shape"),
        (np.zeros((8, 8, 2)), "shape"),
        (np.zeros((2, 8, 8, 3)), "shape"),
        ([[1, 2], [3]], "rectangular"),
        ([["x"]], "type"),
        (np.zeros((2, 2), complex), "type"),
        ([[0, np.inf]], "infinite"),
        ([[0, -np.inf]], "infinite"),
        ([[np.nan]], "transparent"),
        (np.zeros((2, 2, 4), np.uint8), "transparent"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "over the limit"),
    ],
)
def test_invalid_array_is_rejected(array, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        convert_to_pixels(array)


@given(
    numpy_strategies.arrays(
        st.sampled_from(["?", "u1", "i1", "u2", "i2", "u4", "i8", "u8", "f2", "f4"]).map(np.dtype),
        st.sampled_from([(1, 1), (4, 3), (2, 3, 1), (3, 2, 3)]),
        elements={"allow_nan": False, "allow_infinity": False},
    )
)
def test_conversion_is_idempotent_and_preserves_input(array):
    original = array.copy()
    image = convert_to_pixels(array)
    assert image.flags.c_contiguous
    assert 0 <= image.min() <= image.max() <= 1
    assert_array_equal(convert_to_pixels(image), image, strict=True)
    assert_array_equal(array, original)
