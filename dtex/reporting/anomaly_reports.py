"""The report and the terminal's table of an anomaly detector's evaluation."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dtex.pipeline.thumbnails import encode_jpeg
from dtex.reporting.evaluation_tables import Table
from dtex.reporting.notebook import embed_report
from dtex.reporting.reports import render_template
from dtex.tasks.anomaly.decisions import Detection
from dtex.tasks.anomaly.evaluation import AnomalyEvaluation

_LISTED_FALSE_REJECT_RATES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
_MAX_PICTURE_SIZE = 700


class AnomalyEvaluationResult(NamedTuple):
    """The result of evaluating an `AnomalyDetector`, which a notebook shows as its report.

    Attributes
    ----------
    auroc : float
        The probability that a defective image has a higher score than a good one.
    aupro : float or None
        The mean overlap with each defect, up to a false positive rate of 30% of the pixels. None without masks.
    threshold : float
        The recommended threshold, for ``detect(X, threshold=...)``.
    results : dict
        The content of results.json.
    report : str
        The content of report.html.
    """

    auroc: float
    aupro: float | None
    threshold: float
    results: dict[str, Any]
    report: str

    def __repr__(self) -> str:
        return f"AnomalyEvaluationResult(auroc={self.auroc}, aupro={self.aupro}, threshold={self.threshold})"

    def _repr_html_(self) -> str:
        return embed_report(self.report)


def build_threshold_table(results: dict[str, Any]) -> Table:
    """Return a header, and the errors at the default threshold, the recommended one and a few others."""
    points = [
        next(point for point in results["curve"] if point["false_reject_rate"] <= rate)
        for rate in _LISTED_FALSE_REJECT_RATES
    ]
    entries = {point["threshold"]: (point, "") for point in points}
    entries |= {results[name]["threshold"]: (results[name], name) for name in ("default", "recommended")}
    table: Table = [["Threshold", "Misses", "False rejects", ""]]
    for threshold, (point, name) in sorted(entries.items()):
        misses = f"{point['miss_count']:,} ({point['miss_rate']:.1%})"
        false_rejects = f"{point['false_reject_count']:,} ({point['false_reject_rate']:.1%})"
        table.append([str(threshold), misses, false_rejects, name])
    return table


def render_anomaly_report(evaluation: AnomalyEvaluation) -> bytes:
    """Return an HTML page in UTF-8 that shows the metrics, the trade-off between errors, and the hardest images."""
    return render_template(
        "anomaly_evaluation.html",
        results=evaluation.results,
        table=build_threshold_table(evaluation.results),
        hardest_defective=list(map(_encode_picture, evaluation.hardest_defective)),
        hardest_good=list(map(_encode_picture, evaluation.hardest_good)),
    )


def _encode_picture(detection: Detection) -> tuple[Detection, str]:
    picture = Image.open(io.BytesIO(detection.overlay)).convert("RGB")
    picture.thumbnail((_MAX_PICTURE_SIZE, _MAX_PICTURE_SIZE))
    return detection, base64.b64encode(encode_jpeg(np.asarray(picture))).decode()
