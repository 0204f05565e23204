"""Measuring a recipe's accuracy, over seeded splits or a fixed one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field

import dtex
from dtex.config.recipe import Recipe
from dtex.datasets.labels import adopt_labels
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.features.fingerprints import find_near_duplicates
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import find_single_image_labels, scan_samples, select_readable, select_unreadable
from dtex.redaction import redact_url
from dtex.tasks.evaluation.metrics import Outcomes, compute_metrics, compute_precision_metrics
from dtex.tasks.evaluation.splits import Split, check_fixed_split, draw_split
from dtex.tasks.evaluation.trials import Trial, TrialRunner
from dtex.tasks.inputs import Dataset
from dtex.tasks.parameters import Count, Parameters, TilingParameter
from dtex.tasks.training.train import check_classes

_DEFAULT_TRIAL_COUNT = 5


def _parse_counts(value: Any) -> Any:
    """Accept one count, and ``1,3`` as typed on the command line."""
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, int | float) else value


class EvaluationParameters(Parameters):
    """The parameters of `evaluate_recipe`.

    Attributes
    ----------
    train_per_class : tuple of int or None
        The training sizes of seeded splits, or None for a fixed split.
    trials : int or None
        The number of splits of each size.
    tiles : Tiling or None
    transductive : bool
        Whether each trial also learns from its test samples, without their labels.
    """

    train_per_class: Annotated[tuple[Count, ...], BeforeValidator(_parse_counts), Field(min_length=1)] | None = None
    trials: Annotated[int, Field(ge=1, le=10_000)] | None = None
    tiles: TilingParameter = None
    transductive: bool = False

    @property
    def training_sizes(self) -> list[int]:
        """The distinct values of `train_per_class`, in order."""
        return list(dict.fromkeys(self.train_per_class or ()))

    @property
    def trial_count(self) -> int:
        """`trials`, or its default."""
        return self.trials or _DEFAULT_TRIAL_COUNT

    def check_protocol(self, *, has_test_set: bool) -> Self:
        """Raise InputError unless the parameters ask for either seeded splits or a fixed one."""
        if has_test_set == bool(self.train_per_class) or (has_test_set and self.trials):
            raise InputError(
                "Give either train_per_class (--train-per-class, --trials) for seeded splits, or test (--test); "
                f"got train_per_class={self.train_per_class}, trials={self.trials} and "
                f"{'a' if has_test_set else 'no'} test set."
            )
        return self


@dataclass(repr=False)
class Evaluation:
    """The result of an evaluation.

    Attributes
    ----------
    samples : list of ScannedSample
    classes : list of str
    trials : dict of int or None to list of Trial
        By training size, which is None for a fixed split.
    results : dict
        The content of results.json, without the names of the trials' files.
    """

    samples: list[ScannedSample]
    classes: list[str]
    trials: dict[int | None, list[Trial]]
    results: dict[str, Any]


def evaluate_recipe(
    runner: Runner, recipe: Recipe, dataset: Dataset, parameters: EvaluationParameters, test: Dataset | None = None
) -> Evaluation:
    """Run seeded splits of `dataset` or, given `test`, that one split.

    Parameters
    ----------
    runner : Runner
    recipe : Recipe
    dataset : Dataset
        Labelled samples.
    parameters : EvaluationParameters
        Whose `check_protocol` has passed.
    test : Dataset, optional
        Labelled samples.

    Returns
    -------
    Evaluation

    Raises
    ------
    InputError
        If there are fewer than two classes, or a split cannot be drawn.
    """
    if len({sample.label for sample in dataset.samples}) < 2:
        raise InputError(
            f"There is one class, {dataset.samples[0].label!r}; "
            "give a directory with a subdirectory for each of two or more."
        )
    if test:
        training_labels = list(dict.fromkeys(sample.label or "" for sample in dataset.samples))
        test = test._replace(samples=adopt_labels(test.samples, training_labels))
    check_fixed_split(dataset.samples, test.samples if test else [])
    scanned = scan_samples(runner, dataset.samples, recipe, parameters.tiles)
    check_classes(scanned)
    samples = select_readable(scanned)
    splits: dict[int | None, list[Split]] = {
        size: [draw_split(samples, size, recipe.seed, index) for index in range(parameters.trial_count)]
        for size in parameters.training_sizes
    }
    if test:
        training_count = len(samples)
        scanned += scan_samples(runner, test.samples, recipe, parameters.tiles)
        samples = select_readable(scanned)
        if len(samples) == training_count:
            example = select_unreadable(scanned)[-1]
            raise InputError(f"No test image is usable ({example}: {example.error_message}); check --test.")
        splits = {None: [Split(list(range(training_count)), list(range(training_count, len(samples))))]}

    trial_count = sum(map(len, splits.values()))
    trial_runner = TrialRunner(runner, recipe, samples, shares_features=trial_count > 1 or parameters.transductive)
    trials: dict[int | None, list[Trial]] = {size: [] for size in splits}
    with runner.progress("Trials", trial_count) as advance:
        for size, size_splits in splits.items():
            for split in size_splits:
                trials[size].append(trial_runner.run_trial(split, transductive=parameters.transductive))
                advance()

    all_trials = [*size_trials for size_trials in trials.values()]
    failed = {str(sample): sample for trial in all_trials for sample in trial.unreadable}
    notes = list(_generate_notes(recipe, samples, [trial.split for trial in all_trials], is_fixed=bool(test)))
    if parameters.transductive:
        notes.insert(0, _describe_transduction(all_trials))
    results = {
        "dtex": dtex.__version__,
        "recipe": recipe.model_dump(),
        "tiles": parameters.tiles and str(parameters.tiles),
        "notes": notes,
        "classes": trial_runner.classes,
        "unreadable": [
            {"path": sample.name, "reason": sample.error_message} | (sample.box._asdict() if sample.box else {})
            for sample in [*select_unreadable(scanned), *failed.values()]
        ],
        "runs": [_summarise_trials(size, trials[size], trial_runner.classes) for size in trials],
    }
    return Evaluation(samples, trial_runner.classes, trials, results)


def _summarise_trials(train_per_class: int | None, trials: list[Trial], classes: list[str]) -> dict[str, Any]:
    accuracies = [trial.summary["accuracy"] for trial in trials]
    outcomes = Outcomes.from_parts([trial.outcomes for trial in trials])
    return {
        "train_per_class": train_per_class,
        "mean": float(np.mean(accuracies)),
        "std": float(np.std(accuracies, ddof=1)) if len(trials) > 1 else 0.0,
        "best": max(accuracies),
        **compute_metrics(outcomes, classes),
        "trials": [trial.summary for trial in trials],
        **compute_precision_metrics(outcomes, classes),
    }


def _describe_transduction(trials: Sequence[Trial]) -> str:
    accepted_count = sum(trial.summary["inferred"] > 0 for trial in trials)
    return (
        "The evaluation is transductive: the test images were the unlabelled pool, and the accuracy is theirs. "
        f"Labels were inferred in {accepted_count} of {len(trials)} trials."
    )


def _generate_notes(
    recipe: Recipe, samples: Sequence[ScannedSample], splits: Sequence[Split], *, is_fixed: bool
) -> Iterator[str]:
    """Yield what may bias the figures."""
    if recipe.dictionary is not None:
        source = redact_url(recipe.dictionary)
        yield f"The dictionary is reused from the model {source!r}, which may have seen the test images."
    single_image_labels = find_single_image_labels(samples)
    if single_image_labels and not is_fixed:
        yield (
            f"{len(single_image_labels)} classes are one image each, so their tiles were split. "
            "That inflates any method's accuracy."
        )
    duplicates = find_near_duplicates([sample.fingerprint for sample in samples])
    training_subsets = [set(split.train) for split in splits] if duplicates else []
    crossing_pairs = [
        (first, second)
        for first, second, _ in duplicates
        if any((first in subset) != (second in subset) for subset in training_subsets)
    ]
    if crossing_pairs:
        first, second = crossing_pairs[0]
        yield (
            f"{len(crossing_pairs)} duplicates or near-duplicates, such as {samples[first]} and {samples[second]}, are "
            "on both sides of a split and inflate the accuracy. `dtex audit` lists them."
        )
    training_labels = {samples[index].label for index in splits[0].train}
    unknown_labels = sorted({sample.label or "" for sample in samples if sample.label not in training_labels})
    if unknown_labels:
        yield (
            f"{len(unknown_labels)} test classes, such as {unknown_labels[0]!r}, have no training image. "
            "They count as errors."
        )
