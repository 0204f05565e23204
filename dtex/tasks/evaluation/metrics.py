"""Accuracy, precision, coverage and calibration metrics."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
lazy from sklearn.metrics import confusion_matrix

from dtex.array_types import BoolArray, DoubleArray, IntArray

_BIN_COUNT = 10
_CONFIDENCE_THRESHOLDS = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Outcomes(NamedTuple):
    """Each test sample's true class, predicted class and confidence. A class is an index, or -1 for none."""

    true_labels: IntArray
    predicted_labels: IntArray
    confidences: DoubleArray

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the samples of `parts`."""
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def compute_metrics(outcomes: Outcomes, classes: Sequence[str]) -> dict[str, Any]:
    """Return the `recall`, `confusion`, `reliability` and `calibration_error` of results.json.

    The confusion matrix has a row for each true class. A sample with no prediction is in no column.
    """
    true_labels, predicted_labels, confidences = outcomes
    confusion = confusion_matrix(true_labels, predicted_labels, labels=np.arange(-1, len(classes)))[1:, 1:]
    test_counts = np.bincount(true_labels, minlength=len(classes))
    is_predicted = predicted_labels >= 0
    curve = compute_reliability_curve(confidences[is_predicted], (true_labels == predicted_labels)[is_predicted])
    return {
        "recall": _divide_by_class(classes, confusion.diagonal(), test_counts),
        "confusion": confusion.tolist(),
        "reliability": curve,
        "calibration_error": compute_calibration_error(curve),
    }


def compute_precision_metrics(outcomes: Outcomes, classes: Sequence[str]) -> dict[str, Any]:
    """Return the `precision` and `coverage` of results.json. A class that is never predicted has precision None."""
    true_labels, predicted_labels, confidences = outcomes
    is_correct = true_labels == predicted_labels
    correct_counts = np.bincount(predicted_labels[is_correct], minlength=len(classes))
    predicted_counts = np.bincount(predicted_labels[predicted_labels >= 0], minlength=len(classes))
    return {
        "precision": _divide_by_class(classes, correct_counts, predicted_counts),
        "coverage": compute_coverage_curve(confidences, is_correct),
    }


def _divide_by_class(classes: Sequence[str], counts: IntArray, totals: IntArray) -> dict[str, float | None]:
    return {
        label: float(count / total) if total else None
        for label, count, total in zip(classes, counts, totals, strict=True)
    }


def compute_coverage_curve(confidences: DoubleArray, is_correct: BoolArray) -> list[dict[str, Any]]:
    """Return, for each threshold, the fraction of the samples with at least that confidence, and their accuracy.

    A sample with no prediction has confidence NaN, so it reaches no threshold.
    """
    curve = []
    for threshold in _CONFIDENCE_THRESHOLDS:
        is_accepted = confidences >= threshold
        accepted_count = int(is_accepted.sum())
        curve.append(
            {
                "threshold": threshold,
                "coverage": accepted_count / len(confidences),
                "accuracy": float(is_correct[is_accepted].mean()) if accepted_count else None,
                "samples": accepted_count,
            }
        )
    return curve


def compute_reliability_curve(confidences: DoubleArray, is_correct: BoolArray) -> list[dict[str, Any]]:
    """Return the mean confidence and the accuracy in each tenth of confidence that has samples."""
    bins = np.minimum(confidences * _BIN_COUNT, _BIN_COUNT - 1).astype(np.int64)
    return [
        {
            "confidence": float(confidences[bins == index].mean()),
            "accuracy": float(is_correct[bins == index].mean()),
            "samples": int(np.sum(bins == index)),
        }
        for index in np.unique(bins)
    ]


def compute_calibration_error(curve: list[dict[str, Any]]) -> float:
    """Return the expected difference between confidence and accuracy."""
    total_error = sum(point["samples"] * abs(point["confidence"] - point["accuracy"]) for point in curve)
    return total_error / max(1, sum(point["samples"] for point in curve))
