"""From the images, labels and groups that any interface is given to a list of samples."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dtex.config.recipe import ChannelsSetting, PixelSizeSetting
from dtex.datasets.box_columns import BoxColumns
from dtex.datasets.discovery import filter_samples, find_samples
from dtex.datasets.image_lookup import ImageLookup
from dtex.datasets.labels import adopt_labels, check_confusable_labels, normalise_sample
from dtex.datasets.list_columns import ListOptions, select_columns
from dtex.datasets.packed_samples import PackedSamples
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError, UnreadableImageError
from dtex.images.geometry import Box
from dtex.io import paths
from dtex.io.path_lookup import normalise_text
from dtex.model.manifest import BaseManifest, Manifest
from dtex.model.reader import Model
from dtex.tasks.array_inputs import convert_image, list_images
from dtex.tasks.label_types import infer_label_type
from dtex.tasks.parameters import Parameters

_NUMBER_TYPES = frozendict(int=int, float=float)


class DiscoveryOptions(Parameters):
    """How paths become samples: the parameters of `find_samples`, and each sample's `channels` and `pixel_size`."""

    label_pattern: str | None = None
    group_pattern: str | None = None
    exclude: str | None = None
    encoding: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    channels: ChannelsSetting | None = None
    pixel_size: PixelSizeSetting | None = None

    def apply_image_options(self, samples: Iterable[Sample]) -> list[Sample]:
        """Return the samples with these channels and this pixel size."""
        if self.channels is None and self.pixel_size is None:
            return list(samples)
        return [replace(sample, channels=self.channels, pixel_size=self.pixel_size) for sample in samples]

    def find_packed_samples(self, source: str, *, labelled: bool) -> Sequence[Sample]:
        """Return the samples of a directory, glob, image or list, in a form that holds millions in little memory."""
        samples = find_samples(source, labelled=labelled, **self.model_dump(exclude={"channels", "pixel_size"}))
        if self.channels is None and self.pixel_size is None:
            return samples
        return PackedSamples(replace(sample, channels=self.channels, pixel_size=self.pixel_size) for sample in samples)


class Dataset(NamedTuple):
    """A task's input.

    Attributes
    ----------
    samples : list of Sample
        At least one. Their labels are text.
    label_type : {"str", "int", "float", "bool"}
        The type that the labels were given in.
    sources : list of str
        The directory, glob or list that the samples were found in, if any.
    """

    samples: list[Sample]
    label_type: str
    sources: list[str]

    @property
    def input_paths(self) -> list[str]:
        """The files that an output must not replace."""
        return [*self.sources, *(sample.path for sample in self.samples)]


def collect_samples(
    images: Any,
    labels: Any = None,
    groups: Any = None,
    options: DiscoveryOptions | None = None,
    *,
    labelled: bool = False,
    model: Model[BaseManifest] | None = None,
    array_prefix: str = "array",
) -> Dataset:
    """Validate a task's input without reading any image.

    Parameters
    ----------
    images : path, sequence, ndarray, Pillow image or DataFrame
        A directory, glob, image or list file; paths and in-memory images; one in-memory image; or a table with the
        columns of a list file.
    labels, groups : array-like of shape (image_count,), optional
        Only where `images` is not a path. A missing group is no group.
    options : DiscoveryOptions, optional
    labelled : bool
        Whether every sample needs a label.
    model : Model, optional
        The model that the samples are for, whose training size helps to recognise flattened images.
    array_prefix : str
        The start of the name of each in-memory image, which its index completes.

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If there is no sample, a label is missing, the lengths differ, or a pattern would replace `labels` or `groups`.
    """
    options = options or DiscoveryOptions()
    if isinstance(images, str | os.PathLike):
        if labels is not None or groups is not None:
            raise InputError(
                f"X={os.fspath(images)!r} is a path, which has its own labels and groups; leave out y and groups, "
                "or give a list of images."
            )
        source = os.fspath(images)
        return Dataset(list(options.find_packed_samples(source, labelled=labelled)), "str", [source])

    if labels is not None and options.label_pattern is not None:
        raise InputError(f"label_pattern={options.label_pattern!r} would replace y; give only one of them.")
    if groups is not None and options.group_pattern is not None:
        raise InputError(f"group_pattern={options.group_pattern!r} would replace groups; give only one of them.")
    boxes = None
    if hasattr(images, "columns"):
        requires_labels = labelled and labels is None and options.label_pattern is None
        images, table_labels, table_groups, boxes = _read_table(images, options, requires_labels)
        labels = table_labels if labels is None else labels
        groups = table_groups if groups is None else groups
    label_values = None if labels is None else _list_values("y", labels)
    label_count = None if label_values is None else len(label_values)
    has_bands = bool(options.channels or (model and model.manifest.recipe.channels))
    training_area = _get_training_area(model.manifest) if model and isinstance(model.manifest, Manifest) else None
    images = list_images(images, label_count, training_area, has_bands=has_bands)
    lookup = ImageLookup()
    samples = [_create_sample(index, image, array_prefix, lookup) for index, image in enumerate(images)]
    label_values = _check_length("y", label_values, len(samples))
    group_values = _check_length("groups", None if groups is None else _list_values("groups", groups), len(samples))
    samples = [
        normalise_sample(replace(sample, label=_format_value(label), group=_format_value(group), box=box))
        for sample, label, group, box in zip(
            samples, label_values, group_values, boxes or [None] * len(samples), strict=True
        )
    ]
    # Predictions must compare equal to the caller's labels, so each class keeps its first spelling.
    samples = adopt_labels(samples, _list_first_spellings(label_values))

    filtered = filter_samples(
        samples, label_pattern=options.label_pattern, group_pattern=options.group_pattern, exclude=options.exclude
    )
    retained_samples = {index: sample for index, sample in enumerate(filtered) if sample}
    if not retained_samples:
        raise InputError(f"X must hold at least one image that is not excluded; got len(X)={len(samples)}.")
    label_type = "str"
    if labelled:
        _check_labels(retained_samples, has_labels=labels is not None)
        if options.label_pattern is None:
            label_type = infer_label_type([label_values[index] for index in retained_samples])
    if label_type in _NUMBER_TYPES:  # so that True, 1 and 1.0 are one class
        convert_number = _NUMBER_TYPES[label_type]
        retained_samples = {
            index: replace(sample, label=str(convert_number(label_values[index])))
            for index, sample in retained_samples.items()
        }
    return Dataset(options.apply_image_options(retained_samples.values()), label_type, [])


def list_labels(labels: Any, image_count: int) -> list[Any]:
    """Return the values of `y` in their own types. Raise InputError unless there is a label for each image."""
    values = _check_length("y", _list_values("y", labels), image_count)
    for index, value in enumerate(values):
        _check_label_present(index, _format_value(value))
    return values


def _list_first_spellings(labels: Sequence[Any]) -> list[str]:
    """Return the first of each set of text labels that differ only in Unicode form."""
    return list({normalise_text(label): str(label) for label in reversed(labels) if isinstance(label, str)}.values())


def _get_training_area(manifest: Manifest) -> int:
    tile = manifest.tile
    return tile.height * tile.width if tile else manifest.training_statistics.median_size**2


def _create_sample(index: int, image: Any, array_prefix: str, lookup: ImageLookup) -> Sample:
    if isinstance(image, str | os.PathLike):
        return Sample(lookup.match_image(paths.make_absolute(os.fspath(image))), os.fspath(image))
    if _is_missing(image):
        raise InputError(f"Each element of X must be a path or an image; got X[{index}]={image!r}.")
    name = f"{array_prefix} {index}"
    try:
        return Sample(name, name, array=convert_image(image))
    except UnreadableImageError as error:
        # The empty array marks the sample as in-memory, so that no worker looks for a file of its name.
        return UnreadableSample(name, name, array=np.empty((0, 0)), error_message=str(error))


def _is_missing(value: Any) -> bool:
    """Recognise None, NaN, and pandas' NA and NaT, without importing pandas."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _format_value(value: Any) -> str | None:
    return None if _is_missing(value) or not str(value).strip() else str(value)


def _list_values(name: str, values: Any) -> list[Any]:
    array = np.asarray(values.tolist() if np.ma.isMaskedArray(values) else values, dtype=object)  # masked is None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must have one value for each image; got {name} of shape {array.shape}.")
    return array.tolist()


def _check_length(name: str, values: list[Any] | None, image_count: int) -> list[Any]:
    if values is not None and len(values) != image_count:
        raise InputError(f"len({name}) must equal len(X); got len({name})={len(values)} and len(X)={image_count}.")
    return values or [None] * image_count


def _check_label_present(index: int, label: str | None) -> None:
    if label is None:
        raise InputError(f"y must have a label for each image; y[{index}] is missing. Fill it in, or drop the image.")


def _check_labels(samples: dict[int, Sample], *, has_labels: bool) -> None:
    for index, sample in samples.items():
        if has_labels:
            _check_label_present(index, sample.label)
        elif sample.label is None:
            raise InputError(
                "Training needs a label for each image; got y=None. Give y, label_pattern, or the path of a directory "
                "of classes."
            )
    check_confusable_labels(list(dict.fromkeys(sample.label or "" for sample in samples.values())))


def _format_cell(value: Any) -> str:
    """Return a DataFrame's value as a list's cell. An in-memory image is represented by its identity."""
    return f"array {id(value)}" if getattr(value, "ndim", 0) else _format_value(value) or ""


def _read_table(
    table: Any, options: DiscoveryOptions, requires_labels: bool
) -> tuple[list[Any], Any, Any, Sequence[Box | None]]:
    """Return the images, labels, groups and boxes in a DataFrame. Relative paths start from the working directory."""
    header = [str(name) for name in table.columns]
    values = np.asarray(table, dtype=object)
    rows = [[_format_cell(value) for value in row] for row in values]
    list_options = ListOptions(None, options.path_column, options.label_column, requires_labels)
    columns = select_columns(header, lambda: rows, "The table given as X", list_options)
    try:
        box_columns = BoxColumns.from_header(header)
        boxes = [box_columns.parse_box(row) for row in rows]
        one_hot_labels = [columns.parse_label(row) for row in rows] if columns.classes else None
    except InputError as error:
        raise InputError(f"The table given as X {error}.") from None
    labels = one_hot_labels if columns.label is None else values[:, columns.label]
    groups = None if columns.group is None else values[:, columns.group]
    return list(values[:, columns.path]), labels, groups, boxes
