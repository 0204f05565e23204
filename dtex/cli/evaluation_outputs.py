"""The last steps of every kind of evaluation."""

from typing import Any

import click

from dtex.cli.console import print_message, report_unreadable
lazy from dtex.reporting.sweep_outputs import SweepDirectory
lazy from dtex.reporting.trial_outputs import OutputChanges


def publish_changes(changes: OutputChanges) -> None:
    """Write an evaluation's files, or pass them to the sweep that it is a part of."""
    sweep = click.get_current_context().find_object(SweepDirectory)
    if sweep:
        sweep.add_changes(changes)
    else:
        changes.apply_changes()


def report_notes(results: dict[str, Any]) -> int:
    """Print the notes and the unreadable images in the content of results.json, and return the exit status."""
    for note in results["notes"]:
        print_message(f"Note: {note}")
    return report_unreadable([(repr(entry["path"]), entry["reason"]) for entry in results["unreadable"]])
