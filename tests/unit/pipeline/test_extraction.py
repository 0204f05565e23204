import numpy as np

from dtex.datasets.samples import Sample
from dtex.execution.batches import Batch
from dtex.pipeline.extraction import extract_features, get_model_views


def test_mixed_batch_gives_each_sample_its_own_features_in_order(model):
    generator = np.random.default_rng(0)
    shapes = [(30, 40), (30, 40, 3), (450, 450), (30, 40), (450, 450), (30, 40), (0, 0), (30, 40, 3), (30, 40)]
    images = [generator.random(shape, np.float32) for shape in shapes]
    images[3][:10] = np.nan
    samples = [Sample(str(index), str(index), array=image) for index, image in enumerate(images)]
    views = get_model_views(model, ["tone"])
    infos, features = extract_features(None, views, Batch.from_samples(samples), queries=False)
    assert [index for index, info in enumerate(infos) if info.error_message] == [6]
    assert (np.diff(features["tone"].sample_indices) >= 0).all()
    for index, sample in enumerate(samples):
        [expected_info], expected = extract_features(None, views, Batch.from_samples([sample]), queries=False)
        assert infos[index] == expected_info
        actual_vectors = features["tone"].vectors[features["tone"].sample_indices == index]
        np.testing.assert_array_equal(actual_vectors.ravel(), expected["tone"].vectors.ravel())
