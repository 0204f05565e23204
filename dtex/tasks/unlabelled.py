"""Finding and scanning the inputs of tasks that need no labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.images.tiling import Tiling
from dtex.pipeline.scanning import ScanResult, scan_samples, select_readable, select_unreadable
from dtex.tasks.inputs import Dataset, DiscoveryOptions, collect_samples


def collect_unlabelled(images: Any, options: DiscoveryOptions) -> Dataset:
    """Find the pool that goes with some labelled images, without the options that find their labels and groups."""
    pool_options = options.model_copy(update=dict.fromkeys(("label_pattern", "label_column", "group_pattern")))
    try:
        return collect_samples(images, options=pool_options, array_prefix="unlabelled array")
    except InputError as error:
        raise InputError(f"In unlabelled (--unlabelled): {error}") from None


def collect_optionally_labelled(images: Any, labels: Any, groups: Any, options: DiscoveryOptions) -> Dataset:
    """Find samples as for training or, if none has a label, without labels. See `collect_samples`."""
    images = list(images) if isinstance(images, Iterator) else images
    try:
        return collect_samples(images, labels, groups, options, labelled=True)
    except InputError:
        dataset = collect_samples(images, labels, groups, options)
        if labels is not None or has_labels(dataset.samples):
            raise
        return dataset


def has_labels(samples: Sequence[Sample]) -> bool:
    """Return whether any sample has a label."""
    return any(sample.label for sample in samples)


def scan_unlabelled(
    runner: Runner, samples: Sequence[Sample], recipe: Recipe, tiling: Tiling | None
) -> list[ScanResult]:
    """Scan samples without their labels, such as directory names. Raise InputError if none is readable."""
    scanned = scan_samples(runner, [replace(sample, label=None) for sample in samples], recipe, tiling)
    if not select_readable(scanned):
        raise create_empty_pool_error(select_unreadable(scanned))
    return scanned


def create_empty_pool_error(unreadable: Sequence[UnreadableSample]) -> InputError:
    """Return the error for a pool of which every sample is unreadable."""
    return InputError(f"No unlabelled image is usable ({unreadable[0]}: {unreadable[0].error_message}); check them.")
