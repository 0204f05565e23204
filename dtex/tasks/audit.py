"""Checking images against each other, for wrong labels and for duplicates."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from scipy.special import expit

from dtex.array_types import DoubleArray
from dtex.classifiers.fusion import compute_probabilities
from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.execution.runner import Runner
from dtex.images.geometry import Box
from dtex.model.manifest import Manifest
from dtex.model.reader import Model
from dtex.pipeline.extraction import create_extraction_batches
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import scan_samples, select_readable, select_unreadable
from dtex.pipeline.scoring import ViewScores, fuse_views, score_held_out
from dtex.tasks.inputs import Dataset
from dtex.tasks.label_types import parse_labels
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.pool import find_duplicate_pairs
from dtex.tasks.training.encoder import open_scratch_directory
from dtex.tasks.training.sampling import find_multi_group_indices, list_records
from dtex.tasks.training.train import check_classes, omit_samples, train_batches
from dtex.tasks.unlabelled import has_labels, scan_unlabelled

# Whitening within classes would learn to hide the differences that wrong labels bring into a class.
_SHRINKAGE_FACTOR = 10
_MIN_PROBABILITY = 1e-300


class Finding(NamedTuple):
    """The result for one sample: a row of ``dtex audit``.

    Attributes
    ----------
    path : str
    label : str, int, float, bool or None
    doubt : float or None
        The probability that the label is wrong. None if the class has no other group to check it against.
    suggested : str, int, float, bool or None
        The most probable class.
    duplicate_of : str or None
        The path of a copy.
    similarity : float or None
        To that copy, which is 1 for the same content.
    status : {"ok", "unreadable"}
    reason : str
    box : Box or None
    """

    path: str
    label: Any
    doubt: float | None = None
    suggested: Any = None
    duplicate_of: str | None = None
    similarity: float | None = None
    status: Literal["ok", "unreadable"] = "ok"
    reason: str = ""
    box: Box | None = None


class Audit(NamedTuple):
    """The samples and their findings, with the most doubtful first and the unreadable last."""

    samples: list[Sample]
    findings: list[Finding]


def audit_samples(runner: Runner, recipe: Recipe, dataset: Dataset, parameters: TilingParameters) -> Audit:
    """Label each sample from all the other groups, and find duplicates.

    Parameters
    ----------
    runner : Runner
    recipe : Recipe
    dataset : Dataset
        Labelled samples. If none has a label, only duplicates are found, and they come first.
    parameters : TilingParameters

    Returns
    -------
    Audit
    """
    if not has_labels(dataset.samples):
        return _audit_unlabelled(scan_unlabelled(runner, dataset.samples, recipe, parameters.tiles))
    scanned = scan_samples(runner, dataset.samples, recipe, parameters.tiles)
    check_classes(scanned)
    recipe = _increase_shrinkage(recipe)
    batches = create_extraction_batches(select_readable(scanned), recipe)
    with open_scratch_directory(runner) as directory:
        model, failed = train_batches(runner, directory, recipe, batches)
        checked_indices = find_multi_group_indices(list_records(model))
        log_odds, suggested_indices = _check_labels(runner, model, checked_indices).T

    readable = omit_samples(select_readable(scanned), failed)
    labels = dict(zip(model.classes, parse_labels(model.classes, dataset.label_type), strict=True))
    findings = [
        Finding(sample.name, labels[sample.label or ""], reason="its class has no other group", box=sample.box)
        for sample in readable
    ]
    findings = _add_duplicates(readable, findings)
    for index, odds, suggested_index in zip(checked_indices, log_odds, suggested_indices, strict=True):
        doubt = round(float(expit(odds)), 4)
        suggested = labels[model.classes[int(suggested_index)]]
        findings[index] = findings[index]._replace(doubt=doubt, suggested=suggested, reason="")

    order = [checked_indices[rank] for rank in np.argsort(-log_odds, kind="stable")]
    order += sorted(set(range(len(readable))).difference(checked_indices))
    unreadable = select_unreadable([*scanned, *failed])
    unreadable_findings = [_report_unreadable(sample, labels[sample.label or ""]) for sample in unreadable]
    samples: list[Sample] = [readable[index] for index in order]
    return Audit([*samples, *unreadable], [findings[index] for index in order] + unreadable_findings)


def _audit_unlabelled(scanned: Sequence[Sample]) -> Audit:
    readable = select_readable(scanned)
    findings = _add_duplicates(readable, [Finding(sample.name, None, box=sample.box) for sample in readable])
    order = sorted(range(len(readable)), key=lambda index: -(findings[index].similarity or 0))
    unreadable = select_unreadable(scanned)
    return Audit(
        [*(readable[index] for index in order), *unreadable],
        [findings[index] for index in order] + [_report_unreadable(sample, None) for sample in unreadable],
    )


def _report_unreadable(sample: UnreadableSample, label: Any) -> Finding:
    return Finding(sample.name, label, status="unreadable", reason=sample.error_message, box=sample.box)


def _increase_shrinkage(recipe: Recipe) -> Recipe:
    views = {
        name: settings.model_copy(update={"shrinkage": _SHRINKAGE_FACTOR * settings.shrinkage})
        for name, settings in recipe.views.items()
    }
    return recipe.model_copy(update={"views": views})


def _check_labels(runner: Runner, model: Model, sample_indices: Sequence[int]) -> DoubleArray:
    """Return, for each sample, the log-odds against its label and the index of the most probable class."""
    if not sample_indices:
        return np.empty((0, 2))
    scores = score_held_out(runner, model, model.manifest.active_views, sample_indices)
    results = runner.map_bags(partial(_compute_log_odds, model.manifest), scores)
    return runner.join_bag("Checking the labels", results, np.concatenate)


def _compute_log_odds(manifest: Manifest, scores: ViewScores) -> DoubleArray:
    fused = fuse_views(manifest, scores).values
    probabilities = np.maximum(compute_probabilities(fused, manifest.calibration.temperature), _MIN_PROBABILITY)
    is_label = np.arange(fused.shape[1]) == scores.label_indices[:, None]
    other_probability = np.maximum(np.sum(probabilities, axis=1, where=~is_label), _MIN_PROBABILITY)
    return np.stack([np.log(other_probability / probabilities[is_label]), fused.argmax(axis=1)], axis=1)


def _add_duplicates(samples: Sequence[ScannedSample], findings: Sequence[Finding]) -> list[Finding]:
    """Name a copy in the findings of both samples of each pair. An exact copy takes precedence."""
    findings = list(findings)
    for later, (earlier, similarity) in sorted(find_duplicate_pairs(samples).items(), key=lambda pair: pair[1][1]):
        findings[earlier] = findings[earlier]._replace(duplicate_of=samples[later].name, similarity=similarity)
        findings[later] = findings[later]._replace(duplicate_of=samples[earlier].name, similarity=similarity)
    return findings
