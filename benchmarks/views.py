"""Measure the accuracy of each view alone and of all the others, and the view's extraction time on one thread."""

import time
from functools import partial

import click
import numpy as np
from real_data import read_pixels, scan_dataset

from dtex.array_types import BoolArray, FloatArray
from dtex.classifiers.fusion import fuse_scores
from dtex.config.overrides import build_recipe
from dtex.execution.batches import create_batches
from dtex.execution.connection import ExecutionOptions
from dtex.execution.runner import Runner
from dtex.features.pyramid import ImagePyramid
from dtex.model.reader import Model
from dtex.pipeline.extraction import View, get_model_views
from dtex.pipeline.queries import create_query_blocks, extract_queries, select_feature_cache
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scoring import ViewScores, adjust_scores, score_block
from dtex.pipeline.search import search_shards
from dtex.tasks.evaluation.splits import draw_split
from dtex.tasks.training.train import train_batches

TRAIN_PER_CLASS = {"kth-tips": 10, "brodatz": 1, "uiuc-half": 5, "vistex": 8}
TIMING_STRIDE = 20  # one in this many test samples is timed


def measure_extraction_time(view: View, images: list[FloatArray]) -> float:
    """Return the mean CPU time to extract one image's queries in `view`, in milliseconds."""
    extractor = view.get_extractor()
    levels = view.settings.get_levels(queries=True)
    start_time = time.process_time()
    for image in images:
        extractor.extract_regions(ImagePyramid(image), levels)
    return 1000 * (time.process_time() - start_time) / len(images)


def compute_view_scores(runner: Runner, model: Model, samples: list[ScannedSample]) -> ViewScores:
    """Run the classification stages that precede fusion, and return each view's class scores."""
    batches = create_batches(samples)
    batch_size = max(len(batch.samples) for batch in batches)
    queries = runner.map_batches(partial(extract_queries, model, select_feature_cache(runner, batches), None), batches)
    blocks = create_query_blocks(runner, model, queries, batch_size)
    scores = runner.map_bags(score_block, blocks, search_shards(runner, model, blocks))
    return runner.join_bag("Scoring", scores, ViewScores.from_parts)


def compute_accuracy(model: Model, scores: ViewScores, true_labels: list[int], view_mask: BoolArray) -> float:
    """Return the accuracy of fusing only the views in `view_mask`, with the model's weights."""
    weights = np.array([model.manifest.views[name].weight for name in scores.view_names])
    # Only `sift` separates rotation-equivalent class pairs, so they are not equalised without it.
    has_sift = view_mask[scores.view_names.index("sift")]
    values = adjust_scores(model.manifest, scores) if has_sift else scores.values
    fused_scores = fuse_scores(values, np.where(view_mask, weights, 0))
    return np.mean(fused_scores.argmax(axis=1) == true_labels)


def report_views(runner: Runner, model: Model, samples: list[ScannedSample], *, include_accuracy: bool) -> None:
    """Print each active view's weight and extraction time and, optionally, its accuracies on `samples`."""
    view_names = model.manifest.active_views
    images = read_pixels(samples[::TIMING_STRIDE])
    if include_accuracy:
        true_labels = [model.classes.index(sample.label) for sample in samples]
        score_views = partial(compute_accuracy, model, compute_view_scores(runner, model, samples), true_labels)
        print(f"all views: {score_views(np.ones(len(view_names), bool)):.1%}")
    for view in get_model_views(model, view_names):
        milliseconds = min(measure_extraction_time(view, images) for _ in range(2))
        line = f"{view.name}: weight {model.manifest.views[view.name].weight:.2f}, {milliseconds:.1f} ms"
        if include_accuracy:
            view_mask = np.array(view_names) == view.name
            line += f", alone {score_views(view_mask):.1%}, without it {score_views(~view_mask):.1%}"
        print(line, flush=True)


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA")
@click.argument("dataset_names", nargs=-1, type=click.Choice(TRAIN_PER_CLASS))
@click.option("--preset", default="default")
@click.option("--accuracy/--no-accuracy", "include_accuracy", default=True)
def main(data_directory: str, dataset_names: tuple[str, ...], preset: str, include_accuracy: bool) -> None:
    """Train on one split of each dataset, and report on the model's views."""
    recipe = build_recipe(preset)
    with ExecutionOptions(workers=1).open_runner() as runner:
        for name in dataset_names or TRAIN_PER_CLASS:
            samples = scan_dataset(runner, data_directory, name)
            split = draw_split(samples, TRAIN_PER_CLASS[name], 0, 0)
            training_samples = [samples[index] for index in split.train]
            test_samples = [samples[index] for index in split.test]
            print(name, TRAIN_PER_CLASS[name])
            model_directory = runner.feature_cache.get_scratch_directory()
            try:
                model, _ = train_batches(runner, model_directory, recipe, create_batches(training_samples))
                report_views(runner, model, test_samples, include_accuracy=include_accuracy)
            finally:
                model_directory.remove()


if __name__ == "__main__":
    main()
