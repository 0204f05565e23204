"""Find a list's delimiter and its header, if it has one."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from dtex.datasets.column_names import ID_NAME, LABEL_NAME, PATH_NAME, normalise_column_name
from dtex.images.formats import is_image_name, is_zarr_name
from dtex.images.geometry import Box
from dtex.io import paths

SPACE_DELIMITER = " "

_DELIMITERS = ",;\t|"
_MAX_PREAMBLE_LINES = 50
_OTHER_COLUMN_NAMES = ("pathroot", "group", *Box._fields)
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,4}$")
_ID_AND_CLASS_INDEX = re.compile(r"\S+ +\d+\s*")


class Header(NamedTuple):
    """Where a list's rows start, and how they are divided.

    Attributes
    ----------
    line_index : int
        The index of the line before the first row, which is -1 if the rows start the file.
    delimiter : str
    names : list of str or None
        The columns' names, or None if the list has no header.
    """

    line_index: int
    delimiter: str
    names: list[str] | None


def has_image_suffix(cell: str) -> bool:
    """Return whether a cell is a path or URL with the suffix of an image."""
    path, _ = paths.split_chain(paths.strip_query(cell.strip()))
    return is_image_name(path) or is_zarr_name(path)


def iter_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` with their endings. `io.StringIO` would copy it at four bytes a character."""
    return (match[0] for match in _LINE.finditer(text))


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line. Spaces divide it only before its last word, as in ``my photos/1.png 7``."""
    if delimiter == SPACE_DELIMITER:
        return [line.strip()] if has_image_suffix(line) else line.strip().rsplit(maxsplit=1)
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))


def find_header(text: str, chosen_names: Collection[str] = ()) -> Header:
    """Find the header among the first lines of `text`. `chosen_names` are column names that the user gave."""
    lines = list(islice(iter_lines(text), _MAX_PREAMBLE_LINES))
    first_row_index = next((index for index, line in enumerate(lines) if _names_image(line)), len(lines))
    # A number selects a column by its position, and would match a class index in a row.
    extra_names = {normalise_column_name(name) for name in chosen_names if not name.isdecimal()}

    scores: dict[tuple[int, str], tuple[int, bool, int]] = {}
    for (line_index, line), delimiter in product(enumerate(lines), _DELIMITERS):
        cells = split_line(line, delimiter)
        names = [normalise_column_name(cell) for cell in cells]
        key_names = {name for name in names if name in extra_names or _is_key_column(name)}
        if not key_names or _names_image(line):
            continue
        # In the row "1.dat,image", image is a label. A path column counts even below the title "Tiles of 1.png".
        is_row = line_index > first_row_index or (_names_file(cells) and names[0] not in key_names)
        if "path" in names or not is_row:
            known_count = len(key_names) + len(set(names).intersection(_OTHER_COLUMN_NAMES))
            scores[line_index, delimiter] = (known_count, "path" in names, len(names))
    if scores:
        line_index, delimiter = max(scores, key=scores.__getitem__)
        return Header(line_index, delimiter, split_line(lines[line_index], delimiter))
    if first_row_index < len(lines):
        return _find_header_above_rows(lines, first_row_index)
    return Header(-1, _select_id_delimiter([line for line in lines if line.strip()]), None)


def find_image_cell(cells: Sequence[str]) -> int | None:
    """Return the index of the first cell with the suffix of an image, or None."""
    return next((index for index, cell in enumerate(cells) if has_image_suffix(cell)), None)


def _is_key_column(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (PATH_NAME, ID_NAME, LABEL_NAME))


def _names_file(cells: Sequence[str]) -> bool:
    """Return whether a line is a row, whose first cell has a suffix that may not be an image's."""
    return _FILE_SUFFIX.search(cells[0].strip()) is not None


def _names_image(line: str) -> bool:
    delimiters = _DELIMITERS + SPACE_DELIMITER
    return any(find_image_cell(split_line(line, delimiter)) is not None for delimiter in delimiters)


def _select_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that puts the images in one of several columns, or a tab if there is only one column."""
    for delimiter in _DELIMITERS + SPACE_DELIMITER:
        rows = [split_line(line, delimiter) for line in lines]
        image_indices = {find_image_cell(row) for row in rows} - {None}
        if len(image_indices) == 1 and any(len(row) > 1 and find_image_cell(row) is not None for row in rows):
            return delimiter
    return "\t"


def _select_id_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter of rows that name their images without a suffix."""
    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    return SPACE_DELIMITER if all(map(_ID_AND_CLASS_INDEX.fullmatch, lines)) else "\t"


def _find_header_above_rows(lines: Sequence[str], first_row_index: int) -> Header:
    """Take the line above the rows for a header if it has as many cells, although none has a known name."""
    delimiter = _select_delimiter(lines[first_row_index:])
    column_count = len(split_line(lines[first_row_index], delimiter))
    for line_index in reversed(range(first_row_index)):
        cells = split_line(lines[line_index], delimiter)
        if "".join(cells).strip() and not _names_file(cells):
            # A spreadsheet pads a title with empty cells.
            is_header = len(cells) == column_count and (column_count == 1 or cells[1].strip())
            return Header(line_index, delimiter, cells if is_header else None)
    return Header(-1, delimiter, None)
