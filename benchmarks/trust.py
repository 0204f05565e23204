"""Measure calibration, novelty detection, adding classes and auditing, with 5 training images for each class."""

import time
from dataclasses import replace
from typing import NamedTuple

import click
import numpy as np
from real_data import scan_dataset
from sklearn.metrics import roc_auc_score

from dtex.array_types import BoolArray, DoubleArray
from dtex.config.overrides import build_recipe
from dtex.config.recipe import Recipe
from dtex.execution.batches import create_batches, select_samples
from dtex.execution.connection import ExecutionOptions
from dtex.execution.runner import Runner
from dtex.model.reader import Model
from dtex.pipeline.decisions import DecisionRule, Decisions
from dtex.pipeline.reading import ScannedSample
from dtex.tasks.audit import audit_samples
from dtex.tasks.classification import classify_batches
from dtex.tasks.evaluation.metrics import compute_calibration_error, compute_reliability_curve
from dtex.tasks.evaluation.splits import draw_split
from dtex.tasks.inputs import Dataset
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.train import train_batches
from dtex.tasks.training.update import add_samples

TRAIN_PER_CLASS = 5
DEFAULT_DATASETS = ("kth-tips", "brodatz", "uiuc-half")


class TrialResult(NamedTuple):
    """One split's metrics, and the confidence and correctness of each prediction by the model of all classes."""

    metrics: dict[str, float]
    confidences: DoubleArray
    is_correct: BoolArray


def run_trial(runner: Runner, recipe: Recipe, samples: list[ScannedSample], trial_index: int) -> TrialResult:
    """Test three models on one split: with all classes, without a fifth of them, and with that fifth added."""
    batches = [replace(batch, is_shared=True) for batch in create_batches(samples)]
    labels = np.array([sample.label for sample in samples])
    training_indices, test_indices = map(np.array, draw_split(samples, TRAIN_PER_CLASS, recipe.seed, trial_index))
    classes = np.random.default_rng([recipe.seed, trial_index]).permutation(np.unique(labels))
    is_novel = np.isin(labels, classes[: len(classes) // 5])
    known_indices = training_indices[~is_novel[training_indices]]
    novel_samples = [samples[index] for index in training_indices[is_novel[training_indices]]]

    def classify_test_set(model: Model) -> tuple[Decisions, BoolArray]:
        """Return the decisions on the test samples, and whether each label is correct."""
        rule = DecisionRule.from_manifest(model.manifest)
        decisions = classify_batches(runner, model, select_samples(batches, test_indices), rule)
        return decisions, np.array(model.classes)[decisions.labels] == labels[test_indices]

    model_directory = runner.feature_cache.get_scratch_directory()
    try:
        model, _ = train_batches(runner, model_directory, recipe, select_samples(batches, training_indices))
        full_decisions, is_correct = classify_test_set(model)

        model, _ = train_batches(runner, model_directory, recipe, select_samples(batches, known_indices))
        partial_decisions, _ = classify_test_set(model)

        start_time = time.process_time()
        model = add_samples(runner, model, Dataset(novel_samples, "str", []), TilingParameters()).model
        update_seconds = time.process_time() - start_time
        _, is_correct_after_update = classify_test_set(model)
    finally:
        model_directory.remove()

    is_flagged = np.array(partial_decisions.statuses) == "unfamiliar"
    is_novel_test = is_novel[test_indices]
    metrics = {
        "AUROC": roc_auc_score(is_novel_test, -partial_decisions.in_distribution_scores),
        "known flagged": is_flagged[~is_novel_test].mean(),
        "unknown flagged": is_flagged[is_novel_test].mean(),
        "accuracy with joint training": is_correct.mean(),
        "accuracy after adding": is_correct_after_update.mean(),
        "core-seconds to add": update_seconds,
    }
    return TrialResult(metrics, full_decisions.confidences, is_correct)


def measure_audit_recall(runner: Runner, recipe: Recipe, samples: list[ScannedSample]) -> float:
    """Flip 5% of the labels, and return the fraction of those that the audit ranks in its top 10%."""
    generator = np.random.default_rng(recipe.seed)
    classes = sorted({sample.label for sample in samples})
    # Each sample is a group, as the tiles of a class are until a flip gives it a tile of another image.
    noisy_samples = [replace(sample, group=str(index)) for index, sample in enumerate(samples)]
    flipped_indices = generator.choice(len(samples), len(samples) // 20, replace=False)
    for index in flipped_indices:
        other_labels = [label for label in classes if label != samples[index].label]
        noisy_samples[index] = replace(noisy_samples[index], label=str(generator.choice(other_labels)))
    findings = audit_samples(runner, recipe, Dataset(noisy_samples, "str", []), TilingParameters()).findings
    top_keys = {(finding.path, finding.box) for finding in findings[: len(samples) // 10]}
    return np.mean([(samples[index].name, samples[index].box) in top_keys for index in flipped_indices])


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA")
@click.argument("dataset_names", nargs=-1)
@click.option("--preset", default="default")
@click.option("--trials", "trial_count", default=3)
@click.option("--seed", default=0)
@click.option("--workers", "worker_count", type=int)
def main(
    data_directory: str,
    dataset_names: tuple[str, ...],
    preset: str,
    trial_count: int,
    seed: int,
    worker_count: int | None,
) -> None:
    """Print one line of metrics for each dataset."""
    recipe = build_recipe(preset, seed=seed)
    with ExecutionOptions(workers=worker_count).open_runner() as runner:
        for name in dataset_names or DEFAULT_DATASETS:
            samples = scan_dataset(runner, data_directory, name)
            trials = [run_trial(runner, recipe, samples, index) for index in range(trial_count)]
            metrics = {}
            for key in trials[0].metrics:
                metrics[key] = np.mean([trial.metrics[key] for trial in trials])
            confidences = np.concatenate([trial.confidences for trial in trials])
            is_correct = np.concatenate([trial.is_correct for trial in trials])
            metrics["calibration error"] = compute_calibration_error(compute_reliability_curve(confidences, is_correct))
            metrics["audit recall"] = measure_audit_recall(runner, recipe, samples)
            print(name, *(f"{key} {value:.3f};" for key, value in metrics.items()), flush=True)


if __name__ == "__main__":
    main()
