"""The list that ``dtex suggest`` writes. Once it has a label, further suggestions are appended to it."""

import codecs
import csv
from collections.abc import Sequence
from typing import IO

from dtex.datasets.list_writer import encode_list
from dtex.datasets.lists import read_list
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.images.geometry import Box
from dtex.io.output_checks import OutputKind, check_output, is_earlier_output, open_output
from dtex.io.outputs import write_output
from dtex.tasks.inputs import Dataset
from dtex.tasks.unlabelled import has_labels

_HEADERS = [["path", "label", *group, *box] for group in ((), ["group"]) for box in ((), Box._fields)]


def _is_list(file: IO[bytes]) -> bool:
    """Return whether `file` has only the cells that `encode_list` writes, so that writing it again loses nothing."""
    rows = csv.reader(codecs.iterdecode(file, "utf-8-sig"))
    try:
        header = next(rows, None)
        return header in _HEADERS and all(len(row) <= len(header) for row in rows)
    except UnicodeDecodeError, csv.Error:
        return False


_LIST_KIND = OutputKind("a UTF-8 list of paths and labels", (".csv", ".txt"), _is_list)


def check_suggestion_output(location: str, dataset: Dataset) -> None:
    """Raise InputError unless `save_suggestions` can list samples of `dataset` at `location`."""
    for sample in dataset.samples:
        if sample.array is not None:
            raise InputError(f"output lists files, but {sample} is in memory; give paths, or leave out output.")
    check_output(location, _LIST_KIND, dataset.input_paths)


def read_retained_rows(location: str) -> Sequence[Sample]:
    """Return the rows of the list at `location` if one has a label. A list without labels is replaced."""
    if not is_earlier_output(location, _LIST_KIND):
        return []
    with open_output(location) as file:
        has_rows = len(file.read().strip().splitlines()) > 1
    samples = read_list(location) if has_rows else []
    return samples if has_labels(samples) else []


def save_suggestions(location: str, samples: Sequence[Sample]) -> None:
    """Write samples after the list's retained rows, which are read again because the user may have edited them."""
    check_output(location, _LIST_KIND)
    retained_samples = read_retained_rows(location)
    retained_keys = {(sample.path, sample.box) for sample in retained_samples}
    new_samples = [sample for sample in samples if (sample.path, sample.box) not in retained_keys]
    write_output(location, encode_list(location, [*retained_samples, *new_samples]))
