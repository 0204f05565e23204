"""Write a session's results: a table of every image, and a model."""

import os
import threading
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from dtex.config.recipe import Recipe
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.io.output_checks import check_output
from dtex.model.reader import Model
from dtex.model.writer import check_writable, copy_model
from dtex.reporting.tables import Row, define_table_kind, get_box_cells, list_box_columns, save_table
from dtex.storage.scratch import create_temporary_directory
from dtex.tasks.inputs import Dataset
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.train import TrainingResult, train_model
from dtex.tasks.training.update import add_samples
from dtex.web.background import BackgroundJobs, describe_failure
from dtex.web.snapshot import Snapshot
from dtex.web.starting_model import StartingModel, has_model

TABLE_COLUMNS = ("path", "label", "source", "confidence", "status", "reason")
EXPORTED_TABLE = define_table_kind("a table of given and predicted labels", TABLE_COLUMNS)


class ExportStatus(NamedTuple):
    """Whether an export is running, how many have ended, and the outcome of the last."""

    is_running: bool = False
    finished_count: int = 0
    message: str | None = None


def _iterate_rows(snapshot: Snapshot, images: Dataset) -> Iterator[Row]:
    for sample, sample_id in zip(images.samples, snapshot.catalogue.input_ids, strict=True):
        label = snapshot.get_annotation(sample_id).label
        prediction = snapshot.get_prediction(sample_id)
        error_message = snapshot.get_error_message(sample_id)
        row: dict[str, object] = {"path": sample.name, "status": "ok", **get_box_cells(sample.box)}
        if label is not None:
            row |= {"label": label, "source": "given"}
        elif prediction:
            row |= {"label": prediction.label, "source": "predicted", "confidence": round(prediction.confidence, 4)}
            if prediction.is_unfamiliar:
                row |= {"status": "unfamiliar", "reason": "unlike every known class"}
        if error_message:
            row |= {"status": "unreadable", "reason": error_message}
        yield row


class Exporter:
    """Runs one export at a time, to locations that only the command line determines.

    Attributes
    ----------
    table_location : str
    status : ExportStatus
    """

    def __init__(
        self,
        jobs: BackgroundJobs,
        images: Dataset,
        recipe: Recipe,
        output: str,
        model_location: str | None,
        starting_model: StartingModel | None,
    ) -> None:
        stem, _ = os.path.splitext(output)
        self.table_location = f"{stem}-predictions.csv"
        self.status = ExportStatus()
        self._jobs = jobs
        self._images = images
        self._recipe = recipe
        self._model_locations = list(dict.fromkeys(filter(None, [model_location, f"{stem}-model"])))
        self._starting_model = starting_model
        self._lock = threading.Lock()

    def list_model_locations(self) -> dict[str, bool]:
        """Return whether each possible location has a model already. Those that have none come first."""
        return {location: has_model(location) for location in sorted(self._model_locations, key=has_model)}

    def start_export(self, snapshot: Snapshot, labelled: Dataset, location: str, *, allows_replace: bool) -> None:
        """Check the outputs, and write them in the background.

        Parameters
        ----------
        snapshot : Snapshot
            The source of the table.
        labelled : Dataset
            The list's labelled samples, which the model is trained on.
        location : str
            One of `list_model_locations`.
        allows_replace : bool
            Whether the user has asked to replace the model at `location`.
        """
        if location not in self._model_locations:
            raise InputError(f"model must be one of {self._model_locations}; got model={location!r}.")
        if has_model(location) and not allows_replace:
            raise InputError(f"{location!r} holds a model already; open Export again to replace it.")
        check_writable(location)
        check_output(self.table_location, EXPORTED_TABLE, self._images.input_paths)
        with self._lock:
            if self.status.is_running:
                raise InputError("An export is running; wait until it has finished.")
            self.status = self.status._replace(is_running=True)
        self._jobs.start_job(partial(self._export_results, snapshot, labelled, location))

    def _export_results(self, snapshot: Snapshot, labelled: Dataset, location: str) -> None:
        lines = []
        try:
            samples = self._images.samples
            columns = [*TABLE_COLUMNS, *list_box_columns(samples)]
            rows = _iterate_rows(snapshot, self._images)
            save_table(self.table_location, columns, rows, samples, self._images.sources)
            lines.append(f"Wrote {self.table_location}.")
            with self._jobs.open_runner() as runner:
                result = self._train_model(runner, labelled, location)
            lines.append(f"Wrote the model {location}.")
            if result.unreadable:
                lines.append(f"It leaves out {len(result.unreadable):,} unreadable, such as {result.unreadable[0]}.")
        except Exception as error:
            lines.append(f"The export failed. {describe_failure(error)}")
        self.status = ExportStatus(False, self.status.finished_count + 1, "\n".join(lines))

    def _train_model(self, runner: Runner, labelled: Dataset, location: str) -> TrainingResult:
        if not self._starting_model or not self._starting_model.examples:
            return train_model(runner, location, self._recipe, labelled, TilingParameters(), self._images)
        directory = create_temporary_directory()
        try:
            # An earlier export may have replaced the starting model, so it is opened again.
            model = copy_model(Model.open(self._starting_model.model.directory), directory)
            result = TrainingResult(model, [])
            if labelled.samples:
                result = add_samples(runner, model, labelled, TilingParameters())
            return result._replace(model=copy_model(result.model, location))
        finally:
            directory.remove_ignoring_errors()
