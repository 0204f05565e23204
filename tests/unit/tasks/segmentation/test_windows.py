import numpy as np
import pytest
from support.segmentation import WINDOW_SIZE, generate_two_class_image

from dtex.datasets.samples import Sample
from dtex.execution.batches import Batch
from dtex.execution.connection import ExecutionOptions
from dtex.features.vectors import SCALE
from dtex.pipeline.queries import extract_queries
from dtex.pipeline.scanning import scan_samples
from dtex.tasks.segmentation.window_queries import WindowedImage, extract_window_queries
from dtex.tasks.segmentation.windows import compute_grid_shape, create_tile_layouts


@pytest.mark.parametrize(
    ("image_shape", "window_size", "max_window_count"), [((2048, 8192), 64, 900), ((50, 700), 64, 9), ((99, 99), 20, 1)]
)
def test_tiles_contain_each_window_once(image_shape, window_size, max_window_count):
    layouts = create_tile_layouts(image_shape, window_size, max_window_count)
    tile_counts = np.zeros(compute_grid_shape(image_shape, window_size), int)
    for layout in layouts:
        tile_counts[layout.grid_slices] += 1
        assert np.prod(layout.grid_shape) <= max_window_count
    assert (tile_counts == 1).all()
    last_box = layouts[-1].box
    assert (last_box.y + last_box.height, last_box.x + last_box.width) == image_shape


def test_window_features_from_shared_codes_match_cropped_image(classifier):
    model = classifier.model_
    image = np.vstack([generate_two_class_image(), generate_two_class_image()[:, ::-1]])
    with ExecutionOptions(workers=1).open_runner() as runner:
        [sample] = scan_samples(runner, [Sample("image", "image", array=image)], model.manifest.recipe)
    [layout] = create_tile_layouts(sample.shape, WINDOW_SIZE, 1000)
    tile = WindowedImage(sample, sample.shape).create_tile(layout, np.ones(layout.grid_shape, bool))
    window_queries = extract_window_queries(model, Batch.from_samples([tile]))
    crop = Sample("crop", "crop", array=image[16:64, 128:176])
    crop_queries = extract_queries(model, None, None, Batch.from_samples([crop]))
    crop_index = layout.list_window_corners().index((1, 8))
    other_class_index = layout.list_window_corners().index((7, 8))

    for name, expected in crop_queries.features.items():
        features = window_queries.features[name]
        actual = features.select_vectors(features.sample_indices == crop_index)
        other_class = features.select_vectors(features.sample_indices == other_class_index)
        np.testing.assert_allclose(actual.metadata[:, SCALE:], expected.metadata[:, SCALE:], atol=1e-3)
        similarity = np.vecdot(actual.vectors, expected.vectors).mean()
        assert similarity > 0.6
        assert similarity > np.vecdot(other_class.vectors, expected.vectors).mean()
