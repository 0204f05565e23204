"""The dense grid of patch tokens."""

import numpy as np
import pytest
from support.backbones import IGNORE_IMPORT_WARNING, generate_image, save_network
lazy import torch

from dtex.config.views import BackboneSettings
from dtex.features.backbone.files import identify_backbone
from dtex.features.backbone.tokens import compute_token_grid

pytestmark = IGNORE_IMPORT_WARNING


def compute_grid(directory, image):
    settings = BackboneSettings(backbone=directory, depths=0.5, precision="float32")
    return compute_token_grid(image, settings, identify_backbone(str(directory)))


def test_each_tile_equals_hidden_states_of_tile_with_margin(tmp_path):
    network = save_network(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0, "image_std": 1}')
    image = generate_image(24, 320)
    grid = compute_grid(tmp_path, image)
    tiles = torch.from_numpy(np.stack([image[:, :176], image[:, 144:]])).permute(0, 3, 1, 2)
    with torch.inference_mode():
        states = network(tiles, output_hidden_states=True).hidden_states[2][:, 1:]
    left, right = torch.nn.functional.layer_norm(states, (32,)).reshape(2, 3, 22, 32).numpy()
    np.testing.assert_allclose(grid, np.hstack([left[:, :20], right[:, 2:]]), atol=1e-3)


@pytest.mark.parametrize(("shape", "expected_shape"), [((3, 3), (1, 1)), ((45, 203), (6, 25))])
def test_grey_image_with_transparency_has_finite_token_for_each_patch(backbone_directory, shape, expected_shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    image[:2, :20] = np.nan
    grid = compute_grid(backbone_directory, image)
    assert grid.shape == (*expected_shape, 32)
    assert np.isfinite(grid).all()
