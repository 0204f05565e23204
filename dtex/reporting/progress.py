"""Progress on standard error: bars in a terminal or a notebook, and occasional lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

lazy import rich.console
lazy import rich.progress

from dtex.execution.runner import Progress

_MIN_LOGGED_SECONDS = 2  # of a stage whose duration is printed
_LOG_INTERVAL_SECONDS = 30


@contextlib.contextmanager
def show_progress(print_line: Callable[[str], None]) -> Iterator[Progress]:
    """Yield the `Progress` for a job. `print_line` gets the lines where bars cannot be drawn."""
    console = rich.console.Console(stderr=True)
    if not console.is_jupyter and not (sys.stderr and sys.stderr.isatty()):
        yield partial(_log_stage, print_line)
        return
    with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bars:
        yield partial(_draw_stage, bars)


@contextlib.contextmanager
def _draw_stage(bars: rich.progress.Progress, title: str, step_count: int) -> Iterator[Callable[[], None]]:
    task = bars.add_task(title, total=step_count if step_count > 1 else None)
    try:
        yield partial(bars.advance, task)
    finally:
        bars.remove_task(task)


@contextlib.contextmanager
def _log_stage(print_line: Callable[[str], None], title: str, step_count: int) -> Iterator[Callable[[], None]]:
    """Print a line for each tenth of a long stage, and its duration."""
    start_time = time.monotonic()
    last_line_time = start_time
    finished_count = 0

    def advance_stage() -> None:
        nonlocal finished_count, last_line_time
        finished_count += 1
        is_new_tenth = finished_count * 10 // step_count > (finished_count - 1) * 10 // step_count
        if is_new_tenth and finished_count < step_count and time.monotonic() - last_line_time > _LOG_INTERVAL_SECONDS:
            last_line_time = time.monotonic()
            print_line(f"{title}: {finished_count / step_count:.0%}")

    if not step_count:
        print_line(f"{title}…")
    yield advance_stage
    duration = time.monotonic() - start_time
    if duration > _MIN_LOGGED_SECONDS:
        print_line(f"{title}: done in {duration:.0f} s")
