"""From fused class scores to a label, a confidence and a status for each sample."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from dtex.array_types import DoubleArray, IntArray
from dtex.classifiers.fusion import compute_probabilities
from dtex.classifiers.novelty import interpolate_threshold
from dtex.model.manifest import Manifest
from dtex.pipeline.extraction import SampleInfo
from dtex.pipeline.reading import SampleShapes
from dtex.pipeline.scoring import FusedScores

type Status = Literal["ok", "unfamiliar", "unreadable"]

_MAX_DARKNESS_RATIO = 4  # to the darkest training image


class DecisionRule(NamedTuple):
    """How scores become decisions.

    Attributes
    ----------
    manifest : Manifest
        The model's calibration and training statistics.
    false_positive_rate : float
        The fraction of the images of known classes that may be flagged as unfamiliar.
    return_probabilities : bool
        Whether to keep every class's probability.
    """

    manifest: Manifest
    false_positive_rate: float
    return_probabilities: bool = False

    @classmethod
    def from_manifest(
        cls, manifest: Manifest, false_positive_rate: float | None = None, *, return_probabilities: bool = False
    ) -> Self:
        """Create a rule, with the model's own rate unless one is given."""
        rate = manifest.recipe.unfamiliar if false_positive_rate is None else false_positive_rate
        return cls(manifest, rate, return_probabilities)

    @property
    def min_score(self) -> float:
        """The in-distribution score below which a sample is unfamiliar."""
        return interpolate_threshold(self.manifest.calibration.in_distribution_percentiles, self.false_positive_rate)


class Decisions(NamedTuple):
    """One entry for each sample. A class is its index in the model, or -1 for none.

    Attributes
    ----------
    labels, runner_ups : ndarray of int64, shape (sample_count,)
    confidences, in_distribution_scores : ndarray of float64, shape (sample_count,)
        NaN for an unreadable sample.
    statuses, reasons : list of str
    probabilities : ndarray of float64, shape (sample_count, class_count or 0)
    oversized_shapes : list
        The shapes of each sample that awaits classification in tiles, and None for the others.
    """

    labels: IntArray
    confidences: DoubleArray
    runner_ups: IntArray
    in_distribution_scores: DoubleArray
    statuses: list[Status]
    reasons: list[str]
    probabilities: DoubleArray
    oversized_shapes: list[SampleShapes | None]

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the samples of `parts`."""
        columns: list[Any] = [
            [*values for values in column] if isinstance(column[0], list) else np.concatenate(column)
            for column in zip(*parts, strict=True)
        ]
        return cls(*columns)

    def replace_samples(self, indices: Sequence[int], replacements: Self) -> None:
        """Overwrite the entries at `indices`, in place."""
        for name in self._fields:
            for index, value in zip(indices, getattr(replacements, name), strict=True):
                getattr(self, name)[index] = value


def get_status(manifest: Manifest, info: SampleInfo, is_out_of_distribution: bool) -> tuple[Status, str]:
    """Return a sample's status, and the reason if it is not "ok"."""
    if info.error_message:
        return "unreadable", info.error_message
    if info.is_blank and not manifest.training_statistics.has_blank:
        return "unfamiliar", "the image is blank"
    if info.brightness * _MAX_DARKNESS_RATIO < manifest.training_statistics.min_brightness:
        return "unfamiliar", "far darker than any training image: check its exposure and bit depth"
    if is_out_of_distribution:
        return "unfamiliar", "unlike every known class"
    return "ok", ""


def predict_labels(rule: DecisionRule, scores: FusedScores) -> Decisions:
    """Return the decision on each sample."""
    sample_count, class_count = scores.values.shape
    in_distribution_scores = scores.in_distribution_scores
    probabilities = compute_probabilities(scores.values, rule.manifest.calibration.temperature)
    ranking = np.argsort(-scores.values, axis=1, kind="stable")
    is_readable = np.array([not info.error_message for info in scores.infos])
    is_out_of_distribution = (in_distribution_scores < rule.min_score).tolist()
    statuses = [get_status(rule.manifest, *pair) for pair in zip(scores.infos, is_out_of_distribution, strict=True)]
    return Decisions(
        labels=np.where(is_readable, ranking[:, 0], -1),
        confidences=np.where(is_readable, probabilities.max(axis=1), np.nan),
        runner_ups=np.where(is_readable, ranking[:, 1] if class_count > 1 else -1, -1),
        in_distribution_scores=np.where(is_readable, in_distribution_scores, np.nan),
        statuses=[status for status, _ in statuses],
        reasons=[reason for _, reason in statuses],
        probabilities=probabilities if rule.return_probabilities else np.empty((sample_count, 0)),
        oversized_shapes=[info.oversized_shape for info in scores.infos],
    )
