"""Train on 5 images for each class of KNOWN, and measure how many of its other images, and of OTHERS', are flagged."""

from collections import defaultdict

import click
import numpy as np
from real_data import scan_dataset

from dtex.config.overrides import build_recipe
from dtex.execution.connection import ExecutionOptions
from dtex.pipeline.extraction import create_extraction_batches
from dtex.tasks.classification import ClassificationParameters, classify_samples
from dtex.tasks.evaluation.splits import draw_split
from dtex.tasks.training.encoder import open_scratch_directory
from dtex.tasks.training.train import train_batches

TRAIN_PER_CLASS = 5


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA")
@click.argument("known_name", metavar="KNOWN")
@click.argument("other_names", metavar="OTHERS...", nargs=-1, required=True)
@click.option("--preset", default="default")
@click.option("--trials", "trial_count", default=5)
@click.option("--known-count", default=200, help="The most test images of KNOWN in a trial.")
@click.option("--other-count", default=20, help="The most images of each other data set in a trial.")
@click.option("--seed", default=0)
@click.option("--workers", "worker_count", type=int)
def main(
    data_directory: str,
    known_name: str,
    other_names: tuple[str, ...],
    preset: str,
    trial_count: int,
    known_count: int,
    other_count: int,
    seed: int,
    worker_count: int | None,
) -> None:
    """Print the fraction of each data set's images that is unfamiliar at the default threshold."""
    recipe = build_recipe(preset, seed=seed)
    generator = np.random.default_rng(seed)
    flags = defaultdict(list)
    with ExecutionOptions(workers=worker_count).open_runner() as runner, open_scratch_directory(runner) as directory:
        known = scan_dataset(runner, data_directory, known_name)
        others = {name: scan_dataset(runner, data_directory, name) for name in other_names}
        for trial_index in range(trial_count):
            split = draw_split(known, TRAIN_PER_CLASS, seed, trial_index)
            batches = create_extraction_batches([known[index] for index in split.train], recipe)
            model, _ = train_batches(runner, directory, recipe, batches)
            for name, samples in ({"known": [known[index] for index in split.test]} | others).items():
                indices = generator.permutation(len(samples))[: known_count if name == "known" else other_count]
                chosen = [samples[index] for index in sorted(indices)]
                decisions = classify_samples(runner, model, chosen, ClassificationParameters()).decisions
                flags[name] += [status == "unfamiliar" for status in decisions.statuses]
    print("; ".join(f"{name} {np.mean(values):.3f}" for name, values in flags.items()))


if __name__ == "__main__":
    main()
