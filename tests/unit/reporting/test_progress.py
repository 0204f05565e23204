"""Progress lines in a log, and bars in a terminal."""

import io
import sys
from types import SimpleNamespace

import pytest

from dtex.reporting import progress
from dtex.reporting.progress import show_progress


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("step_count", "step_seconds", "expected_lines"),
    [
        (20, 0, []),
        (0, 0, ["Training…"]),
        (20, 1, ["Training: done in 20 s"]),
        (20, 10, [*(f"Training: {percentage}%" for percentage in (20, 40, 60, 80)), "Training: done in 200 s"]),
        (20, 60, [*(f"Training: {percentage}%" for percentage in range(10, 100, 10)), "Training: done in 1200 s"]),
    ],
)
def test_log_lines_are_rate_limited(monkeypatch, step_count, step_seconds, expected_lines):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    lines = []
    with show_progress(lines.append) as open_stage, open_stage("Training", step_count) as advance_stage:
        for _ in range(step_count):
            clock.seconds += step_seconds
            advance_stage()
    assert lines == expected_lines


def test_terminal_gets_bar_and_no_log_lines(monkeypatch):
    terminal = TerminalStream()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    lines = []
    with show_progress(lines.append) as open_stage, open_stage("Training", 0):
        pass
    assert "Training" in terminal.getvalue()
    assert lines == []
