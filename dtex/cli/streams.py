"""Standard streams that are closed, as by `>&-`, or whose reader has exited, as after `| head`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO


def reserve_closed_descriptors() -> None:
    """Open the null device on each closed standard descriptor, so that no file opened later receives its text.

    A closed standard output stays unwritable, so that results sent there are refused and not silently lost.
    """
    for descriptor, flags in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, flags), True)  # open returns the lowest free descriptor
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115


@contextlib.contextmanager
def guard_writes(stream: TextIO | None, ignored: type[OSError] | tuple[()] = ()) -> Iterator[None]:
    """Flush a stream after the block, and discard its later output if writing fails.

    Parameters
    ----------
    stream : text file or None
        The stream that the block writes to, or None if it is closed.
    ignored : type of OSError, optional
        The exception type to suppress.

    Raises
    ------
    OSError
        If writing fails with an error that is not an instance of `ignored`.
    """
    try:
        yield
        if stream is not None:
            stream.flush()
    except OSError as error:
        # The unwritten text stays in the buffer, and would fail again when the interpreter exits.
        if stream is not None:
            with contextlib.suppress(OSError), open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), stream.fileno())
        if not isinstance(error, ignored):
            raise


def flush_streams() -> None:
    """Flush both streams, so that text which can no longer be written causes no error when the interpreter exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with guard_writes(stream, ignored=OSError):
            stream.flush()
