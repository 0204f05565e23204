"""Measure what `suggest` and `train --unlabelled` gain, as ratios of error rates on the images that have no label.

    python benchmarks/labelling.py DATA/kth-tips:3 DATA/steel-xsdd:3 DATA/bark:2 DATA/tissue:5 --foreign DATA/uiuc-half

Each argument is a directory of classes, and its labels for each class. So that features are extracted once, every
method shares one dictionary, which is learned on the collection without labels.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from dtex.array_types import IntArray
from dtex.config.overrides import build_recipe
from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample
from dtex.execution.batches import select_samples
from dtex.execution.connection import ExecutionOptions
from dtex.execution.runner import Runner, ignore_progress
from dtex.images.source import read_image
from dtex.pipeline.extraction import create_extraction_batches
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import scan_samples, select_readable
from dtex.tasks.evaluation.splits import Split, draw_split
from dtex.tasks.evaluation.trials import Trial, TrialRunner
from dtex.tasks.inputs import collect_samples
from dtex.tasks.pool import Pool, embed_pool
from dtex.tasks.selection import predict_pool, suggest_indices
from dtex.tasks.training.encoder import fit_encoder

ROUND_COUNT = 4
POOL_FRACTION = 0.9  # each seed draws its own pool, because the suggestions for one pool hardly vary
IMBALANCE = 20
TINTS = np.array([[1, 0.6, 0.5], [0.5, 1, 0.6], [0.55, 0.6, 1], [1, 1, 0.5]], np.float32)
BASELINES = {
    "suggest": "random",
    "loop": "random",
    "unlabelled": "balanced",
    "imbalanced": "imbalanced baseline",
    "foreign": "foreign baseline",
    "tinted": "tinted baseline",
}

type Measurement = tuple[str, dict[str, float]]


class Collection:
    """Labelled samples, then foreign ones, with the trials that run on them."""

    def __init__(
        self, runner: Runner, recipe: Recipe, known: list[ScannedSample], foreign: list[ScannedSample]
    ) -> None:
        self.runner = runner
        self.recipe = recipe
        self.known = known
        self.labels = np.array([sample.label for sample in known])
        self.foreign_indices = list(range(len(known), len(known) + len(foreign)))
        self.trial_runner = TrialRunner(runner, recipe, known + foreign)

    def run_trial(self, train: Sequence[int], test: Sequence[int], *, transductive: bool = False) -> Trial:
        """Train on some samples, and classify those of `test` that are not among them."""
        split = Split(sorted(train), sorted(set(test).difference(train)))
        return self.trial_runner.run_trial(split, transductive=transductive)

    def summarise_trial(self, trial: Trial, scored_indices: Sequence[int] | None = None) -> dict[str, float]:
        """Return the error and the mean confidence on the known samples, or on some of them."""
        is_scored = np.isin(trial.split.test, range(len(self.known)) if scored_indices is None else scored_indices)
        true_labels, predicted_labels, confidences = (column[is_scored] for column in trial.outcomes)
        is_unfamiliar = np.array(trial.decisions.statuses) == "unfamiliar"
        figures = {
            "error": np.mean(true_labels != predicted_labels),
            "confidence": np.mean(confidences),
            "unfamiliar": np.mean(is_unfamiliar[is_scored]),
            "accepted": trial.summary.get("inferred", 0) > 0,
        }
        is_foreign = np.isin(trial.split.test, self.foreign_indices)
        return figures | ({"foreign unfamiliar": np.mean(is_unfamiliar[is_foreign])} if is_foreign.any() else {})


def measure_selection(collection: Collection, per_class: int, seed: int) -> Iterator[Measurement]:
    """Compare random labels with as many suggested ones, and with the whole loop."""
    count = per_class * len(set(collection.labels))
    order = np.random.default_rng(seed).permutation(len(collection.known))
    members = np.sort(order[: int(POOL_FRACTION * len(order))])
    batches = select_samples(collection.trial_runner.unlabelled_batches, members.tolist())
    pool = embed_pool(collection.runner, collection.recipe, batches)
    if pool.unreadable:
        raise SystemExit(f"{pool.unreadable[0]} is unreadable; remove it.")
    for name, chosen in {
        "random": order[:count],
        "suggest": members[suggest_indices(pool, count, seed=seed)],
        "loop": members[run_rounds(pool, collection.labels[members], count, seed)],
    }.items():
        trial = collection.run_trial(chosen.tolist(), members.tolist(), transductive=name == "loop")
        yield name, collection.summarise_trial(trial)


def run_rounds(pool: Pool, true_labels: np.ndarray, count: int, seed: int) -> list[int]:
    """Return the samples that successive calls of `dtex suggest` on one list choose."""
    labels: dict[int, str] = {}
    for round_indices in np.array_split(range(count), ROUND_COUNT):
        predictions = predict_pool(pool, labels, seed) if labels else None
        indices = suggest_indices(pool, len(round_indices), labels, (), predictions, seed)
        labels |= {index: str(true_labels[index]) for index in indices}
    return list(labels)


def measure_self_training(
    collection: Collection, per_class: int, seed: int, methods: Sequence[str]
) -> Iterator[Measurement]:
    """Compare training with and without each kind of pool, on the same labels."""
    train, test = draw_split(collection.known, per_class, seed, 0)
    pools = {
        "unlabelled": test,
        "tinted": test,
        "imbalanced": draw_imbalanced(collection.labels, np.array(test), seed),
        "foreign": draw_with_foreign(test, collection.foreign_indices, seed),
    }
    baseline = collection.run_trial(train, test + collection.foreign_indices)
    for name in methods:
        known_indices = [index for index in pools[name] if index < len(collection.known)]
        yield BASELINES[name], collection.summarise_trial(baseline, known_indices)
        yield name, collection.summarise_trial(collection.run_trial(train, pools[name], transductive=True))


def draw_imbalanced(labels: np.ndarray, indices: IntArray, seed: int) -> list[int]:
    """Keep a fraction of each class, in a geometric series from all to one twentieth."""
    generator = np.random.default_rng(seed)
    classes = generator.permutation(np.unique(labels))
    drawn = []
    for label, fraction in zip(classes, np.geomspace(1, 1 / IMBALANCE, len(classes)), strict=True):
        members = generator.permutation(indices[labels[indices] == label])
        drawn += members[: max(1, round(fraction * len(members)))].tolist()
    return drawn


def draw_with_foreign(indices: list[int], foreign_indices: list[int], seed: int) -> list[int]:
    """Return the largest pool of which a third is foreign."""
    generator = np.random.default_rng(seed)
    count = min(len(indices) // 2, len(foreign_indices))
    return [
        *generator.permutation(indices)[: 2 * count].tolist(),
        *generator.permutation(foreign_indices)[:count].tolist(),
    ]


def tint_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Give each image one of a few colours, at random, in place of its own."""
    generator = np.random.default_rng(0)
    tinted = []
    for sample in samples:
        grey = np.atleast_3d(read_image(sample.path)).mean(axis=2, keepdims=True)
        tinted.append(replace(sample, array=(255 * grey * generator.choice(TINTS)).astype(np.uint8)))
    return tinted


def open_collection(
    runner: Runner, preset: str, samples: Sequence[Sample], foreign: Sequence[Sample], directory: str
) -> Collection:
    """Scan the samples, and learn the dictionary that their trials share."""
    recipe = build_recipe(preset)
    known = select_readable(scan_samples(runner, samples, recipe))
    batches = create_extraction_batches([replace(sample, label=None) for sample in known], recipe)
    fit_encoder(runner, directory, recipe, batches)
    foreign = [replace(sample, label="(foreign)") for sample in foreign]
    scanned_foreign = select_readable(scan_samples(runner, foreign, recipe))
    return Collection(runner, build_recipe(preset, {"dictionary": directory}), known, scanned_foreign)


def measure_directory(runner: Runner, arguments: argparse.Namespace, specification: str) -> Iterator[Measurement]:
    """Run the chosen methods on one collection, for each seed."""
    path, _, per_class = specification.rpartition(":")
    samples = collect_samples(path, labelled=True).samples
    foreign = collect_samples(arguments.foreign).samples if "foreign" in arguments.methods else []
    foreign = [
        foreign[index] for index in np.random.default_rng(0).permutation(len(foreign))[: arguments.foreign_count]
    ]
    plain_methods = [name for name in ("unlabelled", "imbalanced", "foreign") if name in arguments.methods]
    with tempfile.TemporaryDirectory() as directory:
        if set(arguments.methods) != {"tinted"}:
            collection = open_collection(runner, arguments.preset, samples, foreign, f"{directory}/plain")
            for seed in arguments.seeds:
                if "suggest" in arguments.methods:
                    yield from measure_selection(collection, int(per_class), seed)
                if plain_methods:
                    yield from measure_self_training(collection, int(per_class), seed, plain_methods)
        if "tinted" in arguments.methods:
            collection = open_collection(runner, arguments.preset, tint_samples(samples), [], f"{directory}/tinted")
            for seed in arguments.seeds:
                yield from measure_self_training(collection, int(per_class), seed, ["tinted"])


def main() -> None:
    """Print each collection's mean figures, and then the geometric mean of each method's error ratios."""
    methods = ["suggest", "unlabelled", "imbalanced", "foreign", "tinted"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("collections", nargs="+", metavar="DIRECTORY:LABELS")
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods, help="suggest includes the loop")
    parser.add_argument("--foreign", help="images of other classes, which the method foreign needs")
    parser.add_argument("--foreign-count", type=int, default=150)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    if "foreign" in arguments.methods and not arguments.foreign:
        parser.error("the method foreign needs --foreign")

    ratios = defaultdict(list)
    with ExecutionOptions(workers=arguments.workers).open_runner(ignore_progress) as runner:
        for specification in arguments.collections:
            results = defaultdict(list)
            for name, figures in measure_directory(runner, arguments, specification):
                results[name].append(figures)
            errors = {name: np.array([figures["error"] for figures in results[name]]) for name in results}
            print(Path(specification).name)
            for name, trials in results.items():
                cells = [f"{key} {np.mean([figures[key] for figures in trials]):.1%}" for key in trials[0]]
                if name in BASELINES:
                    ratios[name].append(errors[name].mean() / errors[BASELINES[name]].mean())
                    worst_change = 100 * np.max(errors[name] - errors[BASELINES[name]])
                    cells += [f"ratio {ratios[name][-1]:.2f}", f"worst seed {worst_change:+.1f} points"]
                print(f"  {name:20}", ", ".join(cells), flush=True)
    for name, values in ratios.items():
        print(f"{name} against {BASELINES[name]}: {gmean(values):.2f}")


if __name__ == "__main__":
    main()
