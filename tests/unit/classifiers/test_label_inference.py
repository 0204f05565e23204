import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from dtex.classifiers import label_inference
from dtex.classifiers.label_inference import infer_labels, match_confidence
from dtex.classifiers.self_training import UNLABELLED, score_by_ridge
from dtex.classifiers.self_training_guard import CrossValidation, compute_separation, find_refusal_reason

DIMENSIONS = 32


def generate_clusters(sizes, seed, noise=0.22):
    clusters = np.repeat(range(len(sizes)), sizes)
    vectors = np.eye(DIMENSIONS)[clusters] + noise * np.random.default_rng(seed).normal(size=(sum(sizes), DIMENSIONS))
    return normalize(vectors).astype(np.float32), clusters


def hide_labels(truth, count_per_class, classes=None):
    labels = np.full(len(truth), UNLABELLED)
    for label in np.unique(truth) if classes is None else classes:
        labels[np.flatnonzero(truth == label)[:count_per_class]] = label
    return labels


def test_ridge_equals_scikit_learn_and_holds_out_labelled_samples():
    vectors, truth = generate_clusters([9, 4, 6], 0)
    labels = hide_labels(truth, 5)
    indices = np.flatnonzero(labels >= 0)
    sizes = np.bincount(labels[indices])
    scores = score_by_ridge(vectors, labels)
    for index in range(len(labels)):
        others = indices[indices != index]
        weights = (sizes.mean() / sizes)[labels[others]]
        ridge = Ridge(0.1, fit_intercept=False).fit(vectors[others], np.eye(3)[labels[others]], weights)
        np.testing.assert_allclose(scores[index], ridge.predict(vectors[[index]])[0], atol=1e-3)


def test_separation_equals_scaled_area_under_curve():
    vectors, labels = generate_clusters([5, 5, 5], 0, noise=0.4)
    pairs = np.triu_indices(15, 1)
    area = roc_auc_score(np.equal.outer(labels, labels)[pairs], (vectors @ vectors.T)[pairs])
    assert compute_separation(vectors, labels) == pytest.approx(2 * area - 1)
    assert compute_separation(vectors, hide_labels(labels, 1)) is None


@pytest.mark.parametrize("sizes", [[60, 60, 60, 60], [200, 40, 10, 10]], ids=["balanced", "imbalanced"])
def test_self_training_removes_errors(sizes):
    supervised_errors = 0
    errors = 0
    for seed in range(4):
        vectors, truth = generate_clusters(sizes, seed)
        labels = hide_labels(truth, 2)
        supervised_errors += np.sum((score_by_ridge(vectors, labels).argmax(axis=1) != truth)[labels < 0])
        errors += np.sum(infer_labels(vectors, [DIMENSIONS], labels, seed).labels != truth)
    assert errors < 0.5 * supervised_errors


def test_cluster_without_label_is_unfamiliar_and_not_inferred():
    vectors, truth = generate_clusters([50, 50, 50], 0, noise=0.1)
    inference = infer_labels(vectors, [DIMENSIONS], hide_labels(truth, 4, classes=[0, 1]), 0)
    assert inference.is_unfamiliar[truth == 2].all()
    assert not inference.is_inferred[truth == 2].any()
    assert inference.is_inferred[truth < 2].mean() > 0.5
    assert inference.novelties[truth == 2].min() > inference.novelties[truth < 2].max()


def test_guard_refuses_clusters_that_are_not_classes():
    vectors, _ = generate_clusters([50] * 4, 0, noise=0.1)
    order = np.random.default_rng(0).permutation(200)
    inference = infer_labels(vectors[order], [DIMENSIONS], hide_labels(np.arange(200) % 2, 10), 0)
    assert inference.refusal_reason
    assert not inference.is_inferred.any()


@pytest.mark.parametrize(
    ("separation", "correct_without", "correct_with", "expected"),
    [(0.9, 20, 16, "16 of 20"), (0.9, 20, 19, None), (0.1, 15, 16, "do not cluster"), (0.1, 10, 18, None)],
)
def test_guard_weighs_separation_against_held_out_gain(separation, correct_without, correct_with, expected):
    scores = [np.eye(2)[(np.arange(20) >= count).astype(int)] for count in (correct_without, correct_with)]
    reason = find_refusal_reason(separation, CrossValidation(np.zeros(20, int), *scores))
    assert expected in reason if expected else reason is None


def test_view_that_is_unrelated_to_class_is_ignored():
    texture, truth = generate_clusters([50] * 3, 0, noise=0.15)
    colour = np.random.default_rng(1).permutation(generate_clusters([50] * 3, 1, noise=0.02)[0])
    inference = infer_labels(np.hstack([texture, 2 * colour]), [DIMENSIONS] * 2, hide_labels(truth, 4), 0)
    assert np.mean(inference.labels == truth) > 0.97


def test_large_pool_is_predicted_from_subset_and_given_label_wins(monkeypatch):
    monkeypatch.setattr(label_inference, "MAX_GRAPH_SAMPLES", 60)
    vectors, truth = generate_clusters([100] * 3, 0, noise=0.1)
    labels = hide_labels(truth, 6)
    labels[50] = 2
    inference = infer_labels(vectors, [DIMENSIONS], labels, 0)
    assert 0 < inference.is_inferred.sum() <= 60
    assert inference.labels[50] == 2
    assert np.mean(inference.labels == truth) > 0.95


@pytest.mark.parametrize("labels", [[0], [0, -1], [0, 1], [0, 1, -1], [0, 0, 1, 1, -1]])
def test_tiny_pool_of_equal_vectors_has_finite_confidences(labels):
    inference = infer_labels(np.full((len(labels), 4), 0.5, np.float32), [4], np.array(labels), 0)
    assert np.isfinite(inference.confidences).all()
    assert all(given in (UNLABELLED, label) for given, label in zip(labels, inference.labels, strict=True))


def test_matched_temperature_gives_expected_confidence_and_never_raises_it():
    scores = np.random.default_rng(0).normal(size=(50, 4))
    factor = match_confidence(softmax(10 * scores, axis=1), 0.7)
    assert softmax(10 * factor * scores, axis=1).max(axis=1).mean() == pytest.approx(0.7)
    assert match_confidence(softmax(scores, axis=1), 0.99) == 1
