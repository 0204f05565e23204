"""Converting and checking the arguments and results of the estimator's methods."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError, UnreadableImageError
from dtex.tasks.inputs import Dataset, DiscoveryOptions, collect_samples

type Location = str | os.PathLike[str]


def convert_location(name: str, location: Any) -> str:
    """Return the argument `name` as text, or raise InputError unless it is a path or a URL."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"{name} must be a path or a URL; got {name}={location!r}.")
    return os.fsdecode(location)


def convert_output(name: str, location: Any) -> str | None:
    """Return an optional output as `convert_location` does, or None."""
    return None if location is None or location is False else convert_location(name, location)


def collect_test_samples(
    images: Any, labels: Any, discovery: Mapping[str, Any], training_label_type: str
) -> Dataset | None:
    """Find the labelled samples of an evaluation's fixed test set, if there is one."""
    if images is None:
        if labels is not None:
            raise InputError("test_labels needs the test images; got test=None. Give test, or leave out test_labels.")
        return None
    options = DiscoveryOptions.from_arguments(**discovery)
    try:
        dataset = collect_samples(images, labels, None, options, labelled=True, array_prefix="test array")
    except InputError as error:
        raise InputError(f"With test as X and test_labels as y: {error}") from None
    # Labels are compared as text, in which 1, 1.0 and True differ.
    if dataset.label_type != training_label_type and "str" not in (dataset.label_type, training_label_type):
        raise InputError(f"test_labels must be of type {training_label_type}, like y; got type {dataset.label_type}.")
    return dataset


def check_readable(samples: Sequence[Sample], error_messages: Sequence[str | None]) -> None:
    """Raise UnreadableImageError for the first sample that has an error message."""
    for sample, error_message in zip(samples, error_messages, strict=True):
        if error_message:
            raise create_unreadable_error(str(sample), error_message, "classify")


def create_unreadable_error(name: str, error_message: str | None, method_name: str) -> UnreadableImageError:
    """Return the error for an image that a method cannot skip. `method_name` is one that reports it instead."""
    return UnreadableImageError(f"Cannot use {name}: {error_message}; leave it out, or call `{method_name}`.")


def warn_left_out(samples: Sequence[UnreadableSample], stacklevel: int) -> None:
    """Warn of each unreadable sample that a job went on without. `stacklevel` counts from the caller."""
    for sample in samples:
        warnings.warn(f"Left out {sample}: {sample.error_message}.", stacklevel=stacklevel + 1)
