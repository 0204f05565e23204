"""Reports as one HTML file that needs no network."""

import base64
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import IO, Any

import jinja2
import numpy as np

import dtex
from dtex.execution.runner import Runner
from dtex.io.output_checks import OutputKind
from dtex.io.outputs import write_output
from dtex.pipeline.thumbnails import compute_thumbnails
from dtex.reporting.report_sections import build_galleries, build_unfamiliar_gallery, summarise_confusion
from dtex.tasks.classification import Classification
from dtex.tasks.evaluation.evaluate import Evaluation
from dtex.tasks.evaluation.metrics import Outcomes, compute_metrics, compute_precision_metrics

_MAX_HEADER_BYTES = 1024


def _is_report(title: str, file: IO[bytes]) -> bool:
    """Return whether `file` begins as page.html does, with this title."""
    signature = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n<title>{title}</title>"
    return signature.encode() in file.read(_MAX_HEADER_BYTES)


CLASSIFICATION_REPORT = OutputKind("a classification report", (".html", ".htm"), partial(_is_report, "Classification"))
EVALUATION_REPORT = OutputKind("an evaluation report", (".html", ".htm"), partial(_is_report, "Evaluation"))


def _escape_surrogates(value: Any) -> Any:
    """Escape the surrogates that represent a file name's undecodable bytes."""
    return value.encode(errors="backslashreplace").decode() if type(value) is str else value


@cache
def _get_template_environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("dtex.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_surrogates,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_template(template_name: str, **context: Any) -> bytes:
    """Return a page in UTF-8, in which the text of `context` is escaped."""
    page = _get_template_environment().get_template(template_name).render(dtex=dtex, **context)
    return page.encode(errors="backslashreplace")


def _render_page(runner: Runner, template_name: str, sections: Sequence[dict[str, Any]], **context: Any) -> bytes:
    """Render a template, with a thumbnail of each sample in the galleries of `sections`."""
    galleries = [*section["galleries"].values() for section in sections]
    distinct_samples = {entry.sample for gallery in galleries for entry in gallery}
    samples = sorted(distinct_samples, key=lambda sample: (sample.path, sample.box or ()))
    thumbnails = dict(zip(samples, map(base64.b64encode, compute_thumbnails(runner, samples)), strict=True))
    return render_template(template_name, sections=sections, thumbnails=thumbnails, **context)


def _build_run_section(evaluation: Evaluation, run: dict[str, Any]) -> dict[str, Any]:
    trials = evaluation.trials[run["train_per_class"]]
    samples = [evaluation.samples[index] for trial in trials for index in trial.split.test]
    outcomes = Outcomes.from_parts([trial.outcomes for trial in trials])
    return {
        "metrics": run,
        "confusion": summarise_confusion(run, evaluation.classes),
        "galleries": build_galleries(samples, evaluation.classes, outcomes),
    }


def render_evaluation_report(runner: Runner, evaluation: Evaluation) -> bytes:
    """Render the report of an evaluation.

    Parameters
    ----------
    runner : Runner
        Computes the thumbnails.
    evaluation : Evaluation
        The results and their trials.

    Returns
    -------
    bytes
        An HTML page in UTF-8, with a section for each training size.
    """
    runs = sorted(evaluation.results["runs"], key=lambda run: run["train_per_class"] or 0)
    return _render_page(
        runner,
        "evaluation.html",
        [_build_run_section(evaluation, run) for run in runs],
        results=evaluation.results,
        runs=runs,
        classes=evaluation.classes,
        sample_count=len(evaluation.samples),
    )


def save_classification_report(
    runner: Runner, location: str, classes: Sequence[str], classification: Classification
) -> None:
    """Write the report of a classification.

    Parameters
    ----------
    runner : Runner
        Computes the thumbnails.
    location : str
        The HTML file's path or URL.
    classes : sequence of str
        The model's classes, in order.
    classification : Classification
        The samples and their decisions. Metrics are computed on the samples whose label is in `classes`.
    """
    samples, decisions = classification
    class_indices = {label: index for index, label in enumerate(classes)}
    true_labels = np.array([class_indices.get(sample.label or "", -1) for sample in samples])
    outcomes = Outcomes(true_labels, decisions.labels, decisions.confidences)
    galleries = build_galleries(samples, classes, outcomes)
    galleries["unfamiliar"] = build_unfamiliar_gallery(samples, classes, decisions)
    section: dict[str, Any] = {"metrics": None, "galleries": galleries}
    is_labelled = true_labels >= 0
    if is_labelled.any():
        labelled_outcomes = Outcomes._make(column[is_labelled] for column in outcomes)
        metrics = compute_metrics(labelled_outcomes, classes) | compute_precision_metrics(labelled_outcomes, classes)
        section |= {"metrics": metrics, "confusion": summarise_confusion(metrics, classes)}
    is_ok = np.array(decisions.statuses) == "ok"
    unreadable_indices = np.flatnonzero(decisions.labels < 0).tolist()
    page = _render_page(
        runner,
        "classification.html",
        [section],
        classes=classes,
        sample_count=len(samples),
        labelled_count=int(is_labelled.sum()),
        correct_count=int(np.sum(is_labelled & (true_labels == decisions.labels))),
        status_counts=Counter(decisions.statuses),
        label_counts=Counter(classes[index] for index in decisions.labels[is_ok]).most_common(),
        unreadable=[{"path": samples[index].name, "reason": decisions.reasons[index]} for index in unreadable_indices],
    )
    write_output(location, page)
