"""Tables as Parquet, with a type for each column and a null for each missing value."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from dtex.images.geometry import Box

_FLOAT_COLUMNS = ("confidence", "novelty", "doubt", "similarity")
_COLUMN_TYPES = dict.fromkeys(_FLOAT_COLUMNS, pyarrow.float64()) | dict.fromkeys(Box._fields, pyarrow.int64())
_METADATA = frozendict({b"written_by": b"dtex"})
_MIN_ROW_GROUP_SIZE = 65_536


@contextlib.contextmanager
def open_parquet_writer(
    file: IO[bytes], columns: Sequence[str]
) -> Iterator[Callable[[Iterable[Mapping[str, Any]]], None]]:
    """Yield a function that appends rows to a table in `file`. A column that is not known to be numeric is text."""
    fields = [(column, _COLUMN_TYPES.get(column, pyarrow.string())) for column in columns]
    schema = pyarrow.schema(fields, dict(_METADATA))
    batches: list[Any] = []

    def write_row_group() -> None:
        writer.write_table(pyarrow.Table.from_batches(batches, schema))
        batches.clear()

    def append_rows(rows: Iterable[Mapping[str, Any]]) -> None:
        records = [{column: _escape_surrogates(row.get(column)) for column in columns} for row in rows]
        batches.append(pyarrow.RecordBatch.from_pylist(records, schema))
        if sum(map(len, batches)) >= _MIN_ROW_GROUP_SIZE:
            write_row_group()

    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        yield append_rows
        if batches:
            write_row_group()


def read_written_columns(file: IO[bytes]) -> list[str] | None:
    """Return the columns of a table that `open_parquet_writer` wrote, or None for any other file."""
    try:
        schema = pyarrow.parquet.read_schema(file)
    except pyarrow.ArrowException, OSError:
        return None
    return schema.names if schema.metadata == _METADATA else None


def _escape_surrogates(value: Any) -> Any:
    """Parquet's text is UTF-8, which cannot represent a file name's undecodable bytes."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
