import numpy as np
import pytest
from support.images import convert_array

import dtex
from dtex.config.presets import PRESETS
from dtex.config.views import ColourSettings
from dtex.datasets.synthetic import generate_texture
from dtex.features.pyramid import ImagePyramid
from dtex.features.registry import create_extractor
from dtex.features.vectors import LEVEL, SCALE


def extract_features(settings, image):
    return create_extractor(settings).extract_regions(ImagePyramid(convert_array(image).pixels), settings.levels)


def test_klein_preset_matches_sampled_descriptor():
    image = generate_texture(3, 0)[..., 1]
    features = extract_features(PRESETS["klein"]["klein"], image)
    np.testing.assert_allclose(features.vectors[0], dtex.klein_descriptor(image, dense=False), atol=0.01)


def test_large_image_has_coarser_scales_and_bounded_windows():
    pyramid = ImagePyramid(np.zeros((1024, 3000), np.float32))
    settings = PRESETS["default"]["sift"]
    scales = pyramid.get_scales(settings)
    np.testing.assert_allclose(scales[-1], 0.125, rtol=0.01)
    for scale in scales:
        windows = pyramid.get_windows(scale, settings.extent)
        assert sum(window.pixels.size for window in windows) <= 1.02 * settings.extent**2
        assert sum(window.height * window.width for window in windows) == pytest.approx(1)


@pytest.mark.parametrize("size", [60, 900])
def test_each_region_pools_only_its_pixels(size):
    image = np.zeros((size, size), np.float32)
    image[: size // 3] = 1
    features = extract_features(ColourSettings(tones=2), image)
    assert features.metadata[:, LEVEL].tolist() == [1, 2, 2, 2, 2]
    assert set(features.metadata[:, SCALE]) == {1}
    np.testing.assert_allclose(features.vectors[:, 1] ** 2, [1 / 3, 0.5, 0.5, 0, 0], atol=1e-3)


@pytest.mark.parametrize("name", ["klein", "tone", "colour"])
def test_masked_image_gives_features_of_its_opaque_crop(name):
    settings = PRESETS["default"][name].model_copy(update={"levels": (1,)})
    image = generate_texture(0, 0)
    image[:, 88:] = generate_texture(5, 0)[:, 88:]
    alpha = np.full((128, 128, 1), 255, np.uint8)
    alpha[:, 88:] = 0
    expected = extract_features(settings, image[:, :88]).vectors
    masked_error = np.linalg.norm(extract_features(settings, np.dstack([image, alpha])).vectors - expected)
    unmasked_error = np.linalg.norm(extract_features(settings, image).vectors - expected)
    assert masked_error < 0.25 * unmasked_error
