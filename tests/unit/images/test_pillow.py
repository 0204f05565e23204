"""A Pillow image gives the same pixels as the file that it is saved to."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.images import convert_array

from dtex.errors import InputError, UnreadableImageError
from dtex.images.pillow import convert_pillow_image
from dtex.images.source import read_image

RGB = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
GREY_12_BIT = np.random.default_rng(1).integers(0, 4096, (12, 16), dtype=np.uint16)
ALPHA = np.tile(np.array([0, 255, 200, 255], dtype=np.uint8), (12, 4))


def convert_to_pixels(image):
    return convert_array(convert_pillow_image(image)).pixels


def save_and_read(image, path, **options):
    image.save(path, **options)
    return read_image(path)


def create_image(mode):
    if mode.startswith("I;16"):
        dtype = {"I;16B": ">u2", "I;16N": "=u2"}.get(mode, "<u2")
        return Image.frombytes(mode, (16, 12), GREY_12_BIT.astype(dtype).tobytes())
    if mode in ("I", "F"):
        return Image.fromarray(GREY_12_BIT.astype(np.int32 if mode == "I" else np.float32))
    if mode in ("LA", "PA", "RGBA"):
        image = create_image(mode.removesuffix("A"))
        image.putalpha(Image.fromarray(ALPHA))
        return image
    if mode in ("La", "RGBa"):
        return create_image(mode.upper()).convert(mode)
    if mode == "CMYK":
        return Image.frombytes(mode, (16, 12), np.dstack([RGB, GREY_12_BIT // 32]).astype(np.uint8).tobytes())
    return Image.fromarray(RGB).convert(mode)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
    + [(mode, "tif") for mode in ("PA", "RGBX", "CMYK", "I", "I;16L", "I;16B", "F")],
)
def test_mode_matches_saved_file(tmp_path, mode, suffix):
    image = create_image(mode)
    assert image.mode == mode
    expected = save_and_read(image, tmp_path / f"image.{suffix}")
    np.testing.assert_array_equal(convert_to_pixels(image), expected, strict=True)


@pytest.mark.parametrize(
    ("mode", "saved_mode", "tolerance"),
    [("La", "LA", 1), ("RGBa", "RGBA", 1), ("I;16N", "I;16", 0), ("YCbCr", "RGB", 3), ("HSV", "RGB", 6)],
)
def test_mode_without_png_form_matches_its_source(tmp_path, mode, saved_mode, tolerance):
    expected = save_and_read(create_image(saved_mode), tmp_path / "image.png")
    np.testing.assert_allclose(convert_to_pixels(create_image(mode)), expected, rtol=0, atol=(tolerance + 0.01) / 255)


def test_lab_image_matches_its_source():
    source = Image.fromarray(RGB // 2 + 64)  # 8-bit LAB loses precision in saturated colours
    np.testing.assert_allclose(convert_to_pixels(source.convert("LAB")), convert_to_pixels(source), atol=6 / 255)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "I;16"])
def test_transparency_key_matches_saved_file(tmp_path, mode):
    source = create_image(mode)
    expected = save_and_read(source, tmp_path / "image.png", transparency=source.getpixel((3, 2)))
    assert np.isnan(expected[2, 3]).all()
    with Image.open(tmp_path / "image.png") as image:
        np.testing.assert_array_equal(convert_to_pixels(image), expected, strict=True)


def test_palette_with_alpha_matches_saved_file(tmp_path):
    image = create_image("RGBA").quantize(64)
    expected = save_and_read(image, tmp_path / "image.png")
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(convert_to_pixels(image), expected)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_saved_file(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"image.{suffix}"
    expected = save_and_read(create_image("RGB"), path, exif=exif)
    assert expected.shape == ((16, 12, 3) if orientation > 4 else (12, 16, 3))
    with Image.open(path) as image:
        for _ in range(2):  # the first call loads the file
            np.testing.assert_array_equal(convert_to_pixels(image), expected)


def test_unconvertible_mode_is_named(monkeypatch):
    def raise_unsupported(mode):
        raise ValueError("conversion not supported")

    image = create_image("HSV")
    monkeypatch.setattr(image, "convert", raise_unsupported)
    with pytest.raises(InputError, match="mode 'HSV' to RGB"):
        convert_pillow_image(image)


def test_truncated_file_is_unreadable():
    buffer = io.BytesIO()
    create_image("RGB").save(buffer, "PNG")
    with Image.open(io.BytesIO(buffer.getvalue()[:200])) as image, pytest.raises(UnreadableImageError, match="decode"):
        convert_pillow_image(image)


def test_empty_image_is_unreadable():
    with pytest.raises(UnreadableImageError, match="no pixels"):
        convert_pillow_image(Image.new("L", (0, 4)))
