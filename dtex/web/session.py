"""A review session: the images, the list of their labels, and the background work. It knows nothing of HTTP."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from dtex.config.recipe import Recipe
from dtex.datasets.labels import check_confusable_labels
from dtex.errors import InputError
from dtex.execution.connection import ExecutionOptions
from dtex.io import paths
from dtex.io.output_checks import check_output_directory, get_suffix, is_earlier_output
from dtex.io.outputs import is_stream, resolve_location
from dtex.model.writer import check_writable
from dtex.reporting.tables import PREDICTIONS
from dtex.tasks.inputs import Dataset
from dtex.web.background import BackgroundJobs
from dtex.web.catalogue import Catalogue
from dtex.web.editor import EditResult, LabelChange, LabelEditor
from dtex.web.export import EXPORTED_TABLE, Exporter
from dtex.web.label_store import LabelStore
from dtex.web.learner import Learner
from dtex.web.snapshot import Snapshot
from dtex.web.starting_model import StartingModel, has_model

_LIST_SUFFIXES = (".csv", ".tsv", ".txt")


def _check_list_location(output: str) -> None:
    location = paths.make_absolute(output)
    if paths.is_url(location) or is_stream(location) or os.path.isdir(location):
        raise InputError(f"output must be a local file, because it is locked and rewritten; got output={output!r}.")
    if get_suffix(location) not in _LIST_SUFFIXES:
        raise InputError(f"The output {output!r} would be a list; end its name in .csv.")
    check_output_directory(os.path.dirname(resolve_location(location)))
    if os.path.exists(location) and not os.access(location, os.W_OK):
        raise InputError(f"The output {output!r} is read-only; copy it, or choose another output.")


def _check_given_labels(output: str) -> None:
    for kind in (PREDICTIONS, EXPORTED_TABLE):
        if is_earlier_output(output, kind):
            raise InputError(
                f"The output {output!r} is {kind.description}, which would count as given; choose another."
            )


class Session:
    """The state behind the page. As a context manager, it runs the background work.

    Parameters
    ----------
    images : Dataset
        The images to label. Their own labels are ignored.
    output : str
        The list of given labels, which need not exist.
    recipe : Recipe
        It applies unless there is a model at `model_location`.
    execution : ExecutionOptions
    model_location : str, optional
        A model to start from, or a new directory to export to.
    encoding : str, optional
        The codec of `output`, if that is not UTF-8.

    Raises
    ------
    InputError
        If `output` is not a list that can be edited, or `model_location` holds anything but a model.
    """

    def __init__(
        self,
        images: Dataset,
        output: str,
        recipe: Recipe,
        execution: ExecutionOptions,
        model_location: str | None = None,
        encoding: str | None = None,
    ) -> None:
        _check_list_location(output)
        self.store = LabelStore(output, encoding)
        # The options that describe the files apply to those that only the list names, too.
        first_image = images.samples[0]
        listed_samples = {
            key: replace(sample, channels=first_image.channels, pixel_size=first_image.pixel_size)
            for key, sample in self.store.read_samples().items()
        }
        if listed_samples:
            _check_given_labels(output)
        self.starting_model = None
        examples = list(listed_samples.values())
        if model_location and has_model(model_location):
            labelled_keys = {key for key, sample in listed_samples.items() if sample.label is not None}
            self.starting_model = StartingModel.from_location(model_location, labelled_keys)
            examples += self.starting_model.examples.values()
            recipe = self.starting_model.model.manifest.recipe
        elif model_location:
            check_writable(model_location)
        self.recipe = recipe
        self.fixed_classes = self.starting_model.classes if self.starting_model else []
        check_confusable_labels([*self.store.read_labels().classes, *self.fixed_classes])
        self.catalogue = Catalogue(images.samples, examples)
        self.editor = LabelEditor(self.store, self.catalogue, self.fixed_classes)
        self.jobs = BackgroundJobs(execution)
        self.learner = Learner(self.jobs, self.catalogue, recipe, self.starting_model)
        self.exporter = Exporter(self.jobs, images, recipe, output, model_location, self.starting_model)
        self._snapshot: Snapshot | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self.update_learner()
        self.learner.start_jobs()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.jobs.stop_jobs()

    def get_snapshot(self) -> Snapshot:
        """Return the labels that are on disk now, with the latest analysis."""
        labels = self.store.read_labels()
        analysis = self.learner.analysis
        snapshot = self._snapshot
        if snapshot is None or snapshot.labels is not labels or snapshot.analysis is not analysis:
            snapshot = Snapshot(self.catalogue, labels, self.editor.list_classes(labels), analysis, self.recipe.seed)
            self._snapshot = snapshot
        return snapshot

    def update_learner(self) -> Snapshot:
        """Have the learner retrain if the labels have changed, here or in another process, and return them."""
        with self._lock:
            snapshot = self.get_snapshot()
            self.learner.set_training_input(snapshot.training_input)
        return snapshot

    def record_check(self, changes: Sequence[LabelChange]) -> EditResult:
        """Label or skip the next image of the random sample. Any other image would bias it, and is a conflict."""
        snapshot = self.get_snapshot()
        if [change.id for change in changes] != snapshot.list_ids("check"):
            return EditResult(None, [self.catalogue.keys[change.id] for change in changes], len(changes))
        [change] = changes
        annotation = change.annotation._replace(sampled_from=snapshot.population_size)
        return self.editor.set_labels([change._replace(annotation=annotation)])

    def get_export_blocker(self, snapshot: Snapshot) -> str | None:
        """Return why the results cannot be exported yet, or None."""
        if not snapshot.analysis or not snapshot.analysis.features.is_complete:
            return "Export is possible once every image has been analysed."
        if self.learner.is_training or snapshot.analysis is not self.learner.analysis:
            return "Training…"
        if snapshot.analysis.predictions is None:
            return "Label some images first."
        return self.learner.error_message

    def start_export(self, model_location: str, *, allows_replace: bool) -> None:
        """Write the table and the model in the background. See `Exporter.start_export`."""
        snapshot = self.update_learner()
        if blocker := self.get_export_blocker(snapshot):
            raise InputError(blocker)
        samples = []
        for key, sample in self.store.read_samples().items():
            # The catalogue's sample has a URL's credentials, and the options that describe the file.
            original = self.catalogue.samples[self.catalogue.ids[key]] if key in self.catalogue.ids else sample
            if sample.label is not None:
                samples.append(replace(original, label=sample.label, group=sample.group or original.group))
        labelled = Dataset(samples, "str", [self.store.source])
        self.exporter.start_export(snapshot, labelled, model_location, allows_replace=allows_replace)
