import numpy as np
import pytest

import dtex
from dtex.datasets.synthetic import generate_texture
from dtex.execution.connection import ExecutionOptions
from dtex.tasks.training import assembly, held_out

CLASS_COUNT = 4


def generate_images(sample_indices):
    images = [generate_texture(label, i, height=64, width=64) for label in range(CLASS_COUNT) for i in sample_indices]
    return images, np.repeat(range(CLASS_COUNT), len(sample_indices))


@pytest.fixture(scope="module")
def training():
    """A classifier, and the held-out scores with which it was calibrated."""
    results = []

    def record_scores(*arguments):
        results.append(held_out.score_training_set(*arguments))
        return results[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "score_training_set", record_scores)
        classifier = dtex.TextureClassifier("fast").fit(*generate_images(range(5)))
    return classifier, results[0]


def test_refitted_folds_are_less_optimistic_than_own_projections(training):
    classifier, refitted = training
    with ExecutionOptions().open_runner() as runner:
        unrefitted = held_out.score_memory_bank(runner, classifier.model_)
    np.testing.assert_array_equal(refitted.view_scores.label_indices, unrefitted.view_scores.label_indices)
    own_distance, fold_distance = (np.nanmean(scores.view_scores.log_distances) for scores in (unrefitted, refitted))
    assert own_distance < fold_distance < own_distance + 1


def test_novelty_separates_known_images_from_unrelated_ones(training):
    classifier, _ = training
    known_images, labels = generate_images(range(5, 15))
    generator = np.random.default_rng(0)
    unrelated_images = [generator.integers(256, size=(64, 64, 3), dtype=np.uint8) for _ in range(3)]
    unrelated_images.append(np.tile(np.arange(0, 256, 4, dtype=np.uint8), (64, 1)))
    known = classifier.classify(known_images)
    unrelated = classifier.classify(unrelated_images)
    assert np.mean([prediction.label for prediction in known] == labels) > 0.9
    assert np.mean([prediction.status == "unfamiliar" for prediction in known]) <= 0.1
    assert {prediction.status for prediction in unrelated} == {"unfamiliar"}
    assert min(prediction.novelty for prediction in known) >= 0
    assert max(prediction.novelty for prediction in known) < min(prediction.novelty for prediction in unrelated) <= 1
