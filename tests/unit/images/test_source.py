import io
import struct
import subprocess
import sys
import tracemalloc

import fsspec
import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from support.images import decode_image, read_image_bytes

from dtex.errors import UnreadableImageError
from dtex.images import files
from dtex.images.source import read_image

RGB = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)
GREY = RGB[..., 0].copy()
LOSSLESS_FORMATS = ["PNG", "BMP", "WEBP", "PPM", "TIFF"]


def decode_pixels(content):
    return decode_image(content).pixels


def encode_image(image, file_format, **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    if file_format == "WEBP":
        options = {"lossless": True, "quality": 100} | options
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def scale_to_unit_range(samples):
    return (np.asarray(samples) / 255).astype(np.float32)


@pytest.mark.parametrize("file_format", LOSSLESS_FORMATS)
@pytest.mark.parametrize("samples", [RGB, GREY], ids=["rgb", "grey"])
def test_lossless_format_round_trip(file_format, samples):
    image = decode_pixels(encode_image(samples, file_format))
    assert_array_equal(image, scale_to_unit_range(samples), strict=True)
    assert image.flags.c_contiguous


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_round_trip(mode, progressive):
    content = encode_image(
        Image.fromarray(RGB).convert(mode), "JPEG", quality=100, subsampling=0, progressive=progressive
    )
    assert_allclose(
        decode_pixels(content),
        scale_to_unit_range(Image.fromarray(RGB).convert("L") if mode == "L" else RGB),
        atol=0.03,
    )


@pytest.mark.parametrize("file_format", ["PNG", "GIF", "BMP", "TIFF"])
def test_palette_is_converted_to_rgb(file_format):
    image = Image.fromarray(RGB).quantize(50)
    assert_array_equal(decode_pixels(encode_image(image, file_format)), scale_to_unit_range(image.convert("RGB")))


@pytest.mark.parametrize("file_format", ["PNG", "BMP", "PPM", "TIFF"])
def test_one_bit_round_trip(file_format):
    assert_array_equal(decode_pixels(encode_image(GREY > 127, file_format)), GREY > 127)


@pytest.mark.parametrize("file_format", ["PNG", "PPM", "TIFF"])
@pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
def test_bit_depth_is_estimated_in_16_bit_file(file_format, white):
    samples = np.rint(GREY / 255 * white).astype(np.uint16)
    assert_allclose(decode_pixels(encode_image(samples, file_format)), samples / white, atol=1e-7)


def test_16_bit_colour_png_round_trip():
    assert_array_equal(decode_pixels(bytes(imagecodecs.png_encode(RGB * np.uint16(257)))), scale_to_unit_range(RGB))


@pytest.mark.parametrize("content", [b"P5\n# 4 bits\n3 1\n15\n\x00\x05\x0f", b"P2\n3 1\n15\n0 5 15\n"])
def test_4_bit_pgm_uses_declared_white(content):
    assert_allclose(decode_pixels(content), [[0, 1 / 3, 1]])


@pytest.mark.parametrize("file_format", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("samples", [RGB, GREY], ids=["rgb", "grey"])
def test_transparent_pixels_are_nan(file_format, samples):
    alpha = np.full_like(GREY, 255)
    alpha[:5] = 0
    alpha[5] = 100
    alpha[6] = 200
    expected = scale_to_unit_range(samples)
    expected[:6] = np.nan
    assert_array_equal(decode_pixels(encode_image(np.dstack([samples, alpha]), file_format)), expected)


@pytest.mark.parametrize("file_format", ["PNG", "GIF"])
def test_grey_transparency_key_gives_nan(file_format):
    content = encode_image(GREY, file_format, transparency=int(GREY[0, 0]))
    assert_array_equal(decode_pixels(content), np.where(GREY[0, 0] == GREY, np.nan, scale_to_unit_range(GREY)))


def test_bmp_padding_is_not_alpha():
    assert_array_equal(decode_pixels(encode_image(np.dstack([RGB, 0 * GREY]), "BMP")), scale_to_unit_range(RGB))


def test_top_down_bmp_row_order():
    content = bytearray(encode_image(RGB, "BMP"))
    struct.pack_into("<i", content, 22, -len(RGB))
    assert_array_equal(decode_pixels(bytes(content)), scale_to_unit_range(RGB[::-1]))


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(file_format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encode_image(RGB, file_format, exif=exif)
    image = decode_pixels(content)
    assert_allclose(image, scale_to_unit_range(ImageOps.exif_transpose(Image.open(io.BytesIO(content)))), atol=0.02)
    assert image.flags.c_contiguous


def test_invalid_exif_is_ignored():
    assert_array_equal(
        decode_pixels(encode_image(RGB, "PNG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")), scale_to_unit_range(RGB)
    )


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP", "TIFF", "AVIF"])
def test_multiple_frames_are_rejected(file_format):
    content = encode_image(GREY, file_format, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    with pytest.raises(UnreadableImageError, match="its own file"):
        decode_pixels(content)


@pytest.mark.parametrize("file_format", [*LOSSLESS_FORMATS, "JPEG", "GIF", "AVIF", "JPEG2000"])
@pytest.mark.parametrize("fraction", [0, 0.005, 0.05, 0.5, 0.95])
def test_truncated_file_is_rejected_without_log_output(file_format, fraction, capfd, caplog):
    content = encode_image(RGB, file_format)
    with pytest.raises(UnreadableImageError):
        decode_pixels(content[: int(fraction * len(content))])
    assert (capfd.readouterr().err, caplog.text) == ("", "")


def test_text_file_is_rejected():
    with pytest.raises(UnreadableImageError, match="not a PNG"):
        decode_pixels(b"<html>Not found</html>")


@pytest.mark.parametrize(
    ("file_format", "offset", "struct_format"), [("PNG", 16, ">II"), ("GIF", 6, "<HH"), ("BMP", 18, "<ii")]
)
def test_pixel_limit_is_checked_in_header(file_format, offset, struct_format):
    content = bytearray(encode_image(GREY, file_format))
    struct.pack_into(struct_format, content, offset, 30_000, 30_000)
    with pytest.raises(UnreadableImageError, match="30000×30000 pixels are over the limit"):
        decode_pixels(bytes(content))


@pytest.mark.parametrize("file_format", ["BMP", "TIFF"])
def test_decoding_peak_memory_is_file_plus_samples_plus_image(file_format):
    content = encode_image(np.tile(RGB, (50, 40, 1)), file_format)
    decode_pixels(encode_image(RGB, file_format))  # excludes lazy imports from the measurement
    tracemalloc.start()
    image = decode_pixels(content)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(content) + 1.35 * image.nbytes


@pytest.mark.parametrize("name", ["plain.png", "wrong.TIF", "é 木 [1]*.png", "a::b.png", "none"])
def test_file_name_does_not_affect_decoding(tmp_path, name):
    (tmp_path / name).write_bytes(encode_image(RGB, "PNG"))
    assert_array_equal(read_image(tmp_path / name), scale_to_unit_range(RGB))


def test_url_is_not_expanded_as_glob(tmp_path):
    directory = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe_file(f"{directory}/[a].png", b"literal")
    fsspec.filesystem("memory").pipe_file(f"{directory}/a.png", b"matched")
    assert read_image_bytes(f"{directory}/[a].png") == b"literal"


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("{}/missing.png", "no such file"),
        ("memory://missing.png", "no such file"),
        ("{}", "not a regular file"),
        ("unknown-protocol://a.png", "Protocol not known"),
    ],
)
def test_read_error_names_file(tmp_path, path, reason):
    path = path.format(tmp_path)
    with pytest.raises(UnreadableImageError, match=reason) as error:
        read_image(path)
    assert path in str(error.value)


def test_file_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 3)
    (tmp_path / "a.png").write_bytes(b"four")
    with pytest.raises(UnreadableImageError, match="over the limit"):
        read_image_bytes(str(tmp_path / "a.png"))


def test_local_png_imports_no_unused_library_and_keeps_opencv_log_level(tmp_path):
    (tmp_path / "a.png").write_bytes(encode_image(RGB, "PNG"))
    script = """
import sys
import cv2
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
from dtex.datasets.discovery import find_samples
from dtex.images.source import read_image
read_image(find_samples(sys.argv[1], labelled=False)[0].path)
print({"tifffile", "fsspec", "charset_normalizer"} & set(sys.modules))
print(cv2.utils.logging.getLogLevel() == cv2.utils.logging.LOG_LEVEL_ERROR)
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.split() == ["set()", "True"]
