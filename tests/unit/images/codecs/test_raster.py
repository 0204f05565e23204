import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from support.images import decode_image

from dtex.errors import UnreadableImageError
from dtex.images.source import open_image, read_image

NOISE = np.random.default_rng(3).integers(0, 256, (48, 64, 3), dtype=np.uint8)
RGB = cv2.resize(NOISE[:2, :3], (64, 48))
GREY = RGB[..., 0].copy()
DARK_10_BIT = RGB.astype(np.uint16) // 2
JPEG = bytes(imagecodecs.jpeg8_encode(NOISE))
END_OF_IMAGE = b"\xff\xd9"


def encode_with_pillow(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def encode_heic(samples, mode="RGB", **options):
    file = io.BytesIO()
    pillow_heif.encode(mode, samples.shape[1::-1], samples.tobytes(), file, quality=95, chroma=444, **options)
    return file.getvalue()


def encode_sun_raster(samples, depth, raster_type):
    height, width = samples.shape[:2]
    return struct.pack(">8I", 0x59A66A95, width, height, depth, samples.size, raster_type, 0, 0) + samples.tobytes()


def encode_rotated(file_format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    if file_format == "HEIC":
        return encode_heic(RGB, exif=exif.tobytes())
    if file_format == "JPEG XL":
        return imagecodecs.jpegxl_encode_jpeg(encode_rotated("JPEG", orientation))
    return encode_with_pillow(Image.fromarray(RGB), file_format, exif=exif, quality=95)


@pytest.mark.parametrize("file_format", ["HEIC", "AVIF", "JPEG XL", "JPEG", "WEBP", "PNG"])
@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_header_shape_and_pixels_are_upright(tmp_path, file_format, orientation):
    (tmp_path / "a").write_bytes(encode_rotated(file_format, orientation))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(encode_rotated("PNG", orientation))))) / 255
    with open_image(str(tmp_path / "a")) as source:
        assert source.shape == expected.shape[:2]
        assert np.abs(source.read_region() - expected).mean() < 0.01


@pytest.mark.parametrize(
    ("encode", "samples"),
    [
        (imagecodecs.jpeg2k_encode, NOISE),
        (lambda samples: imagecodecs.jpeg2k_encode(samples, codecformat="j2k"), GREY),
        (lambda samples: imagecodecs.jpegxl_encode(samples, lossless=True, effort=1), NOISE),
        (lambda samples: imagecodecs.jpegxl_encode(samples, lossless=True, effort=1, usecontainer=True), GREY),
        (lambda samples: encode_sun_raster(samples, 8, 1), GREY),
        (lambda samples: encode_sun_raster(samples[..., ::-1], 24, 1), NOISE),
        (lambda samples: encode_sun_raster(samples, 24, 3), NOISE),
    ],
    ids=["JP2", "J2K", "JPEG XL", "JPEG XL container", "grey Sun raster", "BGR Sun raster", "RGB Sun raster"],
)
def test_lossless_format_round_trip(encode, samples):
    assert_array_equal(decode_image(bytes(encode(samples))).pixels, samples / np.float32(255))


@pytest.mark.parametrize(
    ("encode", "white"),
    [
        (lambda samples: imagecodecs.avif_encode(samples, 100, bitspersample=10, speed=10), 1023),
        (lambda samples: imagecodecs.jpeg2k_encode(samples, bitspersample=10), 1023),
        (lambda samples: imagecodecs.jpegxl_encode(samples, lossless=True, effort=1, bitspersample=10), 1023),
        (lambda samples: imagecodecs.jpeg8_encode(samples, 100, bitspersample=12), 4095),
        (lambda samples: encode_heic(samples, "RGB;10"), 1023),
    ],
    ids=["AVIF", "JPEG 2000", "JPEG XL", "JPEG", "HEIC"],
)
def test_coded_bit_depth_sets_white_level(encode, white):
    assert np.abs(decode_image(bytes(encode(DARK_10_BIT))).pixels * white - DARK_10_BIT).mean() < 3


@pytest.mark.parametrize(
    "encode",
    [
        lambda samples: imagecodecs.avif_encode(samples, 100, speed=10),
        lambda samples: imagecodecs.jpegxl_encode(samples, lossless=True, effort=1),
        imagecodecs.jpeg2k_encode,
        lambda samples: encode_heic(samples, "RGBA"),
    ],
    ids=["AVIF", "JPEG XL", "JPEG 2000", "HEIC"],
)
def test_alpha_is_transparency(encode):
    alpha = np.full_like(GREY, 255)
    alpha[:16] = 0
    pixels = decode_image(bytes(encode(np.dstack([RGB, alpha])))).pixels
    assert np.isnan(pixels[:16]).all()
    assert_allclose(pixels[16:], RGB[16:] / 255, atol=0.05)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True}], ids=str)
def test_jpeg_samples_equal_opencv_on_which_stored_models_were_trained(mode, options):
    content = encode_with_pillow(Image.fromarray(NOISE[:45, :61]).convert(mode), "JPEG", **options)
    expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    expected = expected if mode == "L" else expected[..., ::-1]
    assert_array_equal(decode_image(content).pixels, expected / np.float32(255))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str)
@pytest.mark.parametrize("ending", [b"", END_OF_IMAGE], ids=["open", "closed"])
def test_truncated_jpeg_is_rejected(options, ending, capfd):
    content = encode_with_pillow(Image.fromarray(NOISE), "JPEG", **options)
    with pytest.raises(UnreadableImageError, match="JPEG file is truncated"):
        decode_image(content[: len(content) * 3 // 4] + ending)
    assert not capfd.readouterr().err


def test_harmless_jpeg_warning_does_not_hide_missing_end():
    with pytest.raises(UnreadableImageError, match="JPEG file is truncated"):
        decode_image(JPEG[:20] + b"pad" + JPEG[20:-500])


@pytest.mark.parametrize(
    "content",
    [JPEG[:20] + b"pad" + JPEG[20:], JPEG[:-2] + b"padding" * 4 + END_OF_IMAGE, JPEG + b"an embedded video"],
    ids=["before a header", "before the end", "after the end"],
)
def test_extra_bytes_in_jpeg_are_ignored_in_silence(content, capfd):
    assert_array_equal(decode_image(content).pixels, decode_image(JPEG).pixels)
    assert not capfd.readouterr().err


def test_libpng_warnings_and_errors_are_not_printed(capfd, caplog):
    content = bytes(imagecodecs.png_encode(NOISE))
    profile = b"iCCPname\0\0invalid"
    chunk = struct.pack(">I", len(profile) - 4) + profile + struct.pack(">I", zlib.crc32(profile))
    assert_array_equal(decode_image(content[:33] + chunk + content[33:]).pixels, NOISE / np.float32(255))
    with pytest.raises(UnreadableImageError, match="PNG file"):
        decode_image(content[:200] + bytes(10) + content[210:])
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("a.png", bytes(128) + b"DICM", "DICOM"),
        ("a", b"8BPS\0\1", "Photoshop"),
        ("a.NEF", b"MM\0*\0\0\0\x08", "camera raw"),
        ("a.mrxs", b"no signature", "MIRAX"),
        ("a", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        ("a", b"\0\0\0\x18ftypmif1\0\0\0\0mif1avif", "AVIF"),
        ("a", b"\xff\x0a\0", "JPEG XL"),
    ],
)
def test_message_names_format(tmp_path, name, content, format_name):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableImageError, match=f"the {format_name} (file|format) is"):
        read_image(tmp_path / name)
