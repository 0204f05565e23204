import numpy as np
from support.backbones import IGNORE_IMPORT_WARNING
from support.pixel_scenes import FIXED_SETTINGS, draw_strokes, generate_scene

from dtex import TextureSegmenter
from dtex.features.backbone.files import identify_backbone
from dtex.features.backbone.token_planes import TOKEN_LEVEL, WINDOW_SIZE, compute_token_planes
from dtex.tasks.segmentation.pixels import features, selection, training

pytestmark = IGNORE_IMPORT_WARNING


def test_block_has_the_tokens_of_the_full_image_in_its_whole_windows(backbone_directory):
    name = str(backbone_directory)
    pixels = np.random.default_rng(0).random((32, 2 * WINDOW_SIZE + 64, 3), np.float32)
    cell_count = pixels.shape[1] >> TOKEN_LEVEL
    full, block = (
        compute_token_planes(pixels[:, x << TOKEN_LEVEL :], (x, 0, cell_count - x, 2), name, identify_backbone(name))
        for x in (0, 6)
    )
    window_cells = WINDOW_SIZE >> TOKEN_LEVEL
    np.testing.assert_array_equal(block[..., window_cells - 6 :], full[..., window_cells:])
    assert not np.allclose(block[..., 0], full[..., 6])


def test_model_maps_whether_or_not_validation_chooses_the_tokens(backbone_directory, monkeypatch, tmp_path):
    monkeypatch.setattr(training, "_MIN_STEP_COUNT", 200)
    image, mask = generate_scene(0)
    for index in range(2):
        monkeypatch.setattr(selection, "_find_best_candidate", lambda *_, index=index: (index, 0))
        segmenter = TextureSegmenter(
            "pretrained", settings=FIXED_SETTINGS | {"context": 16, "backbone": backbone_directory}
        )
        manifest = segmenter.fit([image], [draw_strokes(mask)]).model_.manifest
        assert manifest.features.has_tokens == bool(manifest.backbone.digests) == bool(index)
        assert np.mean(segmenter.predict([image])[0].filled(0) == mask) > 0.9

    wide_image = np.tile(image[:40], (1, 11, 1))
    maps = []
    for block_size in (10_000, 0):
        monkeypatch.setattr(features, "_MAX_BLOCK_SIZE", block_size)
        maps += segmenter.set_params(store=tmp_path / str(block_size)).map([wide_image])
    np.testing.assert_array_equal(maps[0].values, maps[1].values)
