"""From a training set to a model: the memory bank, its indexes and the calibration."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

import dtex
from dtex.config.recipe import Recipe
from dtex.execution.runner import Runner
from dtex.model.manifest import FittedView, Manifest, Tile, TrainingStatistics
from dtex.model.reader import Model
from dtex.model.writer import ModelWriter
from dtex.pipeline.extraction import View
from dtex.tasks.training.calibration import calibrate_model
from dtex.tasks.training.held_out import score_training_set
from dtex.tasks.training.index_tuning import tune_indexes
from dtex.tasks.training.projections import fit_projections
from dtex.tasks.training.shards import write_shards
from dtex.tasks.training.training_set import TrainingSet


def build_model(
    runner: Runner,
    writer: ModelWriter,
    recipe: Recipe,
    views: Sequence[View],
    training_set: TrainingSet,
    regions: TrainingSet,
    label_type: str,
) -> Manifest:
    """Fit the projections, write the shards, tune the indexes and calibrate. The caller commits the manifest."""
    fitted_views = fit_projections(runner, writer, recipe, views, training_set, regions)
    manifest = write_memory_bank(runner, writer, recipe, views, fitted_views, training_set, regions, label_type)
    model = tune_indexes(runner, Model(writer.directory, manifest))
    return calibrate_model(runner, writer, model, score_training_set(runner, model, views, training_set)).manifest


def write_memory_bank(
    runner: Runner,
    writer: ModelWriter,
    recipe: Recipe,
    views: Sequence[View],
    fitted_views: Mapping[str, FittedView],
    training_set: TrainingSet,
    regions: TrainingSet,
    label_type: str,
) -> Manifest:
    """Write the shards under the fitted projections, and return an uncalibrated manifest."""
    statistics = training_set.statistics
    fields = {
        "written_by": f"dtex {dtex.__version__}",
        "recipe": recipe,
        "classes": dict(sorted(Counter(record.label for record in training_set.records).items())),
        "label_type": label_type,
        "training_statistics": TrainingStatistics(
            has_grey=any(sample.is_grey for sample in statistics),
            has_blank=any(sample.is_blank for sample in statistics),
            min_brightness=min(sample.brightness for sample in statistics),
            median_size=int(np.median([min(sample.height, sample.width) for sample in statistics])),
        ),
        "normalisation": views[0].normalisation,
        "tile": Tile.from_shapes([(sample.height, sample.width) for sample in statistics]),
        "views": fitted_views,
        "inferred_count": sum(record.is_inferred for record in training_set.records),
    }
    draft = Model(writer.directory, Manifest.model_construct(**fields, shards=()))  # type: ignore[arg-type]
    shards = write_shards(runner, writer, draft, views, training_set)
    region_shards = write_shards(runner, writer, draft, views, regions, first_index=len(shards))
    return Manifest.model_validate(fields | {"shards": shards, "region_shards": region_shards})
