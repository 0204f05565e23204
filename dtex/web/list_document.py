"""Edit the labels in the text of a list. Other rows keep their text, and other columns their values."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from dtex.datasets.labels import validate_training_samples
from dtex.datasets.list_columns import ListOptions
from dtex.datasets.list_paths import resolve_path
from dtex.datasets.list_writer import format_list_paths
from dtex.datasets.lists import escape_cell, iter_samples, parse_table
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.io import paths
from dtex.io.path_lookup import normalise_text
from dtex.web.catalogue import SampleKey, compute_sample_keys

SAMPLED_FROM_COLUMN = "sampled_from"

_MAX_COUNT_DIGITS = 9
_INSPECTED_ROW_COUNT = 50


class Row(NamedTuple):
    """A sample with its label, and the number of images that it was drawn from if it is a random check."""

    sample: Sample
    sampled_from: int | None = None


def _is_utf_8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _parse_count(cell: str) -> int | None:
    digits = cell.removesuffix(".0")  # as pandas saves a column of integers with gaps
    return int(digits) if digits.isdecimal() and len(digits) <= _MAX_COUNT_DIGITS else None


class ListDocument:
    """The lines of a list, and the row of each sample.

    Parameters
    ----------
    source : str
        The list's local path.
    content : bytes
        Its content, which is empty for a new list.
    encoding : str, optional
        The codec of `content`, unless that is valid UTF-8. An edited list is always Unicode.

    Attributes
    ----------
    rows : dict of SampleKey to Row
        In the order of the list.

    Raises
    ------
    InputError
        If `content` is not a list with a header, or its labels could not be trained on.
    """

    def __init__(self, source: str, content: bytes, encoding: str | None = None) -> None:
        self._source = source
        self._location = paths.make_absolute(source)
        if not content.strip():
            content = b"path\tlabel\n" if source.lower().endswith(".tsv") else b"path,label\n"
        table = parse_table(content, source, ListOptions(encoding=None if _is_utf_8(content) else encoding))
        if not table.has_header or table.columns.classes:
            raise InputError(f"The output {source!r} is not a list with the columns path and label; choose another.")
        self._encoding = table.encoding if table.encoding.startswith("utf") else "utf-8-sig"
        self._delimiter = table.delimiter
        # A row's text is at the index of its first line, so that indices stay valid when rows change.
        self._lines = list(io.StringIO(table.text, newline=""))
        self._header_index = table.header_index
        self._header = list(table.header)
        header_line = self._lines[table.header_index]
        self._newline = header_line[len(header_line.rstrip("\r\n")) :] or "\n"
        if not self._lines[-1].endswith(("\r", "\n")):
            self._lines[-1] += self._newline
        self._columns = {name.strip().casefold(): index for index, name in enumerate(table.header)}
        self._columns["path"] = table.columns.path
        if table.columns.label is not None:
            self._columns["label"] = table.columns.label

        samples = dict(iter_samples(table, self._location))
        keys = compute_sample_keys(samples.values())
        labelled_samples = [sample for sample in samples.values() if sample.label is not None]
        if labelled_samples:
            links = {
                sample.path for sample, (path, _) in zip(samples.values(), keys, strict=True) if sample.path != path
            }
            validate_training_samples(labelled_samples, links)
        count_index = self._columns.get(SAMPLED_FROM_COLUMN)
        counts = (
            {} if count_index is None else {line: _parse_count(row[count_index]) for line, row in table.iter_rows()}
        )
        self.rows: dict[SampleKey, Row] = {}
        self._has_appended = False
        self._line_indices: dict[SampleKey, list[int]] = {}
        for key, (line_number, sample) in zip(keys, samples.items(), strict=True):
            self._line_indices.setdefault(key, []).append(line_number - 1)
            if key not in self.rows or self.rows[key].sample.label is None:
                self.rows[key] = Row(sample, counts.get(line_number))

    def encode_content(self) -> bytes:
        """Return the content of the file."""
        return "".join(self._lines).encode(self._encoding)

    def set_rows(self, rows: Mapping[SampleKey, Row]) -> None:
        """Set the label and `sampled_from` of each sample's rows, and append a row for each sample that has none.

        Raise InputError, after which this document is invalid, unless the rows would be read back as they are given.
        """
        new_samples = {key: row.sample for key, row in rows.items() if key not in self.rows}
        if new_samples and not self._has_appended:
            self._check_paths_resolve()
        new_paths = dict(zip(new_samples, format_list_paths(self._location, list(new_samples.values())), strict=True))
        column_count = len(self._header)
        for key, (sample, sampled_from) in rows.items():
            values: dict[str, object] = {"label": sample.label, SAMPLED_FROM_COLUMN: sampled_from}
            if key in new_samples:
                values |= {"path": new_paths[key], "group": sample.group}
                values |= sample.box._asdict() if sample.box else {}
                self._line_indices[key] = [len(self._lines)]
                self._lines.append(self._newline)
            else:
                sample = replace(self.rows[key].sample, label=sample.label)
            self.rows[key] = Row(sample, sampled_from)
            for line_index in self._line_indices[key]:
                self._set_cells(line_index, values)
        # A new column, or a path that is written in a new way, can change how the other rows are read.
        affects_other_rows = len(self._header) > column_count or (new_samples and not self._has_appended)
        self._has_appended |= bool(new_samples)
        if affects_other_rows:
            self._verify_rows(self.rows, self._lines)
        else:
            line_indices = [self._header_index, *(self._line_indices[key][0] for key in rows)]
            self._verify_rows(rows, [self._lines[index] for index in line_indices])

    def remove_row(self, key: SampleKey) -> None:
        """Delete a sample's rows, unless they have a value in a column of the user's."""
        own_names = {"path", "label", "group", "x", "y", "width", "height", SAMPLED_FROM_COLUMN}
        own_indices = {index for name, index in self._columns.items() if name in own_names}
        for line_index in self._line_indices[key]:
            if any(cell for index, cell in enumerate(self._read_cells(line_index)) if index not in own_indices):
                return
        del self.rows[key]
        for line_index in self._line_indices.pop(key):
            self._lines[line_index] = ""

    def _check_paths_resolve(self) -> None:
        """Refuse to extend a list whose images were searched for: one row with a valid path would end the search."""
        if "path_root" in self._columns:
            return
        directories = {os.path.dirname(self._location), os.path.dirname(os.path.realpath(self._location))}
        for sample, _ in islice(self.rows.values(), _INSPECTED_ROW_COUNT):
            parents = (paths.split_path(resolve_path(sample.name, directory))[0] for directory in directories)
            is_valid = normalise_text(paths.split_path(sample.path)[0]) in map(normalise_text, parents)
            if not is_valid and not paths.is_url(sample.name):
                raise InputError(
                    f"No row can be added to {self._source!r}, because its path {sample} does not start from its "
                    "directory; add a column path_root that names the directory of the images, or start a new list."
                )

    def _read_cells(self, line_index: int) -> list[str]:
        """Return a row's cells as they are written, having joined its lines if a quoted cell has line breaks."""
        lines = (self._lines[index] for index in range(line_index, len(self._lines)))
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        cells = next(reader)
        line_range = slice(line_index, line_index + reader.line_num)
        self._lines[line_range] = ["".join(self._lines[line_range]), *[""] * (reader.line_num - 1)]
        return cells + [""] * (len(self._header) - len(cells))

    def _write_cells(self, line_index: int, cells: list[str]) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter, lineterminator=self._newline).writerow(cells)
        self._lines[line_index] = text.getvalue()

    def _set_cells(self, line_index: int, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            if value is not None and name not in self._columns:
                self._add_column(name)
        cells = self._read_cells(line_index)
        for name, value in values.items():
            if name in self._columns:
                cells[self._columns[name]] = "" if value is None else escape_cell(str(value))
        self._write_cells(line_index, cells)

    def _add_column(self, name: str) -> None:
        old_header = self._header
        self._columns[name] = len(old_header)
        self._header = [*old_header, name]
        for line_index, line in islice(enumerate(self._lines), self._header_index, None):
            if line.strip():
                cells = self._read_cells(line_index)
                self._write_cells(line_index, self._header if cells[: len(old_header)] == old_header else cells)

    def _verify_rows(self, keys: Iterable[SampleKey], lines: list[str]) -> None:
        """Read rows as `dtex train` would, which rejects names that are not Unicode and clashing box columns."""
        table = parse_table("".join(lines).encode(errors="replace"), self._source)
        samples = [sample for _, sample in iter_samples(table, self._location)]
        labelled_keys = set(zip(compute_sample_keys(samples), (sample.label for sample in samples), strict=True))
        for key in keys:
            sample = self.rows[key].sample
            if (key, sample.label) not in labelled_keys:
                raise InputError(
                    f"After this change, {self._source!r} would not give {sample} the label {sample.label!r}; "
                    "rename the class or the file, or start a new list."
                )
