"""What commands print. Results go to standard output, and everything else to standard error."""

import contextlib
import io
import logging
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, override

import click
lazy import rich.console
lazy import rich.table
lazy import rich.text

from dtex.cli.streams import guard_writes
from dtex.errors import InputError
from dtex.redaction import redact_url
lazy from dtex.datasets.samples import Sample, UnreadableSample
lazy from dtex.io.output_checks import OutputKind, check_output
lazy from dtex.io.outputs import create_buffer, open_output_buffer
lazy from dtex.model.reader import Model
lazy from dtex.reporting.tables import Row, RowWriter, open_row_writer
lazy from dtex.tasks.training.train import TrainingResult

_EXIT_UNREADABLE = 3
_UNLIMITED_WIDTH = 100_000  # so that a cell is never wrapped or truncated


def escape_for_terminal(text: str) -> str:
    """Remove URL secrets, and escape the characters that a terminal would obey or could not show."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs") or "\u202a" <= character <= "\u202e"
        else character
        for character in redact_url(text)
    )


def print_message(line: str) -> None:
    """Print a line on standard error."""
    with guard_writes(sys.stderr, ignored=OSError):
        click.echo(escape_for_terminal(line), err=True)


def print_result(line: str) -> None:
    """Print a line on standard output."""
    with guard_writes(sys.stdout, ignored=BrokenPipeError):
        click.echo(escape_for_terminal(line))


def print_columns(rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns on standard output."""
    table = rich.table.Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(rich.text.Text(escape_for_terminal(str(cell))) for cell in row))
    buffer = io.StringIO()
    rich.console.Console(file=buffer, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(table)
    for line in buffer.getvalue().split("\n")[:-1]:
        print_result(line.rstrip())


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return a count with its noun, such as "1 class" or "1,200 images"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def describe_training_set(model: Model) -> str:
    """Return the numbers of a model's images and classes, and of its inferred labels if it has any."""
    classes = model.manifest.classes
    image_count = sum(classes.values())
    inferred_count = model.manifest.inferred_count
    description = f"{format_count(image_count, 'image')} in {format_count(len(classes), 'class', 'classes')}"
    if inferred_count:
        description += f" ({image_count - inferred_count:,} given labels and {inferred_count:,} inferred)"
    return description


def check_table_output(output: str | None, kind: OutputKind, input_paths: Iterable[str]) -> None:
    """Raise InputError, before the work starts, if `write_table` could not write to `output`."""
    if output:
        check_output(output, kind, input_paths)
    elif sys.stdout is None:
        raise InputError("Standard output is closed; give -o FILE.")


@contextlib.contextmanager
def _open_stdout_buffer() -> Iterator[IO[bytes]]:
    """Collect a table, and print it on a normal exit, so that a failed job prints none of it."""
    with create_buffer() as buffer:
        yield buffer
        buffer.seek(0)
        if sys.stdout.isatty():
            for line in buffer:
                print_result(line.decode(errors="surrogateescape").removesuffix("\n"))
        else:
            with guard_writes(sys.stdout):
                shutil.copyfileobj(buffer, sys.stdout.buffer)


@contextlib.contextmanager
def open_table(
    output: str | None, columns: Sequence[str], samples: Sequence[Sample], sources: Sequence[str] = ()
) -> Iterator[RowWriter]:
    """Collect rows as `open_row_writer` does, and write them to `output` or standard output on a normal exit."""
    with (
        open_output_buffer(output) if output else _open_stdout_buffer() as file,
        open_row_writer(file, output, columns, samples, sources) as write_rows,
    ):
        yield write_rows


def write_table(
    output: str | None,
    columns: Sequence[str],
    rows: Iterable[Row],
    samples: Sequence[Sample],
    sources: Sequence[str] = (),
) -> None:
    """Write a table to a file, or as CSV to standard output. `samples` and `sources` are as for `save_table`."""
    with open_table(output, columns, samples, sources) as write_rows:
        write_rows(rows, samples)


def report_unreadable(
    errors: Sequence[tuple[str, str | None]], *, max_count: int | None = None, total_count: int | None = None
) -> int:
    """Print the name and the error message of up to `max_count` images, and return the exit status.

    `total_count` is the number of unreadable images, if `errors` has only the first.
    """
    listed_errors = errors[:max_count]
    for name, error_message in listed_errors:
        print_message(f"Unreadable: {name}: {error_message}")
    if unlisted_count := (total_count or len(errors)) - len(listed_errors):
        print_message(f"{unlisted_count:,} more are unreadable.")
    return _EXIT_UNREADABLE if errors else 0


def report_left_out(samples: Sequence[UnreadableSample]) -> int:
    """Print the unreadable samples that a job went on without, and return the exit status."""
    return report_unreadable([(str(sample), sample.error_message) for sample in samples])


def report_training(location: str, result: TrainingResult) -> int:
    """Print what a model holds now and what was left out, and return the exit status."""
    exit_status = report_left_out(result.unreadable)
    if result.relabelled_count:
        print_message(f"Relabelled {format_count(result.relabelled_count, 'image')}.")
    if result.refusal_reason:
        print_message(f"No label is inferred: {result.refusal_reason}.")
    print_message(f"{location} holds {describe_training_set(result.model)}.")
    if len(result.model.classes) == 1:
        print_message("With one class, it only tells that surface from anything else, which it calls unfamiliar.")
    return exit_status


class _ConsoleHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno >= logging.WARNING else f"[{record.relativeCreated / 1000:7.2f} s] "
        print_message(prefix + record.getMessage())


@contextlib.contextmanager
def log_to_console() -> Iterator[None]:
    """Print dtex's log records on standard error, and restore the level that ``--verbose`` may change."""
    logger = logging.getLogger("dtex")
    handler = _ConsoleHandler()
    with contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.addHandler(handler)
        yield
