"""Changing the samples of a model, with the result of training afresh.

Where the model's images can be found, it is trained on them again. Otherwise, and for a small change to a large
model, their features are reconstructed from the memory bank, and all but the extractors is fitted again.
Inferred samples return to a pool, because their labels rest on the given ones.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dtex.classifiers.projection import is_projection_invertible
from dtex.config.pixel_size import PixelSize
from dtex.datasets.listing import make_natural_sort_key
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.images.geometry import Box
from dtex.images.value_range import merge_value_ranges
from dtex.io import paths
from dtex.model.reader import Model
from dtex.model.records import Record
from dtex.model.writer import open_model_writer
from dtex.pipeline.extraction import View, create_extraction_batches
from dtex.pipeline.reading import ScannedSample, choose_probe_paths
from dtex.pipeline.scanning import (
    EXPLICIT_GROUP_PREFIX,
    ScanResult,
    assign_groups,
    scan_samples,
    select_readable,
    select_unreadable,
)
from dtex.tasks.training.assembly import build_model
from dtex.tasks.training.extractors import select_view_names
from dtex.tasks.training.regions import extract_quadrants, get_region_model, needs_regions
from dtex.tasks.training.sampling import find_multi_group_indices, list_records
from dtex.tasks.training.train import TrainingResult, check_classes, omit_samples, train_scanned_samples
from dtex.tasks.training.training_set import TrainingSet, extract_training_set, reconstruct_training_set

# A model of more samples than this keeps its extractors, unless more than this fraction of the samples changes.
_MAX_ALWAYS_RETRAINED_SAMPLES = 2000
_MAX_INCREMENTAL_FRACTION = 0.1
_PROBE_COUNT = 3
_MISSING_IMAGES = "the earlier inferred labels were dropped, because the images that must confirm them are missing"

_logger = logging.getLogger(__name__)


def update_model(
    runner: Runner,
    model: Model,
    is_retained: Callable[[Record], bool],
    arrays: Mapping[str, Any],
    added_samples: Sequence[ScannedSample] = (),
    new_samples: Sequence[ScannedSample] = (),
) -> TrainingResult:
    """Replace a model, in its directory, by one of its retained samples and of new ones.

    Parameters
    ----------
    runner : Runner
    model : Model
    is_retained : callable
        Whether a sample stays in the model.
    arrays : mapping of str to array-like
        The model's in-memory training images, by digest.
    added_samples : sequence of ScannedSample
        Those that the user gave. One that the model holds shows where its image is now.
    new_samples : sequence of ScannedSample
        Those of `added_samples` to add.

    Returns
    -------
    TrainingResult

    Raises
    ------
    InputError
        If the training images are needed and missing. The model is then unchanged.
    """
    manifest = model.manifest
    records = list_records(model)
    retained_records = [record for record in records if is_retained(record)]
    given_records = [record for record in retained_records if not record.is_inferred]
    inferred_records = [record for record in retained_records if record.is_inferred]
    arrays = {
        **{record.digest: arrays[record.digest] for record in retained_records if record.digest in arrays},
        **{sample.digest: sample.array for sample in added_samples if sample.array is not None},
    }
    requirement = _explain_need_for_images(model, given_records, new_samples)
    changed_count = len(new_samples) + len(records) - len(retained_records)
    is_small_change = len(records) > max(_MAX_ALWAYS_RETRAINED_SAMPLES, changed_count / _MAX_INCREMENTAL_FRACTION)
    if requirement or inferred_records or not is_small_change:
        old_samples = _scan_located(runner, model, _locate_images(given_records, added_samples, arrays))
        missing = select_unreadable(old_samples)
        if not missing:
            _logger.info("Training again on %d earlier and %d new samples", len(old_samples), len(new_samples))
            samples = assign_groups([*select_readable(old_samples), *new_samples])
            samples.sort(key=lambda sample: make_natural_sort_key(sample.label or ""))
            located = [entry for entry in _locate_images(inferred_records, (), arrays) if _is_present(entry[0])]
            pool = select_readable(_scan_located(runner, model, located))
            result = train_scanned_samples(
                runner, model.directory, manifest.recipe, samples, manifest.label_type, pool, model
            )
            return result._replace(refusal_reason=_MISSING_IMAGES) if inferred_records and not pool else result
        if requirement:
            raise InputError(
                f"The model is unchanged: {requirement}, so it needs its training images, but cannot use {missing[0]} "
                f"({missing[0].error_message}). Restore them, or train again."
            )
    _logger.info("Refitting from the memory bank, without the earlier training images")
    updated, unreadable = _refit_without_images(runner, model, new_samples, is_retained)
    return TrainingResult(updated, unreadable, arrays, _MISSING_IMAGES if inferred_records else None)


def _explain_need_for_images(
    model: Model, retained_records: Sequence[Record], new_samples: Sequence[ScannedSample]
) -> str | None:
    """Return why the memory bank cannot stand in for the training images, or None if it can."""
    manifest = model.manifest
    if any(sample.has_colour for sample in new_samples) and len(manifest.views) < len(manifest.recipe.views):
        return "it was trained on grey images and the new ones have colour"
    if not all(is_projection_invertible(manifest.recipe.views[name]) for name in manifest.views):
        return "its projection (map=lmnn with scorer=lc-crc) cannot be inverted"
    is_calibrated_by_groups = manifest.calibration.held_out_count and not manifest.region_shards
    if is_calibrated_by_groups and not new_samples and not find_multi_group_indices(retained_records):
        return "no remaining class has a second group to calibrate with"
    return None


def _locate_images(
    records: Sequence[Record], added_samples: Sequence[ScannedSample], arrays: Mapping[str, Any]
) -> list[tuple[Sample, str]]:
    """Return the sample that each record should be read from, and the digest that it should have."""
    added_paths = {sample.digest: sample.path for sample in added_samples if sample.array is None}
    # A project that was moved with its images still has them under the names that were typed.
    uses_locations = any(_is_present(Sample(record.location or "", record.name)) for record in records[:_PROBE_COUNT])
    located = []
    for record in records:
        stored_path = record.location if uses_locations and record.location else paths.make_absolute(record.name)
        has_explicit_group = record.group.startswith(EXPLICIT_GROUP_PREFIX)
        sample = Sample(
            path=f"array {record.digest}" if record.digest in arrays else added_paths.get(record.digest, stored_path),
            name=record.name,
            label=None if record.is_inferred else record.label,
            group=record.group.removeprefix(EXPLICIT_GROUP_PREFIX) if has_explicit_group else None,
            box=Box(*record.box) if record.box else None,
            array=arrays.get(record.digest),
            channels=tuple(record.channels) if record.channels else None,
            pixel_size=PixelSize(*record.pixel_size) if record.pixel_size else None,
        )
        located.append((sample, record.digest))
    return located


def _is_present(sample: Sample) -> bool:
    return all(map(paths.is_readable, choose_probe_paths([sample])))


def _scan_located(runner: Runner, model: Model, located: Sequence[tuple[Sample, str]]) -> list[ScanResult]:
    """Scan the samples of `_locate_images`. The result has an unreadable one if an image is missing or has changed."""
    samples = [sample for sample, _ in located]
    for sample in samples[:: len(samples) // _PROBE_COUNT + 1]:
        if not _is_present(sample):
            return [sample.mark_unreadable("it is missing or cannot be read")]
    scanned = scan_samples(runner, samples, model.manifest.recipe, thumbnails=True)
    return [
        result.mark_unreadable("it has changed")
        if isinstance(result, ScannedSample) and result.digest != digest
        else result
        for result, (_, digest) in zip(scanned, located, strict=True)
    ]


def _refit_without_images(
    runner: Runner, model: Model, new_samples: Sequence[ScannedSample], is_retained: Callable[[Record], bool]
) -> tuple[Model, list[UnreadableSample]]:
    """Refit on the retained samples whose labels were given, and on the new ones."""
    manifest = model.manifest
    recipe = manifest.recipe
    normalisation = manifest.normalisation
    if normalisation.uses_declared_depth and normalisation.value_range is None:
        value_range = merge_value_ranges(sample.value_range for sample in new_samples)
        normalisation = normalisation._replace(value_range=value_range)
    with (
        open_model_writer(model.directory, model) as writer,
        runner.require_paths(readable=choose_probe_paths(new_samples), writable=[model.directory]),
    ):
        training_set = reconstruct_training_set(
            runner, model, lambda record: is_retained(record) and not record.is_inferred
        )
        has_colour = training_set.has_colour or any(sample.has_colour for sample in new_samples)
        views = [
            View.from_recipe(recipe, name, model.directory, manifest.views[name].learned, normalisation)
            for name in select_view_names(recipe, has_colour)
        ]
        batches = create_extraction_batches(new_samples, recipe)
        added, unreadable = extract_training_set(runner, views, batches, [sample.thumbnail for sample in new_samples])
        check_classes(unreadable, [*model.classes, *(record.label for record in added.records)])
        training_set += added
        regions = TrainingSet()
        if needs_regions(training_set.records):
            # A quadrant has its image's digest, but its own box.
            entries = {(record.digest, record.label) for record in training_set.records}
            regions = reconstruct_training_set(
                runner, get_region_model(model), lambda record: (record.digest, record.label) in entries
            )
            regions += extract_quadrants(runner, recipe, views, omit_samples(new_samples, unreadable))
        updated = build_model(runner, writer, recipe, views, training_set, regions, manifest.label_type)
        # Format 1 does not record the shapes of full images.
        tile = updated.tile if manifest.tile else None
        return writer.commit_manifest(updated.model_copy(update={"tile": tile})), unreadable
