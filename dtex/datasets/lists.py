"""Read lists of images in CSV or TSV, as spreadsheets, annotation tools and dtex write them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from dtex.datasets.box_columns import BoxColumns
from dtex.datasets.image_lookup import ImageLookup
from dtex.datasets.image_search import search_images
from dtex.datasets.labels import normalise_sample
from dtex.datasets.layouts import is_split_name
from dtex.datasets.list_columns import ListColumns, ListOptions, select_columns
from dtex.datasets.list_header import (
    SPACE_DELIMITER,
    find_header,
    find_image_cell,
    has_image_suffix,
    iter_lines,
    split_line,
)
from dtex.datasets.list_paths import resolve_row_path, select_base_directory
from dtex.datasets.packed_samples import PackedSamples
from dtex.datasets.samples import Sample
from dtex.errors import InputError, StorageUnavailableError
from dtex.io import paths
from dtex.io.text import decode_content

MAX_LIST_BYTES = 500_000_000
MAX_LIST_ROWS = 5_000_000

_DEFAULT_OPTIONS = ListOptions()
# Sets of columns that identify a table that dtex wrote.
_OUTPUT_SIGNATURES = ({"path_root"}, {"status", "reason"})
_ENCODING_REMEDY = "name its encoding with --encoding (such as cp1250, cp1252 or cp932), or save it as UTF-8"
_HEADER_REMEDY = "start it with a header such as path,label"
_MAX_UNNAMED_COLUMNS = 4  # more could include a box, which would be ignored
_INSPECTED_ROW_COUNT = 50
_FORMULA_PREFIXES = ("=", "+", "-", "@")


@dataclass(frozen=True)
class ListTable:
    """The text of a list, with its header and delimiter.

    Attributes
    ----------
    source : str
        The list as the user wrote it, for messages.
    text, encoding : str
        The content, and the Python codec that decoded it.
    header_index : int
        The index of the line before the first row.
    delimiter : str
    header : list of str
        The columns' names, which are inferred unless `has_header`.
    has_header : bool
    options : ListOptions
    """

    source: str
    text: str
    encoding: str
    header_index: int
    delimiter: str
    header: list[str]
    has_header: bool
    options: ListOptions

    @cached_property
    def columns(self) -> ListColumns:
        """The columns of the path, the label and the group."""
        return select_columns(
            self.header,
            lambda: (cells for _, cells in self.iter_rows()),
            repr(self.source),
            self.options,
            has_header=self.has_header,
        )

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and a cell for each column, without blank rows and repeated headers."""
        column_count = len(self.header)
        for row_index, (line_number, row) in enumerate(self._iter_records()):
            if row_index == MAX_LIST_ROWS:
                raise InputError(f"{self.source!r} is over the limit of {MAX_LIST_ROWS:,} rows; split it.")
            if any(cell.strip() for cell in row[column_count:]):
                raise InputError(
                    f"Line {line_number} of {self.source!r} has more cells than the header; "
                    f"put quotes around a value that contains {self.delimiter!r}."
                )
            yield line_number, [_unescape_cell(cell) for cell in row] + [""] * (column_count - len(row))

    def _iter_records(self) -> Iterator[tuple[int, list[str]]]:
        lines = islice(iter_lines(self.text), self.header_index + 1, None)
        first_line_number = self.header_index + 2
        if self.delimiter == SPACE_DELIMITER:
            numbered_lines = enumerate(lines, first_line_number)
            yield from ((number, split_line(line, self.delimiter)) for number, line in numbered_lines if line.strip())
            return
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line_number = first_line_number
        try:
            for row in reader:
                if "".join(row).strip() and row != self.header:
                    yield line_number, row
                line_number = first_line_number + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"Line {line_number} of {self.source!r} is not valid CSV ({error}); check its quotes."
            ) from None

    def _infer_header(self) -> list[str]:
        """Name the columns of a list without a header: by their positions, unless their roles are evident."""
        rows = [row for _, row in islice(self._iter_records(), _INSPECTED_ROW_COUNT)]
        if not rows:
            raise InputError(f"{self.source!r} is empty; {_HEADER_REMEDY}, and add a row for each image.")
        column_count = max(index + 1 for row in rows for index, cell in enumerate(row) if cell.strip())
        if column_count > _MAX_UNNAMED_COLUMNS:
            raise InputError(f"{self.source!r} has no column named path; {_HEADER_REMEDY}.")
        header = [str(index + 1) for index in range(column_count)]
        if self.options.path_column is not None:
            return header
        path_index = find_image_cell(rows[0])
        if _is_row_counter([row[0] for row in rows]) and path_index != 0 and (path_index or column_count > 2):
            header[0] = ""
        if path_index is None:
            path_index = 0 if header[0] else 1
            header[path_index] = "path"
        other_indices = [index for index, name in enumerate(header) if name and index != path_index]
        if len(other_indices) == 1:
            (index,) = other_indices
            has_only_splits = all(is_split_name("".join(row[index : index + 1])) for row in rows)
            header[index] = "split" if has_only_splits else "label"
        return header


def read_list(source: str, options: ListOptions = _DEFAULT_OPTIONS) -> Sequence[Sample]:
    """Read the samples of a CSV or TSV list.

    Parameters
    ----------
    source : str
        A local path or fsspec URL. The list has a column of paths, and may have ``path_root``, labels, ``group`` and
        the four columns of a box. Other columns are ignored.
    options : ListOptions, optional

    Returns
    -------
    sequence of Sample
        One for each row, in order. Labels and groups are in NFC.

    Raises
    ------
    InputError
        If the list cannot be read, decoded or parsed, is ambiguous, or exceeds a size limit.

    Notes
    -----
    A relative ``path`` starts from its row's ``path_root`` if that is not empty, and a relative ``path_root`` from
    the list's directory. If `source` passes through a symbolic link, that directory is the parent of the real path
    for a table that dtex wrote, and the parent of `source` for any other list. If only the other of the two
    directories has the images, it is used instead. If neither has, `search_images` looks for them.
    """
    location = ImageLookup().match_path(paths.make_absolute(source))
    return _read_samples(parse_table(_read_content(location, source), source, options), location)


def _read_content(location: str, source: str) -> bytes:
    try:
        return paths.read_file(location, limit=MAX_LIST_BYTES)
    except StorageUnavailableError:
        raise
    except Exception as error:  # each remote file system has its own exception types
        raise InputError(f"Cannot read the list {source!r}: {paths.describe_error(error)}.") from error


def parse_table(content: bytes, source: str, options: ListOptions = _DEFAULT_OPTIONS) -> ListTable:
    """Decode the content of the list `source`, and find its header. Errors are those of `read_list`."""
    text, encoding = decode_content(content, source, encoding=options.encoding, remedy=_ENCODING_REMEDY)
    chosen_names = [name for name in (options.path_column, options.label_column) if name]
    line_index, delimiter, names = find_header(text, chosen_names)
    table = ListTable(source, text, encoding, line_index, delimiter, names or [], names is not None, options)
    return table if table.has_header else replace(table, header=table._infer_header())


def iter_samples(table: ListTable, location: str) -> Iterator[tuple[int, Sample]]:
    """Return each row's line number and sample, for a table that was read from the absolute `location`."""
    line_numbers = (line_number for line_number, _ in table.iter_rows())
    return zip(line_numbers, _read_samples(table, location), strict=True)


def _read_samples(table: ListTable, location: str) -> Sequence[Sample]:
    columns = table.columns
    try:
        box_columns = BoxColumns.from_header(table.header)
    except InputError as error:
        raise InputError(f"The header of {table.source!r} {error}.") from None
    is_output = _is_output_header(table.header)
    row_paths = ((cells[columns.path], _get_cell(cells, columns.path_root)) for _, cells in table.iter_rows())
    base_directory = select_base_directory(location, row_paths, prefer_real_path=is_output)

    lookup = ImageLookup()
    packed_samples = PackedSamples()
    for line_number, cells in table.iter_rows():
        name = cells[columns.path]
        try:
            if not name:
                raise InputError("has no path; fill it in or delete the row")
            label = columns.parse_label(cells)
            box = box_columns.parse_box(cells)
        except InputError as error:
            raise InputError(f"Line {line_number} of {table.source!r} {error}.") from None
        path = lookup.match_image(resolve_row_path(name, _get_cell(cells, columns.path_root), base_directory))
        sample = Sample(path, name, label, _get_cell(cells, columns.group) or None, box)
        packed_samples.append(normalise_sample(sample))
    samples = packed_samples if is_output else search_images(packed_samples, base_directory, table.source)
    # Among ids, a header of unknown names looks like a row.
    is_id_list = not table.has_header and not any(has_image_suffix(sample.name) for sample in samples)
    if is_id_list and not paths.is_readable(samples[0].path):
        raise InputError(
            f"{table.source!r} has no column named path, and its first row, {samples[0].name[:60]!r}, names no image; "
            f"{_HEADER_REMEDY}, or name the column of the images with --path-column."
        )
    return samples


def escape_cell(text: str) -> str:
    """Escape text that a spreadsheet would evaluate as a formula, or that a reader would trim.

    Parameters
    ----------
    text : str
        The value of a cell.

    Returns
    -------
    str
        `text`, prefixed if necessary with an apostrophe, which `read_list` removes. The CSV writer must still quote it.
    """
    return f"'{text}" if _needs_escaping(text) else text


def _unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_escaping(cell) else cell.strip()


def _needs_escaping(text: str) -> bool:
    # Ignoring leading apostrophes keeps the escaping reversible for text that already starts with one.
    unprefixed_text = text.lstrip("'")
    return unprefixed_text.startswith(_FORMULA_PREFIXES) or unprefixed_text != unprefixed_text.strip()


def _get_cell(cells: Sequence[str], index: int | None) -> str:
    return "" if index is None else cells[index]


def _is_row_counter(cells: Sequence[str]) -> bool:
    return any(all(cell.strip() == str(number) for number, cell in enumerate(cells, start)) for start in (0, 1))


def _is_output_header(header: list[str]) -> bool:
    names = [cell.strip().casefold() for cell in header]
    return any(signature.issubset(names) for signature in _OUTPUT_SIGNATURES)
