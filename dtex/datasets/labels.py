"""Normalise and validate the labels and groups of samples."""

import os
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import cache

from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.images.geometry import Box
from dtex.io.path_lookup import normalise_text

_INVISIBLE_CATEGORIES = ("Cf", "Cc")  # Unicode's format and control characters


def normalise_sample(sample: Sample) -> Sample:
    """Return `sample` with its label and group in NFC."""
    label = sample.label and normalise_text(sample.label)
    group = sample.group and normalise_text(sample.group)
    return sample if (label, group) == (sample.label, sample.group) else replace(sample, label=label, group=group)


def match_spelling(text: str, known_texts: Iterable[str]) -> str:
    """Return `text` if it is known, else the known text that differs from it only in Unicode form, else `text`."""
    equivalents = [known_text for known_text in known_texts if normalise_text(known_text) == normalise_text(text)]
    return text if text in equivalents or not equivalents else equivalents[0]


def adopt_labels(samples: Sequence[Sample], known_labels: Sequence[str]) -> list[Sample]:
    """Return `samples` with each label in the Unicode form that it has among `known_labels`, such as a model's."""
    labels = {sample.label for sample in samples}
    spellings = {label: label and match_spelling(label, known_labels) for label in labels}
    return [
        sample if spellings[sample.label] == sample.label else replace(sample, label=spellings[sample.label])
        for sample in samples
    ]


def validate_training_samples(samples: Sequence[Sample], symlinks: Container[str]) -> list[Sample]:
    """Remove duplicate samples, and reject missing, conflicting or confusable labels.

    Parameters
    ----------
    samples : sequence of Sample
        The samples to validate. Those with the same real path and box are duplicates.
    symlinks : container of str
        The paths that are known to be symbolic links, which avoids a system call for each file.

    Returns
    -------
    list of Sample
        The first occurrence of each sample, in order.

    Raises
    ------
    InputError
        If a sample has no label, if duplicates differ in label or group, or if two labels are confusable.
    """
    resolve_directory = cache(os.path.realpath)
    unique_samples: dict[tuple[str, Box | None], Sample] = {}
    for sample in samples:
        if sample.label is None:
            raise InputError(f"{sample.name!r} has no label; fill in a label column or use --label-pattern.")
        if sample.path in symlinks:
            real_path = os.path.realpath(sample.path)
        elif sample.path.startswith("/") and "\0" not in sample.path:
            directory, _, file_name = sample.path.rpartition("/")
            real_path = f"{resolve_directory(directory or '/')}/{file_name}"
        else:
            real_path = sample.path
        original = unique_samples.setdefault((real_path, sample.box), sample)
        if original is not sample:
            _check_duplicate_consistency(original, sample)
    check_confusable_labels(list(dict.fromkeys(sample.label for sample in samples if sample.label)))
    return list(unique_samples.values())


def check_confusable_labels(labels: list[str]) -> None:
    """Reject labels that differ only in case, spacing, invisible characters or compatibility forms.

    Parameters
    ----------
    labels : list of str
        The class names. Identical entries are allowed.

    Raises
    ------
    InputError
        For the first pair of confusable labels.
    """
    labels_by_key: dict[str, str] = {}
    for label in labels:
        previous_label = labels_by_key.setdefault(_normalise_label(label), label)
        if previous_label != label:
            raise InputError(
                f"The labels {previous_label!r} and {label!r} differ only in case, spacing "
                "or Unicode form; make them identical, or rename one."
            )


def _check_duplicate_consistency(original: Sample, duplicate: Sample) -> None:
    subject = repr(original.name)
    if duplicate.name != original.name:
        subject += f", which is also {duplicate.name!r},"
    if original.label != duplicate.label:
        raise InputError(f"{subject} has two labels, {original.label!r} and {duplicate.label!r}; keep one.")
    if original.group != duplicate.group:
        raise InputError(f"{subject} is in two groups, {original.group!r} and {duplicate.group!r}; keep one.")


def _normalise_label(label: str) -> str:
    """Return `label` in case-folded NFKC form, without whitespace and invisible characters."""
    folded_label = unicodedata.normalize("NFKC", label).casefold()
    return "".join(
        character
        for character in unicodedata.normalize("NFKC", folded_label)
        if not character.isspace() and unicodedata.category(character) not in _INVISIBLE_CATEGORIES
    )
