"""The entry point of the ``dtex`` program and of ``python -m dtex``."""

import atexit
import gc
import os

lazy from dtex.cli import main
lazy from dtex.cli.options import IS_PROGRAM

# Importing the libraries creates half a million lasting objects, which the default of 2,000 would traverse many times.
_COLLECTION_THRESHOLD = 100_000


def run_program() -> int:
    """Run the command line, and end the process without the interpreter's final garbage collections.

    With numba, Dask and Zarr loaded, those take a quarter of a short command's time. Threads are still joined, and
    exit handlers still run: they run in reverse order, and this one is registered before any library is imported.
    """
    exit_status: int | None = None

    @atexit.register
    def exit_process() -> None:
        if exit_status is not None:
            os._exit(exit_status)

    gc.set_threshold(_COLLECTION_THRESHOLD)
    IS_PROGRAM.set(True)
    exit_status = main()
    return exit_status


if __name__ == "__main__":
    raise SystemExit(run_program())
