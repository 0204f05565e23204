"""The output directory of a sweep, which has one evaluation's subdirectory for each value of a setting."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from dtex.io import paths
from dtex.io.directory import Directory
from dtex.io.output_checks import is_earlier_output, open_output
from dtex.reporting.trial_outputs import RESULTS, RESULTS_FILENAME, EvaluationDirectory, OutputChanges, is_symlink


def format_run_name(key: str, value: Any) -> str:
    """Return the name of the subdirectory for one value of a setting.

    Parameters
    ----------
    key : str
        The setting that the sweep varies.
    value : object
        Its value in this run.

    Returns
    -------
    str
        KEY-VALUE without credentials, with an underscore for each character that is unsafe in a file name.
    """
    text = f"{key}-{paths.redact_url(str(value))}"
    return "".join(character if character.isalnum() or character in "-." else "_" for character in text)


def _generate_representations(recipe: dict[str, Any], key: str) -> Iterator[Any]:
    """Yield each representation that a job file may use for the value that the setting `key` has in `recipe`."""
    setting = key.rpartition(".")[2]
    for value in (table[setting] for table in (recipe, *recipe.get("views", {}).values()) if setting in table):
        yield value
        if isinstance(value, float):
            yield f"{value:g}"
        elif isinstance(value, list | dict):
            yield list(value)
            yield ",".join(map(str, value))


class SweepDirectory:
    """The output directory of a sweep, in which a failure never leaves a mixture of two sweeps.

    If the directory has an earlier sweep of the same setting, that stays until the last evaluation has finished.
    Otherwise each evaluation is published when it finishes.

    Parameters
    ----------
    location : str
        The directory's path or URL.
    key : str
        The setting that the sweep varies.
    sources : sequence of str
        The job's inputs, which are never deleted.

    Raises
    ------
    InputError
        If an earlier sweep's files cannot be deleted.
    """

    def __init__(self, location: str, key: str, sources: Sequence[str]) -> None:
        self._location = location
        self._key = key
        self._earlier_runs = [
            EvaluationDirectory(paths.join_path(location, name), sources)
            for name in Directory.from_location(location).list_names()
            if self._is_run(name)
        ]
        self._pending_changes: list[OutputChanges] = []
        for directory in self._earlier_runs:
            directory.check_earlier_outputs()

    def _is_run(self, name: str) -> bool:
        """Return whether `name` is a run's subdirectory. It must match its recipe, which excludes a renamed copy."""
        directory = paths.join_path(self._location, name)
        results_location = paths.join_path(directory, RESULTS_FILENAME)
        if not name.startswith(format_run_name(self._key, "")) or is_symlink(directory):
            return False
        if not is_earlier_output(results_location, RESULTS):
            return False
        with open_output(results_location) as file:
            recipe = json.load(file)["recipe"]
        return any(name == format_run_name(self._key, value) for value in _generate_representations(recipe, self._key))

    def add_changes(self, changes: OutputChanges) -> None:
        """Publish one evaluation, or defer it until `commit_changes` if there is an earlier sweep.

        Parameters
        ----------
        changes : OutputChanges
            The evaluation's files.
        """
        if self._earlier_runs:
            self._pending_changes.append(changes)
        else:
            changes.apply_changes()

    def commit_changes(self) -> None:
        """Publish the pending evaluations, and delete the earlier sweep's files that they do not replace."""
        changes = OutputChanges()
        for pending_changes in self._pending_changes:
            changes.merge_changes(pending_changes)
        for directory in self._earlier_runs:
            earlier_outputs = directory.find_earlier_outputs()
            changes.obsolete_locations += [location for location in earlier_outputs if location not in changes.contents]
        changes.apply_changes()
