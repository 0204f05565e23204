"""The metrics of results.json, against scikit-learn."""

import json

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, precision_score, recall_score

from dtex.tasks.evaluation.metrics import Outcomes, compute_metrics, compute_precision_metrics

CLASSES = ["untested", "b", "c", "d", "unpredicted"]


@pytest.fixture(params=range(5))
def outcomes(request):
    """Return outcomes with errors, unreadable samples, and confidences that equal a threshold."""
    generator = np.random.default_rng(request.param)
    true_labels = generator.integers(1, 5, 200)
    confidences = generator.uniform(0.2, 0.98, 200)
    confidences[:10] = 0.95
    is_correct = (generator.random(200) < confidences) & (true_labels < 4)
    predicted_labels = np.where(is_correct, true_labels, generator.integers(-1, 4, 200))
    return Outcomes(true_labels, predicted_labels, np.where(predicted_labels < 0, np.nan, confidences))


@pytest.mark.parametrize(("key", "reference"), [("precision", precision_score), ("recall", recall_score)])
def test_class_metric_matches_scikit_learn(outcomes, key, reference):
    metrics = compute_metrics(outcomes, CLASSES) | compute_precision_metrics(outcomes, CLASSES)
    scores = reference(*outcomes[:2], labels=range(len(CLASSES)), average=None, zero_division=np.nan)
    expected = {label: None if np.isnan(score) else score for label, score in zip(CLASSES, scores, strict=True)}
    assert None in expected.values()
    assert json.loads(json.dumps(metrics, allow_nan=False))[key] == pytest.approx(expected)


def test_coverage_curve_matches_accuracy_of_confident_samples(outcomes):
    *curve, last_point = compute_precision_metrics(outcomes, CLASSES)["coverage"]
    assert last_point == {"threshold": 0.99, "coverage": 0, "accuracy": None, "samples": 0}
    assert curve[0]["samples"] == np.count_nonzero(outcomes.predicted_labels >= 0) < 200
    for point in curve:
        is_accepted = [confidence >= point["threshold"] for confidence in outcomes.confidences]
        assert point["samples"] == sum(is_accepted)
        assert point["coverage"] == pytest.approx(np.mean(is_accepted))
        assert point["accuracy"] == pytest.approx(accuracy_score(*outcomes[:2], sample_weight=is_accepted))


def test_calibration_error_matches_scikit_learn_curve(outcomes):
    true_labels, predicted_labels, confidences = (column[outcomes.predicted_labels >= 0] for column in outcomes)
    is_correct = true_labels == predicted_labels
    accuracies, mean_confidences = calibration_curve(is_correct, confidences, n_bins=10, strategy="uniform")
    counts, _ = np.histogram(confidences, bins=10, range=(0, 1))
    expected = np.average(abs(accuracies - mean_confidences), weights=counts[counts > 0])
    assert compute_metrics(outcomes, CLASSES)["calibration_error"] == pytest.approx(expected)
