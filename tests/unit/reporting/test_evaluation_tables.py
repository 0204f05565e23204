"""The terminal's tables of an evaluation."""

import numpy as np

from dtex.reporting.evaluation_tables import build_evaluation_tables
from dtex.tasks.evaluation.metrics import Outcomes, compute_metrics, compute_precision_metrics


def create_run(train_per_class, classes, true_labels, predicted_labels, confidences):
    outcomes = Outcomes(np.array(true_labels), np.array(predicted_labels), np.array(confidences))
    run = {"train_per_class": train_per_class, "mean": 0.5, "std": 0.0, "best": 0.5, "trials": [{}]}
    return run | compute_metrics(outcomes, classes) | compute_precision_metrics(outcomes, classes)


def test_tables_have_columns_for_each_training_size():
    runs = [
        create_run(1, "ab", [0, 0, 1, 1], [1, 1, 1, 1], [0.55, 0.55, 0.55, 0.95]),
        create_run(3, "ab", [0, 0, 1, 1], [0, 1, 1, 1], [1, 0.6, 1, 1]),
    ]
    summary, classes, coverage = build_evaluation_tables(runs)
    assert summary[0][5:] == ["Lowest recall", "Lowest precision", "Calibration error"]
    assert summary[2] == [3, 1, "50.00%", "0.00%", "50.00%", "a 50.0%", "b 66.7%", "0.150"]
    assert classes == [
        ["Class", "Precision from 1", "Recall from 1", "Precision from 3", "Recall from 3"],
        ["b", "50.0%", "100.0%", "66.7%", "100.0%"],
        ["a", "-", "0.0%", "100.0%", "50.0%"],
    ]
    assert coverage[1] == ["0", "100.0%", "50.0%", "100.0%", "75.0%"]
    assert coverage[-2:] == [["0.95", "25.0%", "100.0%", "75.0%", "100.0%"], ["0.99", "0.0%", "-", "75.0%", "100.0%"]]


def test_long_class_table_keeps_lowest_precision():
    classes = [f"c{index}" for index in range(30)]
    run = create_run(None, classes, [*range(30), 0], [*range(30), 29], [1.0] * 31)
    _, table, _ = build_evaluation_tables([run])
    assert table[:2] == [["Class (lowest 12 of 30)", "Precision", "Recall"], ["c29", "50.0%", "100.0%"]]
    assert len(table) == 13


def test_summary_allows_run_without_predictions():
    summary, _, _ = build_evaluation_tables([create_run(None, "ab", [0], [-1], [np.nan])])
    assert summary[1][5:7] == ["a 0.0%", "-"]
