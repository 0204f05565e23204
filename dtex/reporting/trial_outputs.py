"""The output directory of an evaluation. Its files are published together, after the last trial."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product, starmap
from typing import IO, Any, Self

from dtex.io import paths
from dtex.io.directory import Directory
from dtex.io.output_checks import InputFiles, OutputKind, check_output_directory, check_outputs, is_earlier_output
from dtex.io.outputs import write_outputs
from dtex.reporting.reports import EVALUATION_REPORT
from dtex.reporting.tables import (
    PREDICTION_COLUMNS,
    Row,
    convert_to_row,
    define_table_kind,
    encode_table,
    get_box_cells,
    list_box_columns,
    list_prediction_columns,
)
from dtex.tasks.evaluation.evaluate import Evaluation, EvaluationParameters
from dtex.tasks.evaluation.trials import Trial
from dtex.tasks.inputs import Dataset
from dtex.tasks.predictions import iterate_predictions

RESULTS_FILENAME = "results.json"
_REPORT_FILENAME = "report.html"
_TRIAL_NAME_PATTERN = re.compile(r"fixed|train-[1-9][0-9]*-trial-[1-9][0-9]*")
_SPLIT_COLUMNS = ("path", "label", "group", "side")
_RESULTS_KEYS = frozenset({"dtex", "recipe", "tiles", "notes", "classes", "unreadable", "runs"})
_TASK_RESULTS_KEYS = frozenset({"dtex", "task", "recipe", "notes", "unreadable"})  # of any task but classification


def _is_results_file(file: IO[bytes]) -> bool:
    if file.read(1) != b"{":
        return False
    try:
        keys = json.loads(b"{" + file.read()).keys()
    except ValueError, RecursionError:
        return False
    return keys == _RESULTS_KEYS or keys >= _TASK_RESULTS_KEYS


RESULTS = OutputKind("an evaluation's results in JSON", (".json",), _is_results_file)
_SUMMARY_KINDS = frozendict({RESULTS_FILENAME: RESULTS, _REPORT_FILENAME: EVALUATION_REPORT})
_TRIAL_KINDS = frozendict(
    {
        "split.csv": define_table_kind("a trial's split", _SPLIT_COLUMNS),
        "predictions.csv": define_table_kind("a trial's predictions", PREDICTION_COLUMNS, trailing_columns=["truth"]),
    }
)


@dataclass
class OutputChanges:
    """Files to write and earlier outputs to delete, as arguments of `write_outputs`."""

    contents: dict[str, bytes] = field(default_factory=dict)
    obsolete_locations: list[str] = field(default_factory=list)

    def merge_changes(self, other: OutputChanges) -> None:
        """Add the changes of `other` to these."""
        self.contents |= other.contents
        self.obsolete_locations += other.obsolete_locations

    def apply_changes(self) -> None:
        """Write and delete the files, and delete the local directories that this leaves empty."""
        write_outputs(self.contents, self.obsolete_locations)
        deleted_locations = (location for location in self.obsolete_locations if location not in self.contents)
        directories = {paths.split_path(paths.make_absolute(location))[0] for location in deleted_locations}
        for directory in sorted(directories, reverse=True):
            if not paths.is_url(directory):
                with contextlib.suppress(OSError):
                    os.rmdir(directory)


def _format_trial_name(train_per_class: int | None, trial_number: int) -> str:
    return f"train-{train_per_class}-trial-{trial_number}" if train_per_class else "fixed"


def is_symlink(location: str) -> bool:
    """Return whether `location` is a local symbolic link."""
    return os.path.islink(paths.make_absolute(location))


class EvaluationDirectory:
    """The output directory of one evaluation. No input is ever replaced or deleted.

    Parameters
    ----------
    location : str
        The directory's path or URL.
    sources : sequence of str
        The IMAGES arguments.
    image_paths : iterable of str, optional
        The files found in `sources`.
    """

    def __init__(self, location: str, sources: Sequence[str], image_paths: Iterable[str] = ()) -> None:
        self._location = location
        self._sources = sources
        self._inputs = InputFiles([*sources, *image_paths])

    @classmethod
    def prepare_outputs(cls, location: str, parameters: EvaluationParameters, *datasets: Dataset | None) -> Self:
        """Create the directory's object for an evaluation, and check that its files can be written.

        Parameters
        ----------
        location : str
            The directory's path or URL.
        parameters : EvaluationParameters
            The training sizes and the number of trials, which determine the subdirectories.
        *datasets : Dataset or None
            The evaluation's inputs.

        Returns
        -------
        EvaluationDirectory

        Raises
        ------
        InputError
            In the cases that `check_outputs` lists.
        """
        directory = cls._from_datasets(location, datasets)
        directory.check_outputs(parameters.training_sizes, parameters.trial_count)
        return directory

    @classmethod
    def prepare_summary(cls, location: str, *datasets: Dataset | None) -> Self:
        """Act as `prepare_outputs` for an evaluation that writes only results.json and report.html."""
        directory = cls._from_datasets(location, datasets)
        directory.check_outputs(None, 0)
        return directory

    @classmethod
    def _from_datasets(cls, location: str, datasets: Sequence[Dataset | None]) -> Self:
        sources = [*dataset.sources for dataset in datasets if dataset]
        samples = (*dataset.samples for dataset in datasets if dataset)
        return cls(location, sources, (sample.path for sample in samples))

    def _join_path(self, name: str) -> str:
        return paths.join_path(self._location, name)

    def _get_output_kinds(self, trial_names: Iterable[str]) -> dict[str, OutputKind]:
        """Return the kind of each summary file and then of each file of these trials, by location."""
        kinds = {self._join_path(filename): kind for filename, kind in _SUMMARY_KINDS.items()}
        for trial_name in trial_names:
            kinds |= {self._join_path(f"{trial_name}/{filename}"): kind for filename, kind in _TRIAL_KINDS.items()}
        return kinds

    def check_outputs(self, train_per_class: Sequence[int] | None, trial_count: int) -> None:
        """Check that every file can be written.

        Parameters
        ----------
        train_per_class : sequence of int or None
            The training sizes, or None for a fixed split.
        trial_count : int
            The number of trials for each size.

        Raises
        ------
        InputError
            If an output is not writable, or would replace an input or anything but an earlier output of its kind.
        """
        check_output_directory(self._location)
        existing_names = set(Directory.from_location(self._location).list_names())
        sizes: list[int | None] = [*train_per_class] if train_per_class else [None]
        trial_names = starmap(_format_trial_name, product(sizes, range(1, trial_count + 1)))
        kinds = self._get_output_kinds(name for name in trial_names if name in existing_names)
        check_outputs(kinds, self._inputs)
        self.check_earlier_outputs()

    def check_earlier_outputs(self) -> None:
        """Raise InputError if an earlier evaluation's files are in a directory that cannot be changed."""
        for directory in {paths.split_path(location)[0] for location in self.find_earlier_outputs()}:
            if not paths.is_url(directory):
                check_output_directory(directory)

    def find_earlier_outputs(self) -> list[str]:
        """Return the files that an earlier evaluation wrote here, summaries first, without following links."""
        names = Directory.from_location(self._location).list_names()
        trial_names = [
            name for name in names if _TRIAL_NAME_PATTERN.fullmatch(name) and not is_symlink(self._join_path(name))
        ]
        kinds = self._get_output_kinds(trial_names)
        return [
            location
            for location, kind in kinds.items()
            if not is_symlink(location) and is_earlier_output(location, kind) and location not in self._inputs
        ]

    def build_changes(self, evaluation: Evaluation, report: bytes) -> OutputChanges:
        """Return the changes that replace any earlier evaluation by this one.

        results.json is deleted first and published last, so it never describes a mixture of two runs.

        Parameters
        ----------
        evaluation : Evaluation
            The results and their trials.
        report : bytes
            The content of report.html.

        Returns
        -------
        OutputChanges
            The new files, and the earlier ones to delete. Nothing is written yet.
        """
        tables: dict[str, bytes] = {}
        runs = []
        for run in evaluation.results["runs"]:
            summaries = []
            for trial_number, trial in enumerate(evaluation.trials[run["train_per_class"]], 1):
                name = _format_trial_name(run["train_per_class"], trial_number)
                filenames = {"split": f"{name}/split.csv", "predictions": f"{name}/predictions.csv"}
                summaries.append(trial.summary | filenames)
                tables |= self._encode_split(self._join_path(filenames["split"]), evaluation, trial)
                tables |= self._encode_predictions(self._join_path(filenames["predictions"]), evaluation, trial)
            runs.append(run | {"trials": summaries})
        return self.build_summary_changes(evaluation.results | {"runs": runs}, report, tables)

    def build_summary_changes(
        self, results: dict[str, Any], report: bytes, tables: Mapping[str, bytes] = frozendict()
    ) -> OutputChanges:
        """Return the changes that replace any earlier evaluation by results.json, report.html and `tables`."""
        content = json.dumps(results, indent=1).encode()
        contents = {self._join_path(RESULTS_FILENAME): content, self._join_path(_REPORT_FILENAME): report, **tables}
        return OutputChanges(contents, [location for location in self.find_earlier_outputs() if location not in tables])

    def _encode_split(self, location: str, evaluation: Evaluation, trial: Trial) -> dict[str, bytes]:
        samples = [evaluation.samples[index] for index in (*trial.split.train, *trial.split.test)]
        columns = [*_SPLIT_COLUMNS, *list_box_columns(evaluation.samples)]
        rows = _generate_split_rows(evaluation, trial)
        return {location: encode_table(location, columns, rows, samples, self._sources)}

    def _encode_predictions(self, location: str, evaluation: Evaluation, trial: Trial) -> dict[str, bytes]:
        samples = [evaluation.samples[index] for index in trial.split.test]
        pairs = zip(samples, iterate_predictions(samples, trial.decisions, trial.model_classes), strict=True)
        rows = (convert_to_row(prediction) | {"truth": sample.label} for sample, prediction in pairs)
        columns = list_prediction_columns(samples, ["truth"])
        return {location: encode_table(location, columns, rows, samples, self._sources)}


def _generate_split_rows(evaluation: Evaluation, trial: Trial) -> Iterator[Row]:
    for subset, indices in (("train", trial.split.train), ("test", trial.split.test)):
        for sample in (evaluation.samples[index] for index in indices):
            group = paths.redact_url(sample.group_id) if sample.group is None else sample.group
            row: dict[str, Any] = {"path": sample.name, "label": sample.label, "group": group, "side": subset}
            yield row | get_box_cells(sample.box)
