"""The data behind a report's sections: confusion matrices, and galleries of samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dtex.array_types import IntArray
from dtex.datasets.samples import Sample
from dtex.pipeline.decisions import Decisions
from dtex.tasks.evaluation.metrics import Outcomes

_GALLERY_SIZE = 12
_MAX_LABELLED_CLASSES = 30  # in a confusion matrix with names and counts
_MAX_CONFUSED_PAIRS = 15


class GalleryEntry(NamedTuple):
    """A sample in a gallery. `true_label` is None if it is unknown."""

    sample: Sample
    predicted_label: str
    confidence: float
    true_label: str | None


class ConfusionCell(NamedTuple):
    """A non-zero cell of a confusion matrix. `fraction` is relative to the total of its row."""

    row: int
    column: int
    sample_count: int
    fraction: float


def _list_confusion_cells(matrix: IntArray, class_indices: Sequence[int]) -> list[ConfusionCell]:
    submatrix = matrix[np.ix_(class_indices, class_indices)]
    row_totals = matrix.sum(axis=1)[class_indices]
    return [
        ConfusionCell(row, column, int(submatrix[row, column]), submatrix[row, column] / row_totals[row])
        for row, column in np.argwhere(submatrix).tolist()
    ]


def summarise_confusion(metrics: dict[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    """Return the full confusion matrix and, if it is too large to label, the submatrix of the most frequent errors."""
    matrix = np.array(metrics["confusion"])
    class_indices = list(range(len(classes)))
    cells = _list_confusion_cells(matrix, class_indices)
    error_cells = [cell for cell in cells if cell.row != cell.column]
    error_cells.sort(key=lambda cell: -cell.sample_count)
    is_large = len(classes) > _MAX_LABELLED_CLASSES
    if is_large:
        confused_indices = dict.fromkeys(index for cell in error_cells for index in (cell.row, cell.column))
        class_indices = list(confused_indices)[:_MAX_LABELLED_CLASSES]
    return {
        "overview_cells": cells if is_large else None,
        "labelled_classes": [classes[index] for index in class_indices],
        "labelled_cells": _list_confusion_cells(matrix, class_indices) if class_indices else [],
        "error_cells": error_cells[:_MAX_CONFUSED_PAIRS],
    }


def _build_gallery(
    indices: IntArray, samples: Sequence[Sample], classes: Sequence[str], outcomes: Outcomes
) -> list[GalleryEntry]:
    """Return the first distinct samples at `indices`, since several trials may have tested the same sample."""
    entries: dict[Sample, GalleryEntry] = {}
    for index in indices.tolist():
        if len(entries) == _GALLERY_SIZE:
            break
        true_index = outcomes.true_labels[index]
        entry = GalleryEntry(
            sample=samples[index],
            predicted_label=classes[outcomes.predicted_labels[index]],
            confidence=float(outcomes.confidences[index]),
            true_label=classes[true_index] if true_index >= 0 else None,
        )
        entries.setdefault(entry.sample, entry)
    return list(entries.values())


def build_galleries(
    samples: Sequence[Sample], classes: Sequence[str], outcomes: Outcomes
) -> dict[str, list[GalleryEntry]]:
    """Return the galleries of the most confident errors and of the least confident predictions."""
    true_labels, predicted_labels, confidences = outcomes
    ascending_indices = np.argsort(confidences, kind="stable")
    ascending_indices = ascending_indices[predicted_labels[ascending_indices] >= 0]
    is_error = (true_labels >= 0) & (true_labels != predicted_labels)
    error_indices = ascending_indices[is_error[ascending_indices]]
    return {
        "errors": _build_gallery(error_indices[::-1], samples, classes, outcomes),
        "uncertain": _build_gallery(ascending_indices, samples, classes, outcomes),
    }


def build_unfamiliar_gallery(
    samples: Sequence[Sample], classes: Sequence[str], decisions: Decisions
) -> list[GalleryEntry]:
    """Return the gallery of the unfamiliar samples with the lowest in-distribution scores."""
    ascending_indices = np.argsort(decisions.in_distribution_scores, kind="stable")
    is_unfamiliar = np.array(decisions.statuses) == "unfamiliar"
    unfamiliar_indices = ascending_indices[is_unfamiliar[ascending_indices]]
    return [
        GalleryEntry(samples[index], classes[decisions.labels[index]], decisions.confidences[index], None)
        for index in unfamiliar_indices[:_GALLERY_SIZE]
    ]
