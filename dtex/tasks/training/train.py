"""Training a model: scan, fit the extractors, extract, fit the projections, write the shards, calibrate, commit."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError
from dtex.execution.batches import Batch, list_selected_samples
from dtex.execution.runner import Runner
from dtex.model.reader import Model
from dtex.model.writer import check_writable, copy_model, open_model_writer
from dtex.pipeline.extraction import View, create_extraction_batches
from dtex.pipeline.reading import ScannedSample, choose_probe_paths
from dtex.pipeline.scanning import adopt_image_settings, scan_samples, select_readable, select_unreadable
from dtex.tasks.inputs import Dataset
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.assembly import build_model
from dtex.tasks.training.encoder import copy_views, open_scratch_directory
from dtex.tasks.training.extractors import fit_views
from dtex.tasks.training.regions import extract_quadrants, needs_regions
from dtex.tasks.training.self_training import correct_confidence, extract_inferred_set, infer_samples
from dtex.tasks.training.training_set import TrainingSet, extract_training_set
from dtex.tasks.unlabelled import scan_unlabelled

MAX_CLASSES = 10_000


class TrainingResult(NamedTuple):
    """The result of training or updating a model.

    Attributes
    ----------
    model : Model
        The committed model.
    unreadable : list of UnreadableSample
        The samples that were left out.
    arrays : mapping of str to array-like
        The in-memory training images, by digest.
    refusal_reason : str or None
        Why the model has no inferred labels, although there were unlabelled samples.
    relabelled_count : int
        The samples that the model held under another label.
    """

    model: Model
    unreadable: list[UnreadableSample]
    arrays: Mapping[str, Any] = frozendict()
    refusal_reason: str | None = None
    relabelled_count: int = 0


def train_model(
    runner: Runner,
    location: object,
    recipe: Recipe,
    dataset: Dataset,
    parameters: TilingParameters,
    unlabelled: Dataset | None = None,
) -> TrainingResult:
    """Train on labelled samples, leaving out those that cannot be read.

    Parameters
    ----------
    runner : Runner
    location : path or URL
        A new or empty directory, or a model to replace.
    recipe : Recipe
    dataset : Dataset
        Labelled samples.
    parameters : TilingParameters
    unlabelled : Dataset, optional
        A pool to learn from by self-training. Its labels are ignored, and it may include the labelled samples.

    Returns
    -------
    TrainingResult

    Raises
    ------
    InputError
        If `location` cannot be written, or a class or the pool has no readable sample.
    """
    check_writable(location)
    scanned = scan_samples(runner, dataset.samples, recipe, parameters.tiles, thumbnails=True)
    check_classes(scanned)
    pool = scan_unlabelled(runner, unlabelled.samples, recipe, parameters.tiles) if unlabelled else []
    result = train_scanned_samples(
        runner, location, recipe, select_readable(scanned), dataset.label_type, select_readable(pool)
    )
    return result._replace(unreadable=select_unreadable([*scanned, *pool]) + result.unreadable)


def train_scanned_samples(
    runner: Runner,
    location: object,
    recipe: Recipe,
    samples: Sequence[ScannedSample],
    label_type: str,
    pool: Sequence[ScannedSample] = (),
    base: Model | None = None,
) -> TrainingResult:
    """Train on samples that have thumbnails, and on any pool of samples without labels. See `train_batches`."""
    batches = create_extraction_batches(samples, recipe)
    thumbnails = [sample.thumbnail for sample in samples]
    if pool:
        pool_batches = create_extraction_batches(pool, recipe)
        result = train_with_pool(runner, location, recipe, batches, pool_batches, thumbnails, label_type, base)
    else:
        result = TrainingResult(*train_batches(runner, location, recipe, batches, thumbnails, label_type, base))
    arrays = {sample.digest: sample.array for sample in (*samples, *pool) if sample.array is not None}
    return result._replace(arrays=arrays)


def train_batches(
    runner: Runner,
    location: object,
    recipe: Recipe,
    batches: Sequence[Batch[ScannedSample]],
    thumbnails: Sequence[bytes] = (),
    label_type: str = "str",
    base: Model | None = None,
) -> tuple[Model, list[UnreadableSample]]:
    """Train on the batches' selected samples, and return the model and the samples that had no features.

    `base` is the model at `location` that this one updates. The commit fails if another job has replaced it.
    """
    samples = list_selected_samples(batches)
    recipe = adopt_image_settings(recipe, samples)
    with (
        open_model_writer(location, base) as writer,
        runner.require_paths(readable=choose_probe_paths(samples), writable=[writer.directory]),
    ):
        views = fit_views(runner, writer, recipe, samples, base)
        training_set, regions, unreadable = _extract_labelled(runner, recipe, views, batches, thumbnails)
        manifest = build_model(runner, writer, recipe, views, training_set, regions, label_type)
        return writer.commit_manifest(manifest), unreadable


def train_with_pool(
    runner: Runner,
    location: object,
    recipe: Recipe,
    batches: Sequence[Batch[ScannedSample]],
    pool_batches: Sequence[Batch[ScannedSample]],
    thumbnails: Sequence[bytes] = (),
    label_type: str = "str",
    base: Model | None = None,
) -> TrainingResult:
    """Train as `train_batches` does, and again with inferred samples. If there are none, the first model is kept."""
    with (
        open_model_writer(location, base) as writer,
        runner.require_paths(writable=[writer.directory]),
        open_scratch_directory(runner) as directory,
    ):
        base_copy = copy_model(base, directory) if base else None
        supervised, unreadable = train_batches(runner, directory, recipe, batches, thumbnails, label_type, base_copy)
        inferred = infer_samples(runner, supervised, batches, pool_batches, is_update=base is not None)
        unreadable += inferred.unreadable
        if inferred.refusal_reason:
            model = copy_model(supervised, location, base)
            return TrainingResult(model, unreadable, refusal_reason=inferred.refusal_reason)

        recipe = supervised.manifest.recipe
        views = copy_views(writer, recipe, supervised)
        training_set, regions, _ = _extract_labelled(runner, recipe, views, batches, thumbnails)
        training_set += extract_inferred_set(runner, views, inferred, has_thumbnails=bool(thumbnails))
        manifest = build_model(runner, writer, recipe, views, training_set, regions, label_type)
        manifest = correct_confidence(runner, Model(writer.directory, manifest), inferred)
        return TrainingResult(writer.commit_manifest(manifest), unreadable)


def _extract_labelled(
    runner: Runner,
    recipe: Recipe,
    views: Sequence[View],
    batches: Sequence[Batch[ScannedSample]],
    thumbnails: Sequence[bytes],
) -> tuple[TrainingSet, TrainingSet, list[UnreadableSample]]:
    """Return the training set, its regions if it needs them, and the samples that had no features."""
    training_set, unreadable = extract_training_set(runner, views, batches, thumbnails)
    check_classes(unreadable, {record.label for record in training_set.records})
    regions = TrainingSet()
    if needs_regions(training_set.records):
        regions = extract_quadrants(runner, recipe, views, omit_samples(list_selected_samples(batches), unreadable))
    return training_set, regions, unreadable


def omit_samples(samples: Sequence[ScannedSample], unreadable: Sequence[UnreadableSample]) -> list[ScannedSample]:
    """Return the samples that are not among `unreadable`."""
    unreadable_keys = {(sample.path, sample.box) for sample in unreadable}
    return [sample for sample in samples if (sample.path, sample.box) not in unreadable_keys]


def check_classes(samples: Sequence[Sample], known_labels: Collection[str] = ()) -> None:
    """Raise InputError unless each class has a readable sample, as those in `known_labels` have."""
    readable_labels = {*known_labels, *(sample.label for sample in select_readable(samples))}
    for sample in select_unreadable(samples):
        if sample.label not in readable_labels:
            raise InputError(
                f"The class {sample.label!r} has no usable image ({sample}: {sample.error_message}); "
                "add one or remove the class."
            )
    if len(readable_labels) > MAX_CLASSES:
        raise InputError(f"{len(readable_labels):,} classes are over the limit of {MAX_CLASSES:,}; check the labels.")
