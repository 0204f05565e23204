"""One trial: train a complete model, dictionary included, on one side of a split, and classify the other side."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dtex.config.recipe import Recipe
from dtex.datasets.samples import UnreadableSample
from dtex.execution.runner import Runner
from dtex.pipeline.decisions import DecisionRule, Decisions
from dtex.pipeline.extraction import create_extraction_batches
from dtex.pipeline.reading import ScannedSample
from dtex.tasks.classification import classify_batches
from dtex.tasks.evaluation.metrics import Outcomes
from dtex.tasks.evaluation.splits import Split
from dtex.tasks.training.encoder import narrow_batches, open_scratch_directory
from dtex.tasks.training.train import train_batches, train_with_pool


class Trial(NamedTuple):
    """The result of one split.

    Attributes
    ----------
    split : Split
    outcomes : Outcomes
        With indices into all the evaluation's classes.
    summary : dict
        The trial's entry in results.json.
    decisions : Decisions
        With indices into `model_classes`.
    model_classes : list of str
    unreadable : list of UnreadableSample
    """

    split: Split
    outcomes: Outcomes
    summary: dict[str, Any]
    decisions: Decisions
    model_classes: list[str]
    unreadable: list[UnreadableSample]


class TrialRunner:
    """Runs trials on one list of samples, which share the features that no split changes.

    Without `shares_features`, a trial extracts only what it needs: for a test sample, its queries.
    """

    def __init__(
        self, runner: Runner, recipe: Recipe, samples: Sequence[ScannedSample], *, shares_features: bool = True
    ) -> None:
        self.classes = sorted({sample.label or "" for sample in samples})
        self._runner = runner
        self._recipe = recipe
        self._samples = samples
        batches = create_extraction_batches(samples, recipe)
        self._batches = [replace(batch, is_shared=shares_features) for batch in batches]
        self.unlabelled_batches = [
            replace(batch, samples=tuple(replace(sample, label=None) for sample in batch.samples))
            for batch in self._batches
        ]

    def run_trial(self, split: Split, *, transductive: bool = False) -> Trial:
        """Train and test on `split`, in a scratch directory. If `transductive`, the test side is also the pool."""
        runner = self._runner
        training_batches = narrow_batches(self._batches, split.train, self._recipe)
        test_batches = narrow_batches(self.unlabelled_batches, split.test, self._recipe)
        start_time = time.monotonic()
        with open_scratch_directory(runner) as directory:
            if transductive:
                model, unreadable, *_ = train_with_pool(runner, directory, self._recipe, training_batches, test_batches)
            else:
                model, unreadable = train_batches(runner, directory, self._recipe, training_batches)
            trained_time = time.monotonic()
            model_bytes = model.measure_bytes()
            decisions = classify_batches(runner, model, test_batches, DecisionRule.from_manifest(model.manifest))

        test_samples = [self._samples[index] for index in split.test]
        unreadable += [
            test_samples[i].mark_unreadable(decisions.reasons[i]) for i in np.flatnonzero(decisions.labels < 0)
        ]
        class_indices = {label: index for index, label in enumerate(self.classes)}
        true_labels = np.array([class_indices[sample.label or ""] for sample in test_samples])
        predicted_labels = np.array([*(class_indices[label] for label in model.classes), -1])[decisions.labels]
        views = model.manifest.views
        summary = {
            "accuracy": float(np.mean(true_labels == predicted_labels)),
            "train": len(split.train),
            "test": len(split.test),
            "unfamiliar": decisions.statuses.count("unfamiliar"),
            "views": {name: views[name].model_dump(include={"weight", "index", "width", "recall"}) for name in views},
            "shards": len(model.manifest.shards),
            "model_bytes": model_bytes,
            "seconds": {
                "train": round(trained_time - start_time, 2),
                "test": round(time.monotonic() - trained_time, 2),
            },
        }
        if transductive:
            summary["inferred"] = model.manifest.inferred_count
        outcomes = Outcomes(true_labels, predicted_labels, decisions.confidences)
        return Trial(split, outcomes, summary, decisions, model.classes, unreadable)
