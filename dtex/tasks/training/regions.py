"""Disjoint regions of training images, which stand in for the held-out images that a small model lacks."""

from collections.abc import Sequence
from dataclasses import replace

from dtex.config.recipe import Recipe
from dtex.execution.runner import Runner
from dtex.images.tiling import Tiling
from dtex.model.reader import Model
from dtex.model.records import Record
from dtex.pipeline.extraction import View, create_extraction_batches
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import compute_min_size, format_box_group_id
from dtex.tasks.training.sampling import draw_balanced_indices, find_multi_group_indices
from dtex.tasks.training.training_set import TrainingSet, extract_training_set

MAX_SPLIT_SAMPLES = 64
# A projection fitted on fewer samples spans so few directions that any texture projects near the training images.
_MIN_SAMPLES_WITHOUT_REGIONS = 6
_QUADRANTS = Tiling(rows=2, columns=2)


def needs_regions(records: Sequence[Record]) -> bool:
    """Return whether the samples are too few to fit a projection, or have no second group in any class."""
    return len(records) < _MIN_SAMPLES_WITHOUT_REGIONS or not find_multi_group_indices(records)


def extract_quadrants(
    runner: Runner, recipe: Recipe, views: Sequence[View], samples: Sequence[ScannedSample]
) -> TrainingSet:
    """Extract the quadrants of up to `MAX_SPLIT_SAMPLES` samples. Each quadrant is a group of its own."""
    min_size = 2 * compute_min_size(recipe)
    candidates = [sample for sample in samples if min(sample.shape) >= min_size]
    chosen = draw_balanced_indices([sample.label for sample in candidates], MAX_SPLIT_SAMPLES, recipe.seed)
    quadrants = [
        replace(quadrant, group_id=format_box_group_id(quadrant))
        for index in chosen
        for quadrant in candidates[index].split_into_tiles(_QUADRANTS, *candidates[index].shape)
    ]
    regions, _ = extract_training_set(runner, views, create_extraction_batches(quadrants, recipe))
    return regions


def get_region_model(model: Model) -> Model:
    """Return the model with the regions of its training images as its memory bank."""
    return replace(model, manifest=model.manifest.model_copy(update={"shards": model.manifest.region_shards}))
