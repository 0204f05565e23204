"""Compare dtex's presets with the multi-layer probes, on the splits that `dtex evaluate` draws.

Each COLLECTION is a directory and its training images per class, such as DATA/bark:1,4.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import platformdirs
from probes import BACKBONES, compute_probe_accuracy, load_probe_features
from real_data import find_dataset, get_layout, scan_dataset

from dtex.config.overrides import build_recipe
from dtex.config.presets import PRESETS
from dtex.config.recipe import Recipe
from dtex.execution.connection import ExecutionOptions
from dtex.execution.runner import Runner
from dtex.tasks.evaluation.evaluate import EvaluationParameters, evaluate_recipe
from dtex.tasks.evaluation.splits import draw_split


class Collection(NamedTuple):
    """The directory `name` in `data_directory`, and its splits."""

    data_directory: str
    name: str
    parameters: EvaluationParameters


class Score(NamedTuple):
    """A method's mean accuracy at one training size. A probe has no calibration error."""

    accuracy: float
    calibration_error: float | None = None

    def __str__(self) -> str:
        """Return the accuracy in percent, and the calibration error in parentheses."""
        suffix = "" if self.calibration_error is None else f" ({self.calibration_error:.3f})"
        return f"{100 * self.accuracy:.2f}{suffix}"


def parse_collection(argument: str, trial_count: int) -> Collection:
    """Parse ``DIRECTORY:COUNTS``."""
    directory, _, counts = argument.rpartition(":")
    if not directory:
        raise click.BadParameter(f"COLLECTION must be like DATA/bark:1,4; got {argument!r}.")
    path = Path(directory).absolute()
    tiling = get_layout(path.name).tiling
    parameters = EvaluationParameters.from_arguments(train_per_class=counts, trials=trial_count, tiles=tiling)
    return Collection(str(path.parent), path.name, parameters)


def score_recipe(runner: Runner, recipe: Recipe, collection: Collection) -> Iterator[Score]:
    """Yield the score of `recipe` at each training size."""
    dataset = find_dataset(collection.data_directory, collection.name)
    for run in evaluate_recipe(runner, recipe, dataset, collection.parameters).results["runs"]:
        yield Score(run["mean"], run["calibration_error"])


def score_probe(
    runner: Runner, probe_name: str, backbone: str, collection: Collection, seed: int, cache_directory: Path
) -> Iterator[Score]:
    """Yield the score of the probe at each training size."""
    samples = scan_dataset(runner, collection.data_directory, collection.name)
    labels = np.array([sample.label for sample in samples])
    features = load_probe_features(probe_name, backbone, samples, cache_directory)
    for training_size in collection.parameters.training_sizes:
        splits = [draw_split(samples, training_size, seed, index) for index in range(collection.parameters.trial_count)]
        yield Score(np.mean([compute_probe_accuracy(features, labels, split) for split in splits]))


def format_error_ratio(scores: Sequence[Score], baseline_scores: Sequence[Score]) -> str:
    """Return the geometric mean of the ratios of error rates, which is undefined if the baseline makes no error."""
    errors = np.array([1 - score.accuracy for score in scores])
    baseline_errors = np.array([1 - score.accuracy for score in baseline_scores])
    if not baseline_errors.all():
        return "undefined"
    return f"{np.prod(errors / baseline_errors) ** (1 / len(errors)):.3f}"


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


@click.command(help=__doc__)
@click.argument("arguments", metavar="COLLECTION...", nargs=-1, required=True)
@click.option(
    "-m",
    "--method",
    "methods",
    type=click.Choice([*PRESETS, *BACKBONES]),
    multiple=True,
    default=["default", *BACKBONES],
    show_default=True,
    help="A preset or a probe. Repeatable.",
)
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="A setting of every preset. Repeatable.")
@click.option("--trials", "trial_count", default=5, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--workers", "worker_count", type=int, help="The number of threads for the presets.")
@click.option("--dinov2", default=BACKBONES["dinov2"], help="The model name or directory of that probe.")
@click.option("--resnet18", default=BACKBONES["resnet18"], help="The model name or directory of that probe.")
@click.option(
    "--cache",
    "cache_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=platformdirs.user_cache_path("dtex-probes"),
    show_default=True,
    help="The directory of the probes' features.",
)
def main(
    arguments: tuple[str, ...],
    methods: tuple[str, ...],
    overrides: tuple[str, ...],
    trial_count: int,
    seed: int,
    worker_count: int | None,
    cache_directory: Path,
    **backbones: str,
) -> None:
    """Print a Markdown table of percent correct, with each preset's expected calibration error in parentheses."""
    collections = [parse_collection(argument, trial_count) for argument in arguments]
    settings = dict(override.partition("=")[::2] for override in overrides)
    methods = tuple(dict.fromkeys(methods))
    recipes = {method: build_recipe(method, settings, seed) for method in methods if method in PRESETS}

    print_row("Collection", "Train per class", *methods)
    print_row(*["---"] * (len(methods) + 2))
    scores: dict[str, list[Score]] = defaultdict(list)
    with ExecutionOptions("threads", worker_count).open_runner() as runner:
        for collection in collections:
            columns = [
                score_recipe(runner, recipes[method], collection)
                if method in recipes
                else score_probe(runner, method, backbones[method], collection, seed, cache_directory)
                for method in methods
            ]
            for training_size, *row in zip(collection.parameters.training_sizes, *columns, strict=True):
                print_row(collection.name, training_size, *row)
                for method, score in zip(methods, row, strict=True):
                    scores[method].append(score)
    for probe_name in methods:
        if probe_name in BACKBONES:
            ratios = [format_error_ratio(scores[method], scores[probe_name]) for method in methods]
            print_row(f"Errors over {probe_name}'s", "geometric mean", *ratios)


if __name__ == "__main__":
    main()
