"""Find, filter and label the samples of a collection."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dtex.datasets import layouts
from dtex.datasets.file_selection import report_skipped_files
from dtex.datasets.labels import validate_training_samples
from dtex.datasets.list_columns import ListOptions
from dtex.datasets.packed_samples import PackedSamples
from dtex.datasets.patterns import PathPatterns
from dtex.datasets.samples import Sample
from dtex.datasets.sources import SourceContents, read_source
from dtex.errors import InputError
from dtex.io import paths
from dtex.io.path_lookup import normalise_text
from dtex.io.text import check_encoding

_logger = logging.getLogger(__name__)


def find_samples(
    source: str,
    *,
    labelled: bool,
    label_pattern: str | None = None,
    group_pattern: str | None = None,
    exclude: str | None = None,
    encoding: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
) -> Sequence[Sample]:
    """Find the samples of a collection without opening any image.

    Parameters
    ----------
    source : str
        A local path or fsspec URL: a directory or archive (the label is the first-level subdirectory), a glob or one
        image (the label is the parent directory), or a CSV or TSV list. A path that exists is never treated as a glob.
    labelled : bool
        Whether to require a valid label for every sample, and remove duplicate samples. A list's rows with an empty
        label are then omitted, with a logged warning.
    label_pattern, group_pattern : str, optional
        Regular expressions whose first capture group, or else full match, replaces the label or group. They
        search the path relative to the directory, the glob's literal root or the list's directory.
    exclude : str, optional
        A regular expression, searched in the same path, that matches the samples to omit.
    encoding : str, optional
        The encoding of a list, as the name of a Python codec.
    path_column, label_column : str, optional
        The name or position of a list's column, where it is not recognised or several could serve.

    Returns
    -------
    sequence of Sample
        In the order of a list's rows, and otherwise in natural order. Never empty. Labels and groups are in NFC.

    Raises
    ------
    InputError
        If `source` cannot be read or has no images, if a pattern is invalid or extracts nothing, or if `labelled`
        is true and the labels or the directory layout are invalid for training.
    """
    patterns = PathPatterns(label_pattern=label_pattern, group_pattern=group_pattern, exclude=exclude)
    if encoding is not None:
        check_encoding(encoding)
    requires_labels = labelled and label_pattern is None
    contents = read_source(source, ListOptions(encoding, path_column, label_column, requires_labels))
    if exclude is not None:
        contents = _remove_excluded_samples(contents, patterns)
    report_skipped_files(contents.skipped_files)
    if not contents.samples:
        raise InputError(f"There are no images in {source!r}; give PNG, JPEG, TIFF or other image files.")
    if requires_labels and contents.is_list:
        contents = replace(contents, samples=_remove_unlabelled_rows(source, contents.samples))
    if labelled:
        _check_layout(contents, has_directory_labels=label_pattern is None)
    samples = contents.samples
    if label_pattern is not None or group_pattern is not None:
        samples = PackedSamples(
            patterns.annotate_sample(sample, path) for sample, path in _iter_relative_paths(contents.root, samples)
        )
    return validate_training_samples(samples, contents.symlinks) if labelled else samples


def filter_samples(
    samples: Sequence[Sample],
    *,
    label_pattern: str | None = None,
    group_pattern: str | None = None,
    exclude: str | None = None,
) -> list[Sample | None]:
    """Apply the patterns of `find_samples` to samples that the caller listed individually.

    The patterns search each sample's `name`, with backslashes replaced by forward slashes.

    Parameters
    ----------
    samples : sequence of Sample
        The samples to filter and label.
    label_pattern, group_pattern : str, optional
        Regular expressions whose first capture group, or else full match, replaces the label or group.
    exclude : str, optional
        A regular expression that matches the samples to omit. The other patterns need not match those.

    Returns
    -------
    list of Sample or None
        One entry for each of `samples`: None if it is excluded, and otherwise the sample with its new label and
        group and its other fields unchanged.

    Raises
    ------
    InputError
        If a pattern is invalid, or extracts nothing from the name of a sample that is not excluded.
    """
    patterns = PathPatterns(label_pattern=label_pattern, group_pattern=group_pattern, exclude=exclude)
    filtered_samples: list[Sample | None] = []
    for sample in samples:
        search_path = _normalise_search_path(sample.name)
        if patterns.is_excluded(search_path):
            filtered_samples.append(None)
        else:
            filtered_samples.append(patterns.annotate_sample(sample, search_path))
    return filtered_samples


def _normalise_search_path(path: str) -> str:
    return normalise_text(path.replace("\\", "/"))


def _remove_unlabelled_rows(source: str, samples: Sequence[Sample]) -> list[Sample]:
    """Omit the rows of a list that is only partly labelled."""
    labelled_samples = [sample for sample in samples if sample.label is not None]
    if not labelled_samples:
        raise InputError(f"No row of {source!r} has a label; fill some in, or use --label-column or --label-pattern.")
    if len(labelled_samples) < len(samples):
        message = "Left out %d of the %d rows of %r, which have no label."
        _logger.warning(message, len(samples) - len(labelled_samples), len(samples), paths.redact_url(source))
    return labelled_samples


def _iter_relative_paths(root: str, samples: Sequence[Sample]) -> Iterator[tuple[Sample, str]]:
    """Yield each sample with the path that patterns search, which is redacted because labels are extracted from it."""
    prefix, chain = paths.split_chain(paths.join_path(paths.redact_url(root), ""))
    for sample in samples:
        path = paths.redact_url(sample.path)
        relative_path = path.removeprefix(prefix).removesuffix(chain) if path.startswith(prefix) else sample.name
        yield sample, _normalise_search_path(relative_path)


def _remove_excluded_samples(contents: SourceContents, patterns: PathPatterns) -> SourceContents:
    """Remove the excluded samples, and the subdirectories whose samples are all excluded."""

    def filter_files(files: Sequence[Sample]) -> Iterator[Sample]:
        return (file for file, path in _iter_relative_paths(contents.root, files) if not patterns.is_excluded(path))

    samples = PackedSamples(filter_files(contents.samples))
    subdirectories = contents.subdirectories
    if subdirectories is not None:
        excluded_labels = {sample.label for sample in contents.samples} - {sample.label for sample in samples}
        subdirectories = [name for name in subdirectories if normalise_text(name) not in excluded_labels]
    skipped_files = list(filter_files(contents.skipped_files))
    return replace(contents, samples=samples, subdirectories=subdirectories, skipped_files=skipped_files)


def _check_layout(contents: SourceContents, *, has_directory_labels: bool) -> None:
    """Reject a directory or glob whose layout does not represent classes."""
    root = contents.display_root
    if root is None:
        return
    relative_paths = [path for _, path in _iter_relative_paths(contents.root, contents.samples)]
    if not has_directory_labels:
        layouts.check_no_annotations(root, relative_paths)
        return
    layouts.check_no_annotations(root, relative_paths, contents.subdirectories or ())
    labels = dict.fromkeys(sample.label for sample in contents.samples)
    if contents.subdirectories is None:
        layouts.check_no_merged_classes(root, relative_paths)
        # A glob can select one directory, of any name, as a single class.
        if len(labels) > 1:
            layouts.check_no_split_labels(root, relative_paths, labels)
    else:
        layouts.check_no_split_labels(root, relative_paths, labels)
        layouts.check_class_directories(root, contents.subdirectories, contents.samples)
