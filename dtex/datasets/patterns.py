"""Exclude samples, and extract their labels and groups, with regular expressions on their paths."""

import re
from dataclasses import replace

from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.io.path_lookup import normalise_text


class PathPatterns:
    """The optional label, group and exclude patterns of one collection.

    Parameters
    ----------
    label_pattern, group_pattern : str or None
        Regular expressions whose first capture group, or else full match, replaces a sample's label or group.
    exclude : str or None
        A regular expression that matches the samples to omit.

    Raises
    ------
    InputError
        If a pattern is not a valid regular expression.
    """

    def __init__(self, *, label_pattern: str | None, group_pattern: str | None, exclude: str | None) -> None:
        self._label_pattern = _compile_pattern(label_pattern, "label")
        self._group_pattern = _compile_pattern(group_pattern, "group")
        self._exclude_pattern = _compile_pattern(exclude, "exclude")

    def is_excluded(self, search_path: str) -> bool:
        """Return whether the exclude pattern matches anywhere in `search_path`."""
        return self._exclude_pattern is not None and self._exclude_pattern.search(search_path) is not None

    def annotate_sample(self, sample: Sample, search_path: str) -> Sample:
        """Return `sample` with the label and group that the patterns extract from `search_path`."""
        if self._label_pattern is None and self._group_pattern is None:
            return sample
        label = sample.label
        if self._label_pattern is not None:
            label = _extract_value(self._label_pattern, "label", search_path, sample.name)
        group = sample.group
        if self._group_pattern is not None:
            group = _extract_value(self._group_pattern, "group", search_path, sample.name)
        return replace(sample, label=label, group=group)


def _compile_pattern(pattern: str | None, role: str) -> re.Pattern[str] | None:
    if pattern is None:
        return None
    if not isinstance(pattern, str):
        raise InputError(f"The {role} pattern must be a regular expression in a string; got {pattern!r}.")
    try:
        return re.compile(normalise_text(pattern))
    except re.PatternError as error:
        raise InputError(f"{_describe_pattern(pattern, role)} is not a regular expression: {error}.") from None


def _extract_value(pattern: re.Pattern[str], role: str, search_path: str, sample_name: str) -> str:
    """Return the first capture group of the match in `search_path`, or the full match if there is no group."""
    match = pattern.search(search_path)
    value = match[min(1, pattern.groups)] if match else None
    if not value:
        detail = "" if search_path == sample_name else f" (searched as {search_path!r})"
        raise InputError(
            f"{_describe_pattern(pattern.pattern, role)} finds nothing in {sample_name!r}{detail}; "
            "change the pattern or move the file."
        )
    return value


def _describe_pattern(pattern: str, role: str) -> str:
    return f"The {role} pattern '{pattern}'"  # repr would double its backslashes
