"""The features that a backbone's tokens give."""

import numpy as np
import pytest
from support.backbones import (
    ARCHITECTURES,
    IGNORE_IMPORT_WARNING,
    create_backbone_extractor,
    extract_vectors,
    generate_image,
    list_local_codes,
    save_network,
)
from support.transparency_masks import MASK_NAMES, apply_mask
lazy import torch

from dtex.features.pyramid import ImagePyramid, ImageStack
from dtex.features.vectors import SCALE
lazy from dtex.features.backbone.int8_linear import Int8Linear, supports_int8

pytestmark = IGNORE_IMPORT_WARNING


def test_tokens_equal_hidden_states_of_full_network(tmp_path):
    network = save_network(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": [0.1, 0.2, 0.3]}')
    image = generate_image(48, 64)
    extractor = create_backbone_extractor(tmp_path, scales=1, depths=(0.25, 0.75), precision="float32")
    [codes] = list_local_codes(extractor, image)
    pixels = torch.from_numpy((image - 0.5) / np.float32([0.1, 0.2, 0.3])).permute(2, 0, 1)[None]
    with torch.inference_mode():
        states = network(pixels, output_hidden_states=True).hidden_states
    expected = np.hstack([torch.nn.functional.layer_norm(states[layer][0, 1:], (32,)).numpy() for layer in (1, 3)])
    np.testing.assert_allclose(codes.values, expected, atol=1e-3)
    np.testing.assert_allclose(codes.coordinates[[0, 1, -1]] * (48, 64), [(4, 4), (4, 12), (44, 60)], atol=1e-4)


def test_class_token_is_appended_to_every_token(tmp_path):
    network = save_network(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0, "image_std": 1}')
    image = generate_image(48, 64)
    extractor = create_backbone_extractor(tmp_path, scales=1, depths=1, class_token=True, precision="float32")
    [codes] = list_local_codes(extractor, image)
    with torch.inference_mode():
        class_token = network(torch.from_numpy(image).permute(2, 0, 1)[None]).last_hidden_state[:, 0]
    expected = torch.nn.functional.layer_norm(class_token, (32,)).expand(48, -1).numpy()
    np.testing.assert_allclose(codes.values[:, 32:], expected, atol=1e-3)


@pytest.mark.parametrize(("shape", "expected_count"), [((16, 16), 16), ((64, 64), 64), ((200, 800), 64)])
def test_tokens_setting_limits_patch_count(backbone_directory, shape, expected_count):
    extractor = create_backbone_extractor(backbone_directory, scales=2, tokens=64)
    [codes] = list_local_codes(extractor, generate_image(*shape))
    assert len(codes.values) == expected_count


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_architecture_gives_unit_vectors_at_several_scales(tmp_path, model_type):
    save_network(tmp_path, model_type)
    extractor = create_backbone_extractor(tmp_path)
    features = extractor.extract_regions(ImagePyramid(generate_image(60, 90)), (1, 2))
    assert len(set(features.metadata[:, SCALE])) >= 2
    np.testing.assert_allclose(np.linalg.norm(features.vectors, axis=1), 1, atol=1e-4)
    small_image_vectors = extract_vectors(extractor, generate_image(16, 16))
    assert len(small_image_vectors) > 0
    assert np.isfinite(small_image_vectors).all()


def test_bfloat16_approximates_float32(backbone_directory):
    expected = extract_vectors(create_backbone_extractor(backbone_directory, precision="float32"), generate_image())
    actual = extract_vectors(create_backbone_extractor(backbone_directory, precision="bfloat16"), generate_image())
    assert 0 < np.linalg.norm(actual - expected, axis=1).max() < 0.05


@pytest.mark.parametrize("model_type", [name for name in ARCHITECTURES if name != "resnet"])
def test_int8_approximates_float32(tmp_path, model_type):
    save_network(tmp_path, model_type)
    if torch.cuda.is_available() or not supports_int8():
        pytest.skip("needs an x86 CPU and no GPU")
    expected = extract_vectors(create_backbone_extractor(tmp_path, precision="float32"), generate_image())
    actual = extract_vectors(create_backbone_extractor(tmp_path, precision="int8"), generate_image())
    assert 0 < np.linalg.norm(actual - expected, axis=1).max() < 0.02


def test_int8_layer_is_exact_on_representable_extreme_values():
    pytest.importorskip("torch")
    if not supports_int8():
        pytest.skip("needs an x86 CPU")
    generator = torch.Generator().manual_seed(0)
    linear = torch.nn.Linear(96, 40).requires_grad_(False)
    linear.weight[:] = torch.randint(-64, 65, (40, 96), generator=generator) / 64
    linear.weight[:, :8] = 1  # with the largest inputs, these would saturate a 16-bit sum if the weights had 8 bits
    tokens = torch.randint(0, 256, (2, 7, 96), generator=generator).float()
    tokens[..., :8] = 255
    tokens[..., 8] = 0
    tokens = (tokens - 100) * torch.logspace(-3, 0, 7)[:, None]
    tokens[0, 0] = 3
    torch.testing.assert_close(Int8Linear(linear)(tokens), linear(tokens), rtol=1e-4, atol=0.01)


@pytest.mark.parametrize(("precision", "uses_gpu_batches"), [("int8", False), ("float32", False), ("float32", True)])
def test_features_do_not_depend_on_other_images_of_stack(backbone_directory, monkeypatch, precision, uses_gpu_batches):
    extractor = create_backbone_extractor(backbone_directory, precision=precision, scales=1, extent=192)
    images = np.stack([generate_image(32, 240, class_index) for class_index in range(4)])
    reference = np.concatenate([extract_vectors(extractor, image) for image in images])
    if uses_gpu_batches:
        monkeypatch.setattr(extractor._backbone, "uses_gpu", True)
    expected = np.concatenate([extract_vectors(extractor, image) for image in images])
    stack = ImageStack(images)
    extractor.start_stack(stack)
    if uses_gpu_batches:
        monkeypatch.delattr(extractor._backbone, "_network")  # all its work has been submitted
    np.testing.assert_array_equal(extractor.extract_stack(stack, (1, 2)).vectors, expected)
    np.testing.assert_allclose(expected, reference, atol=1e-5)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_gpu_features_match_cpu_features(tmp_path, model_type, monkeypatch):
    save_network(tmp_path, model_type)
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    gpu_vectors = extract_vectors(create_backbone_extractor(tmp_path), generate_image())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cpu_vectors = extract_vectors(create_backbone_extractor(tmp_path, precision="float32"), generate_image())
    assert 0 < np.linalg.norm(gpu_vectors - cpu_vectors, axis=1).max() < 0.005


def test_grey_image_equals_three_equal_channels(backbone_directory):
    extractor = create_backbone_extractor(backbone_directory)
    grey_image = generate_image()[..., 1].copy()
    expected = extract_vectors(extractor, np.dstack([grey_image] * 3))
    np.testing.assert_allclose(extract_vectors(extractor, grey_image), expected, atol=5e-3)


def test_transparent_patches_give_no_tokens(backbone_directory):
    extractor = create_backbone_extractor(backbone_directory)
    image = generate_image()
    image[:, :32] = np.nan
    codes_by_scale = list_local_codes(extractor, image)
    assert codes_by_scale
    for codes in codes_by_scale:
        assert np.isfinite(codes.values).all()
        assert codes.coordinates[:, 1].min() > 0.5
    assert np.isnan(image[:, :32]).all()
    assert len(extract_vectors(extractor, np.full((64, 64), np.nan, np.float32))) == 0


@pytest.mark.parametrize("mask_name", MASK_NAMES)
def test_masked_image_features_are_finite_and_nearest_to_opaque_image(backbone_directory, mask_name):
    extractor = create_backbone_extractor(backbone_directory)
    masked_image = apply_mask(generate_image(128, 128), mask_name)
    assert np.isfinite(extract_vectors(extractor, masked_image)).all()
    images = [masked_image, *(generate_image(128, 128, class_index) for class_index in range(4))]
    features = np.array([extract_vectors(extractor, image, (1,)).mean(axis=0) for image in images])
    distances = np.linalg.norm(features[1:] - features[0], axis=1)
    assert distances[0] < distances[1:].min()


@pytest.mark.parametrize("shape", [(16, 3000), (1500, 2000)])
def test_large_image_is_sampled_across_its_width_with_bounded_token_count(backbone_directory, shape):
    extractor = create_backbone_extractor(backbone_directory)
    codes_by_scale = list_local_codes(extractor, np.random.default_rng(0).random(shape, np.float32))
    assert codes_by_scale
    for codes in codes_by_scale:
        assert len(codes.values) == len(codes.coordinates) <= (extractor.settings.extent // 8 + 3) ** 2
        assert np.ptp(codes.coordinates[:, 1]) > 0.8


def test_tiles_of_wide_window_keep_their_coordinates(backbone_directory):
    extractor = create_backbone_extractor(backbone_directory, scales=1, extent=1000)
    image = generate_image(16, 384)
    [full_codes] = list_local_codes(extractor, image)
    [right_half_codes] = list_local_codes(extractor, image[:, 192:])
    np.testing.assert_array_equal(full_codes.values[full_codes.coordinates[:, 1] > 0.5], right_half_codes.values)
