import re
from functools import cache

import numpy as np
import pytest
from support.images import convert_array
from support.transparency_masks import MASK_NAMES, apply_mask

from dtex import TextureClassifier
from dtex.config.presets import PRESETS
from dtex.datasets.synthetic import generate_texture
from dtex.execution.connection import ExecutionOptions
from dtex.features.pyramid import ImagePyramid, ImageStack
from dtex.features.registry import create_extractor
from dtex.features.transparency import fill_by_reflection, fill_thin_holes, measure_opaque_patch_fraction

CLASS_COUNT = 4
# tests/integration/pretrained/test_extraction.py covers the backbone.
VIEWS = [(preset, name) for preset in PRESETS if preset != "pretrained" for name in PRESETS[preset]]


@cache
def generate_image(class_index, sample_index=0):
    return convert_array(generate_texture(class_index, sample_index)).pixels


def extract_features(extractor, image):
    return extractor.extract_regions(ImagePyramid(image), extractor.settings.levels)


def extract_mean_feature(extractor, image):
    return extractor.extract_regions(ImagePyramid(image), (1,)).vectors.mean(axis=0)


def count_descriptors(extractor, image):
    pyramid = ImagePyramid(image)
    return len(next(extractor.compute_descriptors(pyramid.stack, extractor.plan_full_image(pyramid))).values)


@cache
def fit_extractor(preset, name):
    settings = PRESETS[preset][name]
    if settings.kind == "sift":
        settings = settings.model_copy(update={"atoms": 64, "rounds": 1})
    extractor = create_extractor(settings)
    if not extractor.image_fitted_arrays:
        return extractor
    vectors = []
    for class_index in range(CLASS_COUNT):
        pyramid = ImagePyramid(generate_image(class_index))
        vectors += extractor.draw_training_vectors(pyramid, CLASS_COUNT, class_index)
    with ExecutionOptions(workers=1).open_runner() as runner:
        task = extractor.build_fit_graph(runner, [runner.create_task(vectors.copy)])
        [learned] = runner.compute_tasks("Fitting", [task])
    return create_extractor(settings, learned=learned)


@cache
def extract_opaque_features(preset, name):
    extractor = fit_extractor(preset, name)
    return np.array([extract_mean_feature(extractor, generate_image(index)) for index in range(CLASS_COUNT)])


@pytest.mark.parametrize("mask_name", MASK_NAMES)
@pytest.mark.parametrize(("preset", "name"), VIEWS)
def test_masked_features_are_finite_and_near_opaque_features(preset, name, mask_name):
    extractor = fit_extractor(preset, name)
    image = apply_mask(generate_image(0), mask_name)
    assert np.isfinite(extract_features(extractor, image).vectors).all()
    distances = np.linalg.norm(extract_opaque_features(preset, name) - extract_mean_feature(extractor, image), axis=1)
    max_ratio = 0.05 if mask_name == "pixel" else 1
    assert distances[0] < max_ratio * distances[1:].min()


@pytest.mark.parametrize(("preset", "name"), VIEWS)
def test_fully_transparent_image_has_no_features(preset, name):
    features = extract_features(fit_extractor(preset, name), np.full((64, 64, 3), np.nan, np.float32))
    assert len(features.vectors) == 0


@pytest.mark.parametrize("opaque_size", [0, 2])
def test_image_without_features_is_unreadable(opaque_size):
    images = [generate_image(*indices)[:48, :48] for indices in np.ndindex(2, 3)]
    classifier = TextureClassifier("fast", settings={"views": "sift"}, workers=1).fit(images, np.repeat([0, 1], 3))
    image = np.full_like(images[0], np.nan)
    image[:opaque_size, :opaque_size] = 0.5
    [prediction] = classifier.classify([image])
    assert prediction.status == "unreadable"
    assert re.search("opaque|transparent", prediction.reason)


@pytest.mark.parametrize("shape", [(13, 40, 3), (75, 64), (20, 700, 3)])
@pytest.mark.parametrize(("preset", "name"), VIEWS)
def test_opaque_image_has_equal_features_alone_and_in_a_stack(preset, name, shape):
    extractor = fit_extractor(preset, name)
    levels = extractor.settings.levels
    images = np.random.default_rng(0).random((3, *shape), np.float32)
    images[1] *= np.float32(0.1)
    features = extractor.extract_stack(ImageStack(images), levels)
    for index, image in enumerate(images):
        actual = features.reindex_samples(np.where(np.arange(3) == index, 0, -1))
        expected = extractor.extract_regions(ImagePyramid(image), levels)
        np.testing.assert_array_equal(actual.vectors, expected.vectors)
        np.testing.assert_array_equal(actual.metadata, expected.metadata)


def test_stack_refuses_transparent_image():
    with pytest.raises(ValueError, match="opaque"):
        ImageStack(np.stack([generate_image(0), apply_mask(generate_image(0), "corner")]))


def test_descriptor_count_is_kept_on_a_mostly_transparent_image():
    extractor = fit_extractor("fast", "steered")
    opaque_count = count_descriptors(extractor, generate_image(0))
    masked_count = count_descriptors(extractor, apply_mask(generate_image(0), "corner"))
    assert masked_count == pytest.approx(opaque_count, rel=0.3)


def test_windows_and_brightness_find_a_small_opaque_area_of_a_large_image():
    crop = generate_image(0)[:19, :120, 1]
    image = np.full((1280, 1280), np.nan, np.float32)
    image[21:40, :120] = crop
    pyramid = ImagePyramid(image)
    assert pyramid.brightness == ImagePyramid(crop).brightness
    assert sum(np.isfinite(window.pixels).sum() for window in pyramid.get_windows(1, 512)) == crop.size


def test_thin_holes_are_interpolated_and_wide_ones_kept():
    expected = np.tile(np.arange(12, dtype=np.float32), (12, 1))
    expected[6:9, 6:9] = np.nan
    image = expected.copy()
    image[2, 8] = np.nan
    image[:, 2] = np.nan
    np.testing.assert_array_equal(fill_thin_holes(image), expected)
    assert np.isnan(image[2, 8])


def test_reflection_fill_equals_symmetric_padding():
    crop = generate_image(0)[:20, :8]
    image = np.pad(crop, [(0, 0), (3, 8), (0, 0)], constant_values=np.nan)
    fill_by_reflection(image)
    np.testing.assert_array_equal(image, np.pad(crop, [(0, 0), (3, 8), (0, 0)], mode="symmetric"))


def test_reflection_fill_spreads_a_single_opaque_pixel():
    image = np.full((20, 30), np.nan, np.float32)
    image[0, 7] = 0.5
    fill_by_reflection(image)
    assert (image == 0.5).all()


@pytest.mark.parametrize("size", [3, 4])
def test_opaque_patch_fraction_matches_sliding_windows(size):
    image = apply_mask(generate_image(0)[:40, :50, 0], "holes")
    patches = np.lib.stride_tricks.sliding_window_view(image, (size, size))
    assert measure_opaque_patch_fraction(image, size) == np.isfinite(patches).all(axis=(2, 3)).mean()


@pytest.mark.parametrize("is_training_masked", [False, True])
@pytest.mark.parametrize("preset", ["fast", "klein"])
def test_masked_images_are_classified_like_their_opaque_versions(preset, is_training_masked):
    samples = list(np.ndindex(CLASS_COUNT, len(MASK_NAMES)))
    labels = [f"class {class_index}" for class_index, _ in samples]
    training_images = [generate_image(class_index, index) for class_index, index in samples]
    if is_training_masked:
        training_images = list(map(apply_mask, training_images, MASK_NAMES * CLASS_COUNT, strict=True))
    classifier = TextureClassifier(preset, workers=1).fit(training_images, labels)

    test_images = [generate_image(class_index, 100 + index) for class_index, index in samples]
    opaque = classifier.classify(test_images)
    masked = classifier.classify(list(map(apply_mask, test_images, MASK_NAMES * CLASS_COUNT, strict=True)))
    assert [prediction.label for prediction in masked] == labels
    opaque_flag_count = sum(prediction.status != "ok" for prediction in opaque)
    masked_flag_count = sum(prediction.status != "ok" for prediction in masked)
    assert masked_flag_count <= opaque_flag_count + 0.1 * len(samples)
