"""Adding samples to a model, correcting their labels, and removing samples or classes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dtex.config.overrides import find_closest_name
from dtex.datasets.labels import adopt_labels, check_confusable_labels, match_spelling
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.io.path_lookup import normalise_text
from dtex.model.reader import Model
from dtex.model.records import Record
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import (
    EXPLICIT_GROUP_PREFIX,
    scan_samples,
    select_readable,
    select_unreadable,
)
from dtex.redaction import redact_url
from dtex.tasks.inputs import Dataset
from dtex.tasks.label_types import format_label
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.retraining import update_model
from dtex.tasks.training.sampling import list_records
from dtex.tasks.training.train import TrainingResult, check_classes


def add_samples(
    runner: Runner,
    model: Model,
    dataset: Dataset,
    parameters: TilingParameters,
    arrays: Mapping[str, Any] = frozendict(),
) -> TrainingResult:
    """Add labelled samples, of known classes or new ones, to a model in its directory.

    Parameters
    ----------
    runner : Runner
    model : Model
    dataset : Dataset
        Labelled samples. One that the model holds already is skipped, or takes the new label.
    parameters : TilingParameters
    arrays : mapping of str to array-like
        The model's in-memory training images, by digest.

    Returns
    -------
    TrainingResult

    Raises
    ------
    InputError
        If a label does not fit the model, or its training images are needed and missing. The model is then unchanged.
    """
    records = list_records(model)
    samples = _convert_labels(model, dataset)
    scanned = scan_samples(runner, samples, model.manifest.recipe, parameters.tiles, thumbnails=True)
    check_classes(scanned, model.classes)
    added_samples = _inherit_groups(records, select_readable(scanned))
    _check_same_tiles(records, added_samples)

    given_entries = {(record.key, record.label) for record in records if not record.is_inferred}
    new_samples = [
        sample for sample in added_samples if ((sample.digest, sample.box), sample.label) not in given_entries
    ]
    added_entries = {((sample.digest, sample.box), sample.label) for sample in added_samples}
    added_keys = {key for key, _ in added_entries}

    def is_relabelled(record: Record) -> bool:
        return record.key in added_keys and (record.key, record.label) not in added_entries

    def is_retained(record: Record) -> bool:
        return record.key not in added_keys or not (record.is_inferred or is_relabelled(record))

    result = TrainingResult(model, [], arrays)
    if new_samples or not all(map(is_retained, records)):
        result = update_model(runner, model, is_retained, arrays, added_samples, new_samples)
    unreadable = select_unreadable(scanned) + result.unreadable
    return result._replace(unreadable=unreadable, relabelled_count=sum(map(is_relabelled, records)))


def remove_samples(
    runner: Runner,
    model: Model,
    labels: Collection[Any] = (),
    images: Sequence[Sample] = (),
    arrays: Mapping[str, Any] = frozendict(),
) -> TrainingResult:
    """Remove classes and images, and what the model learned from them, in its directory.

    Parameters
    ----------
    runner : Runner
    model : Model
    labels : collection
        The classes to remove.
    images : sequence of Sample
        The images to remove, with their copies and tiles. One that is missing or has changed is matched by its path.
    arrays : mapping of str to array-like
        As in `add_samples`.

    Returns
    -------
    TrainingResult

    Raises
    ------
    InputError
        If a label or an image is unknown, no class would remain, or the training images are needed and missing.
    """
    names = [match_spelling(format_label(label, model.manifest.label_type), model.classes) for label in labels]
    for name in names:
        if name not in model.classes:
            raise InputError(
                f"The model has no class {name!r}; did you mean {find_closest_name(name, model.classes)!r}?"
            )
    if not names and not images:
        return TrainingResult(model, [], arrays)
    records = list_records(model)
    removed_digests = _find_digests(runner, model, images) if images else set()

    def is_retained(record: Record) -> bool:
        return record.label not in names and record.digest not in removed_digests

    if not any(is_retained(record) and not record.is_inferred for record in records):
        removed = [*names, *(image.name for image in images)]
        raise InputError(f"Removing {removed} would remove every class; delete the model's directory instead.")
    return update_model(runner, model, is_retained, arrays)


def _find_digests(runner: Runner, model: Model, images: Sequence[Sample]) -> set[str]:
    """Return the digests under which the model holds these images: by content, or else by path, or else by name."""
    digests_by_key: dict[tuple[str, str], set[str]] = defaultdict(set)
    for record in list_records(model):
        digests_by_key["digest", record.digest].add(record.digest)
        digests_by_key["location", normalise_text(record.location or "")].add(record.digest)
        digests_by_key["name", normalise_text(record.name)].add(record.digest)
    digests = set()
    for image in scan_samples(runner, images, model.manifest.recipe):
        keys = [("digest", image.digest)] if isinstance(image, ScannedSample) else []
        if image.array is None:
            keys += [("location", normalise_text(redact_url(image.path))), ("name", normalise_text(image.name))]
        key = next((key for key in keys if key in digests_by_key), None)
        if key is None:
            raise InputError(f"The model holds no image with the content or the path of {image}; check --image.")
        digests |= digests_by_key[key]
    return digests


def _convert_labels(model: Model, dataset: Dataset) -> list[Sample]:
    """Spell the labels as the model stores them. Text, as from a directory's name, is parsed as the model's type."""
    label_type = model.manifest.label_type
    if dataset.label_type not in (label_type, "str"):
        raise InputError(f"y must be of type {label_type}, like the model's labels; got type {dataset.label_type}.")
    samples = [replace(sample, label=format_label(sample.label, label_type)) for sample in dataset.samples]
    samples = adopt_labels(samples, model.classes)
    stored_groups = (record.group.removeprefix(EXPLICIT_GROUP_PREFIX) for record in list_records(model))
    group_spellings = {normalise_text(group): group for group in stored_groups}
    samples = [replace(sample, group=group_spellings.get(sample.group or "", sample.group)) for sample in samples]
    new_labels = sorted({sample.label or "" for sample in samples}.difference(model.classes))
    # A model that Python wrote in format 1 may have labels that differ only in case.
    known_labels = {label.casefold(): label for label in model.classes}.values()
    check_confusable_labels([*known_labels, *new_labels])
    return samples


def _inherit_groups(records: Sequence[Record], samples: Sequence[ScannedSample]) -> list[ScannedSample]:
    """Keep a relabelled sample in the group that it was given, unless it is given another."""
    group_ids = {record.key: record.group for record in records if record.group.startswith(EXPLICIT_GROUP_PREFIX)}
    return [
        replace(sample, group=group_id.removeprefix(EXPLICIT_GROUP_PREFIX), group_id=group_id)
        if sample.group is None and (group_id := group_ids.get((sample.digest, sample.box)))
        else sample
        for sample in samples
    ]


def _check_same_tiles(records: Sequence[Record], samples: Sequence[ScannedSample]) -> None:
    """Raise InputError for a new label that would leave an image's tiles, or the full image, under the old one."""
    held_records = defaultdict(list)
    for record in records:
        if not record.is_inferred:
            held_records[record.digest].append(record)
    for sample in samples:
        held = held_records.get(sample.digest, [])
        is_cut_differently = all(bool(record.box) != bool(sample.box) for record in held)
        if held and is_cut_differently and all(record.label != sample.label for record in held):
            raise InputError(
                f"The model holds {sample.name!r} as {held[0].label!r}, {'in' if held[0].box else 'without'} tiles; "
                "to relabel it give the --tiles of its training, or first run `dtex remove --image`."
            )
