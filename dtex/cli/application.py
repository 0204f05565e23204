"""The ``dtex`` command: its subcommands, and its exit statuses."""

import os
import sys
from collections.abc import Sequence

import click

import dtex
from dtex.cli.commands import (
    add,
    audit,
    cache,
    classify,
    demo,
    detect,
    embed,
    evaluate,
    explain,
    info,
    remove,
    review,
    run,
    segment,
    suggest,
    train,
)
from dtex.cli.console import log_to_console, print_message
from dtex.cli.options import verbose_option
from dtex.cli.streams import flush_streams, guard_writes, reserve_closed_descriptors
from dtex.errors import DtexError, InputError

_EXIT_FAILURE = 1
_EXIT_INVALID_INPUT = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(dtex.__version__, prog_name="dtex")
@verbose_option
def cli() -> None:
    """Label texture images from a few examples of each.

    IMAGES is a directory with a subdirectory for each class, a glob, one image, or a CSV file with the columns
    path and, optionally, label and group.
    """


for _module in (
    add,
    audit,
    cache,
    classify,
    demo,
    detect,
    embed,
    evaluate,
    explain,
    info,
    remove,
    review,
    run,
    segment,
    suggest,
    train,
):
    cli.add_command(verbose_option(_module.run_command))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command.

    Parameters
    ----------
    arguments : sequence of str, optional
        The default is the process's own.

    Returns
    -------
    int
        0 for success, 2 for an invalid call or input, 3 if some images were unreadable, and otherwise 1.
    """
    # Before NumPy loads, or its BLAS starts a thread on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reserve_closed_descriptors()
    try:
        with log_to_console():
            return cli.main(arguments, prog_name="dtex", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        with guard_writes(sys.stderr, ignored=OSError):
            error.show()
        return _EXIT_INVALID_INPUT
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "dtex"
        message = " ".join(error.format_message().split())
        return _report_error(f"{message} See `{command} --help`.", _EXIT_INVALID_INPUT)
    except InputError as error:
        return _report_error(str(error), _EXIT_INVALID_INPUT)
    except click.Abort:
        return _report_error("Interrupted. Run the same command to resume from the finished batches.", _EXIT_FAILURE)
    except (DtexError, OSError, MemoryError) as error:
        return _report_error(str(error) or "Out of memory.", _EXIT_FAILURE)
    finally:
        flush_streams()


def _report_error(message: str, exit_status: int) -> int:
    print_message(f"dtex: {message}")
    return exit_status
