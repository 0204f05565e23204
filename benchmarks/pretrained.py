"""Time the `pretrained` preset from file to label, and the DINOv2 probe from file to features, on one thread."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import torch
from probes import BACKBONES, create_probe_extractor

from dtex.config.overrides import build_recipe
from dtex.config.recipe import Recipe
from dtex.datasets.synthetic import write_collection
from dtex.execution.connection import ExecutionOptions
from dtex.features.backbone.network import select_device_and_dtype
from dtex.tasks.classification import ClassificationParameters, classify_samples
from dtex.tasks.inputs import Dataset, collect_samples
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.train import train_model

PROBE_BATCH_SIZES = (1, 8)


def generate_dataset(directory: Path, sample_indices: range, image_size: int) -> Dataset:
    """Write six synthetic classes to `directory`, and return their samples."""
    write_collection(directory, classes=6, samples=sample_indices, height=image_size, width=image_size)
    return collect_samples(directory, labelled=True)


def measure_seconds(workload: Callable[[], object]) -> float:
    """Return the wall time of `workload` on a machine with a GPU, and otherwise its CPU time."""
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    start_time = clock()
    workload()
    return clock() - start_time


def measure_milliseconds(
    recipe: Recipe, extract_baseline: Callable[..., object], image_size: int
) -> tuple[float, float]:
    """Return the minimum time for an image of dtex and of the probe, which runs with each of `PROBE_BATCH_SIZES`."""
    parameters = ClassificationParameters()
    baseline_seconds = []
    dtex_seconds = []
    with tempfile.TemporaryDirectory() as scratch, ExecutionOptions("threads", workers=1).open_runner() as runner:
        training_set = generate_dataset(Path(scratch, "train"), range(2), image_size)
        model = train_model(runner, Path(scratch, "model"), recipe, training_set, TilingParameters()).model
        # These are too few for the feature cache, so each run extracts their features again.
        samples = generate_dataset(Path(scratch, "test"), range(2, 6), image_size).samples
        for batch_size in PROBE_BATCH_SIZES:
            baseline_seconds.append(measure_seconds(partial(extract_baseline, samples, batch_size)))
            dtex_seconds.append(measure_seconds(partial(classify_samples, runner, model, samples, parameters)))
    return 1000 * min(dtex_seconds) / len(samples), 1000 * min(baseline_seconds) / len(samples)


@click.command(help=__doc__)
@click.option(
    "--side", "image_sizes", type=int, multiple=True, default=(200, 350, 500), help="The images' size. Repeatable."
)
@click.option(
    "--precision",
    type=click.Choice(["auto", "float32", "bfloat16"]),
    help="The precision of both methods. By default, the preset has its own and the probe has auto.",
)
@click.option("--backbone", default=BACKBONES["dinov2"], help="The model name or directory of both methods.")
def main(image_sizes: tuple[int, ...], precision: str | None, backbone: str) -> None:
    """Print both methods' times at each size."""
    recipe = build_recipe("pretrained", {"backbone": backbone} | ({"precision": precision} if precision else {}))
    extract_baseline = create_probe_extractor("dinov2", backbone, precision or "auto")
    device, dtype = select_device_and_dtype(precision or "auto")
    for image_size in image_sizes:
        dtex_ms, baseline_ms = measure_milliseconds(recipe, extract_baseline, image_size)
        print(f"{image_size}×{image_size} images on {device} in {dtype} for the baseline:")
        print(
            f"dtex takes {dtex_ms:.0f} ms to the baseline's {baseline_ms:.0f} ms: "
            f"{dtex_ms / baseline_ms:.2f} times as long.",
            flush=True,
        )


if __name__ == "__main__":
    main()
