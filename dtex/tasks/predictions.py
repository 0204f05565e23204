"""Decisions as the rows that users see."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dtex.classifiers.novelty import compute_novelties
from dtex.datasets.samples import Sample
from dtex.images.geometry import Box
from dtex.pipeline.decisions import Decisions, Status


class Prediction(NamedTuple):
    """The result for one sample: a row of ``dtex classify``.

    Attributes
    ----------
    path : str
        As it was given.
    label : str, int, float, bool or None
        The nearest class, even for an unfamiliar sample. None for an unreadable one.
    confidence : float or None
        The probability that the label is right, given that the sample is of a known class.
    status : {"ok", "unfamiliar", "unreadable"}
    runner_up : str, int, float, bool or None
        The second class.
    reason : str
        Why the status is not "ok".
    box : Box or None
        The ``x``, ``y``, ``width`` and ``height`` of a tile or a listed box.
    novelty : float or None
        From 0 to 1. Higher is less like every known class. None for an unreadable sample.
    """

    path: str
    label: Any
    confidence: float | None
    status: Status
    runner_up: Any
    reason: str
    box: Box | None
    novelty: float | None = None


def iterate_predictions(
    samples: Sequence[Sample], decisions: Decisions, classes: Sequence[Any]
) -> Iterator[Prediction]:
    """Yield each sample's prediction. `classes` has the label of each of the model's classes."""
    labels = [*classes, None]  # so that -1 is None
    novelties = compute_novelties(decisions.in_distribution_scores)
    for index, sample in enumerate(samples):
        label = labels[decisions.labels[index]]
        yield Prediction(
            path=sample.name,
            label=label,
            confidence=None if label is None else round(float(decisions.confidences[index]), 4),
            status=decisions.statuses[index],
            runner_up=labels[decisions.runner_ups[index]],
            reason=decisions.reasons[index],
            box=sample.box,
            novelty=None if label is None else round(float(novelties[index]), 4),
        )
