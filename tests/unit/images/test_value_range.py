import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support.images import convert_array, decode_image

import dtex
from dtex.datasets.synthetic import generate_texture
from dtex.images.value_range import Normalisation, ValueRange

DARK_FRAME = np.random.default_rng(0).integers(100, 1000, (64, 64)).astype(np.uint16)
TWELVE_BIT_MODEL = Normalisation(ValueRange(0, 4095))


def write_png_with_significant_bits(path, samples):
    content = cv2.imencode(".png", samples)[1].tobytes()
    chunk = b"sBIT\x0c"
    header_end = 33
    path.write_bytes(content[:header_end] + struct.pack(">I5sI", 1, chunk, zlib.crc32(chunk)) + content[header_end:])


WRITERS = {
    "BitsPerSample": lambda path, samples: tifffile.imwrite(path, samples, bitspersample=12),
    "MaxSampleValue": lambda path, samples: tifffile.imwrite(path, samples, extratags=[(281, "H", 1, 4095)]),
    "SignificantBits": lambda path, samples: tifffile.imwrite(
        path, samples, ome=True, metadata={"SignificantBits": 12}
    ),
    "sBIT": write_png_with_significant_bits,
    "binary maxval": lambda path, samples: path.write_bytes(b"P5 64 64 4095\n" + samples.astype(">u2").tobytes()),
    "text maxval": lambda path, samples: path.write_text(f"P2 64 64 4095\n{' '.join(map(str, samples.ravel()))}\n"),
}


@pytest.mark.parametrize("declaration", WRITERS)
def test_declared_depth_sets_white_level(declaration, tmp_path):
    WRITERS[declaration](tmp_path / "frame", DARK_FRAME)
    assert_allclose(dtex.read_image(tmp_path / "frame"), DARK_FRAME / 4095, atol=1e-6)


def test_left_aligned_samples_use_full_type_range(tmp_path):
    write_png_with_significant_bits(tmp_path / "frame", DARK_FRAME << 4)
    assert_allclose(dtex.read_image(tmp_path / "frame"), DARK_FRAME / 4095, atol=1e-3)


def test_format_1_normalisation_ignores_declared_depth(tmp_path):
    WRITERS["BitsPerSample"](tmp_path / "frame", DARK_FRAME)
    image = decode_image((tmp_path / "frame").read_bytes(), Normalisation(uses_declared_depth=False))
    assert_allclose(image.pixels, DARK_FRAME / 1023, atol=1e-6)


@pytest.mark.parametrize("normalisation", [Normalisation(), Normalisation(ValueRange(0, 1023)), TWELVE_BIT_MODEL])
@given(
    dtype=st.sampled_from(["u2", "i4", "f4"]),
    outlier=st.sampled_from([1500, 4095, 65535, -9999]),
    indices=st.lists(st.integers(0, DARK_FRAME.size - 1), min_size=1, max_size=4),
)
def test_outlying_pixels_do_not_rescale_image(normalisation, dtype, outlier, indices):
    clean = DARK_FRAME.astype(dtype)
    damaged = clean.copy()
    damaged.flat[indices] = abs(outlier) if dtype == "u2" else outlier
    actual = convert_array(damaged, normalisation).pixels
    is_intact = damaged == clean
    assert_allclose(actual[is_intact], convert_array(clean, normalisation).pixels[is_intact])
    assert 0 <= actual.min() <= actual.max() <= 1


def test_saturated_spot_does_not_override_model_range():
    frame = DARK_FRAME.copy()
    frame[:12, :12] = 4095
    pixels = convert_array(frame, Normalisation(ValueRange(0, 1023))).pixels
    assert_allclose(pixels[12:], DARK_FRAME[12:] / 1023, atol=1e-6)


@pytest.mark.parametrize(
    ("samples", "white"),
    [(DARK_FRAME, 4095), (DARK_FRAME / 4095, 1), ((DARK_FRAME // 16).astype(np.uint8), 255), (DARK_FRAME * 64, 65535)],
    ids=["dark frame", "unit floats", "8 bits", "16 bits"],
)
def test_model_range_applies_only_to_matching_units(samples, white):
    assert_allclose(convert_array(samples, TWELVE_BIT_MODEL).pixels, samples / white, atol=1e-6)


def test_model_separates_classes_that_differ_only_in_exposure(tmp_path):
    """If each image were scaled by its maximum, the two classes would be identical."""

    def generate_frames(seeds):
        frames = [generate_texture(4, seed, height=64, width=64)[..., 1].astype(np.uint16) for seed in seeds]
        return [frame * gain for gain in (4, 16) for frame in frames]

    dtex.TextureClassifier("fast").fit(generate_frames(range(5)), ["dark"] * 5 + ["bright"] * 5).save(tmp_path)
    classifier = dtex.TextureClassifier.load(tmp_path)
    frames = generate_frames(range(5, 10))
    assert classifier.predict(frames).tolist() == ["dark"] * 5 + ["bright"] * 5
    expected = classifier.predict_proba(frames)
    for frame in frames:
        frame[3, 3] = 65535
    assert_allclose(classifier.predict_proba(frames), expected, atol=0.05)
