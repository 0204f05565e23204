"""The tables that summarise an evaluation in the terminal."""

from collections.abc import Sequence
from typing import Any

type Table = list[list[object]]

_SUMMARY_COLUMNS = (
    "Train per class",
    "Trials",
    "Accuracy",
    "Spread",
    "Best",
    "Lowest recall",
    "Lowest precision",
    "Calibration error",
)
_MAX_CLASS_ROWS = 12


def build_evaluation_tables(runs: Sequence[dict[str, Any]]) -> list[Table]:
    """Format the summary of each training size, each class's metrics, and accuracy against coverage.

    Parameters
    ----------
    runs : sequence of dict
        The `runs` of results.json.

    Returns
    -------
    list of list of list
        Three tables, each with its header as the first row.
    """
    return [[list(_SUMMARY_COLUMNS), *map(_format_run, runs)], _build_class_table(runs), _build_coverage_table(runs)]


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def _format_minimum(fractions: dict[str, float | None]) -> str:
    """Return the class with the lowest fraction, and that fraction."""
    defined_fractions = [(fraction, label) for label, fraction in fractions.items() if fraction is not None]
    if not defined_fractions:
        return "-"
    min_fraction, label = min(defined_fractions)
    return f"{label} {min_fraction:.1%}"


def _format_run(run: dict[str, Any]) -> list[object]:
    return [
        run["train_per_class"] or "all",
        len(run["trials"]),
        *(f"{run[key]:.2%}" for key in ("mean", "std", "best")),
        _format_minimum(run["recall"]),
        _format_minimum(run["precision"]),
        f"{run['calibration_error']:.3f}",
    ]


def _format_headers(runs: Sequence[dict[str, Any]], keys: Sequence[str]) -> list[str]:
    """Return a header for each run and key. It names the training size if there are several."""
    suffixes = [f" from {run['train_per_class']}" for run in runs] if len(runs) > 1 else [""]
    return [key.capitalize() + suffix for suffix in suffixes for key in keys]


def _build_class_table(runs: Sequence[dict[str, Any]]) -> Table:
    """Return the classes with the lowest precision in the last run, after any that it never predicts."""
    keys = ("precision", "recall")
    precision = runs[-1]["precision"]
    labels = sorted(precision, key=lambda label: precision[label] or 0)
    title = "Class" if len(labels) <= _MAX_CLASS_ROWS else f"Class (lowest {_MAX_CLASS_ROWS} of {len(labels)})"
    table: Table = [[title, *_format_headers(runs, keys)]]
    for label in labels[:_MAX_CLASS_ROWS]:
        table.append([label, *(_format_percent(run[key][label]) for run in runs for key in keys)])
    return table


def _build_coverage_table(runs: Sequence[dict[str, Any]]) -> Table:
    keys = ("coverage", "accuracy")
    table: Table = [["Minimum confidence", *_format_headers(runs, keys)]]
    for points in zip(*(run["coverage"] for run in runs), strict=True):
        table.append(
            [f"{points[0]['threshold']:g}", *(_format_percent(point[key]) for point in points for key in keys)]
        )
    return table
