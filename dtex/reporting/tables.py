"""Tables as CSV that is safe to open in a spreadsheet, or as JSON lines or Parquet, which keep every value exact."""

import contextlib
import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched, chain, product
from typing import IO, Any

from dtex.datasets.lists import escape_cell
from dtex.datasets.samples import Sample
from dtex.images.geometry import Box
from dtex.io.output_checks import OutputKind, get_suffix
from dtex.io.outputs import is_stream, open_output_buffer
from dtex.reporting.path_roots import compute_path_roots, needs_path_roots
lazy from dtex.reporting.parquet import open_parquet_writer, read_written_columns

#: Appends rows to a table, given the sample of each.
type RowWriter = Callable[[Iterable[Row], Sequence[Sample]], None]
type Row = Mapping[str, Any]

PREDICTION_COLUMNS = ("path", "label", "confidence", "status", "runner_up", "reason")
AUDIT_COLUMNS = ("path", "label", "doubt", "suggested", "duplicate_of", "similarity", "status", "reason")
_NOVELTY = "novelty"
_PATH_ROOT = "path_root"
_LIST_COLUMNS = ("path", "label", "group", *Box._fields)
_JSON_LINES_SUFFIX = ".jsonl"
_PARQUET_SUFFIX = ".parquet"
_PARQUET_SIGNATURE = b"PAR1"
_MAX_FIRST_LINE_BYTES = 1_000_000
_ROWS_PER_WRITE = 1000


def convert_to_row(result: Any) -> dict[str, Any]:
    """Convert a result to a table row.

    Parameters
    ----------
    result : named tuple
        A result that has a `box` field, such as a `Prediction`.

    Returns
    -------
    dict
        Its fields by name, with the box's coordinates if it has one.
    """
    return result._asdict() | get_box_cells(result.box)


def get_box_cells(box: Box | None) -> dict[str, int]:
    """Return a box's cells by column, or an empty dict if `box` is None."""
    return box._asdict() if box else {}


def list_box_columns(samples: Sequence[Sample]) -> list[str]:
    """List the columns that the samples' boxes need.

    Parameters
    ----------
    samples : sequence of Sample
        The samples of a table.

    Returns
    -------
    list of str
        x, y, width and height if any sample has a box, and otherwise an empty list.
    """
    return list(Box._fields) if any(sample.box for sample in samples) else []


def list_prediction_columns(
    samples: Sequence[Sample], extra_columns: Sequence[str] = (), *, is_tiled: bool = False
) -> list[str]:
    """Return the header of a table of predictions. Columns that later versions added come last."""
    box_columns = Box._fields if is_tiled else list_box_columns(samples)
    return [*PREDICTION_COLUMNS, *box_columns, *extra_columns, _NOVELTY]


def _format_cell(value: Any) -> Any:
    return escape_cell(value) if isinstance(value, str) else value


def write_csv(file: IO[bytes], columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Write a header and rows as UTF-8 CSV, escaping text that a spreadsheet would evaluate.

    Parameters
    ----------
    file : binary file
        An open file or stream.
    columns : sequence of str
        The header.
    rows : iterable of mapping
        Each row's values by column. A missing value gives an empty cell.
    """
    _append_csv_rows(file, columns, chain([{column: column for column in columns}], rows))


def _append_csv_rows(file: IO[bytes], columns: Sequence[str], rows: Iterable[Row]) -> None:
    records = ([_format_cell(row.get(column)) for column in columns] for row in rows)
    for batch in batched(records, _ROWS_PER_WRITE, strict=False):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(batch)
        file.write(text.getvalue().encode(errors="surrogateescape"))


def _append_json_lines(file: IO[bytes], columns: Sequence[str], rows: Iterable[Row]) -> None:
    file.writelines(json.dumps({column: row.get(column) for column in columns}).encode() + b"\n" for row in rows)


@contextlib.contextmanager
def open_row_writer(
    file: IO[bytes],
    location: str | None,
    columns: Sequence[str],
    samples: Sequence[Sample],
    sources: Sequence[str] = (),
) -> Iterator[RowWriter]:
    """Write the table for `location` to `file`, a few rows at a time.

    Parameters
    ----------
    file : binary file
    location : str or None
        Its suffix selects JSON lines or Parquet. Any other table is CSV, as is that for None, the standard output.
    columns : sequence of str
        The header. CSV gains a last column, `path_root`, if a relative path needs it.
    samples : sequence of Sample
        The samples of all the rows, or the images that they are tiles of.
    sources : sequence of str, optional
        The lists or directories that the samples were found in.

    Yields
    ------
    RowWriter
    """
    suffix = location and get_suffix(location)
    if suffix == _PARQUET_SUFFIX:
        with open_parquet_writer(file, columns) as append_rows:
            yield lambda rows, _: append_rows(rows)
    elif suffix == _JSON_LINES_SUFFIX:
        yield lambda rows, _: _append_json_lines(file, columns, rows)
    elif location and not is_stream(location) and needs_path_roots(location, samples, sources):
        write_csv(file, [*columns, _PATH_ROOT], [])
        yield partial(_append_rows_with_roots, file, location, columns, sources)
    else:
        write_csv(file, columns, [])
        yield lambda rows, _: _append_csv_rows(file, columns, rows)


def _append_rows_with_roots(
    file: IO[bytes],
    location: str,
    columns: Sequence[str],
    sources: Sequence[str],
    rows: Iterable[Row],
    samples: Sequence[Sample],
) -> None:
    roots = compute_path_roots(location, samples, sources)
    rooted_rows = ({**row, _PATH_ROOT: root} for row, root in zip(rows, roots, strict=True))
    _append_csv_rows(file, [*columns, _PATH_ROOT], rooted_rows)


def encode_table(
    location: str, columns: Sequence[str], rows: Iterable[Row], samples: Sequence[Sample], sources: Sequence[str] = ()
) -> bytes:
    """Return the content that `save_table` would write."""
    buffer = io.BytesIO()
    with open_row_writer(buffer, location, columns, samples, sources) as write_rows:
        write_rows(rows, samples)
    return buffer.getvalue()


def save_table(
    location: str, columns: Sequence[str], rows: Iterable[Row], samples: Sequence[Sample], sources: Sequence[str] = ()
) -> None:
    """Write a table as JSON lines or Parquet if `location` ends in .jsonl or .parquet, and otherwise as CSV.

    Parameters
    ----------
    location : str
        A path, a URL or a stream such as /dev/stdout.
    columns : sequence of str
        The header. CSV gains a last column, `path_root`, if a relative path needs it.
    rows : iterable of mapping
        Each row's values by column.
    samples : sequence of Sample
        The sample of each row.
    sources : sequence of str, optional
        The lists or directories that the samples were found in.
    """
    with open_output_buffer(location) as file, open_row_writer(file, location, columns, samples, sources) as write_rows:
        write_rows(rows, samples)


def _matches_table(headers: Sequence[Sequence[str]], file: IO[bytes]) -> bool:
    """Return whether `file` has one of `headers` and no further cell in any row, or is a header without data.

    The header must match byte for byte, which excludes an output that a spreadsheet has saved again.
    """
    first_line = next(iter(io.BytesIO(file.read(_MAX_FIRST_LINE_BYTES))), b"")
    if first_line.startswith(_PARQUET_SIGNATURE):
        return read_written_columns(file) in headers
    file.seek(len(first_line))
    try:
        if first_line.startswith(b"{"):
            return all(list(json.loads(line).keys()) in headers for line in chain([first_line], file))
        lines = (line.decode(errors="surrogateescape") for line in file)
        header = first_line.decode().removesuffix("\n").split(",")
        if header in headers:
            return all(len(row) == len(header) for row in csv.reader(lines) if row)
        known_columns = {*_LIST_COLUMNS, *chain.from_iterable(headers)}
        return known_columns.issuperset(first_line.decode("utf-8-sig").strip().split(",")) and not file.read(1)
    except ValueError, AttributeError, RecursionError, csv.Error:
        return False


def define_table_kind(description: str, columns: Sequence[str], trailing_columns: Sequence[str] = ()) -> OutputKind:
    """Return the kind of table that has `columns`, a box, `trailing_columns`, `novelty` and `path_root`.

    Those that are not given as parameters are optional.
    """
    headers = [
        [*columns, *box, *trailing_columns, *novelty, *root]
        for box, novelty, root in product([(), Box._fields], [(), [_NOVELTY]], [(), [_PATH_ROOT]])
    ]
    return OutputKind(
        description, (".csv", _JSON_LINES_SUFFIX, _PARQUET_SUFFIX, ".txt"), partial(_matches_table, headers)
    )


PREDICTIONS = define_table_kind("a table of predictions", PREDICTION_COLUMNS)
AUDIT_FINDINGS = define_table_kind("a table of audit findings", AUDIT_COLUMNS)
