"""The model that a session starts from. It is only read."""

from collections.abc import Container
from typing import NamedTuple, Self

from dtex.datasets.samples import Sample
from dtex.execution.runner import Runner
from dtex.images.geometry import Box
from dtex.io import paths
from dtex.io.directory import Directory
from dtex.io.model_marker import is_model_directory
from dtex.io.path_lookup import normalise_text
from dtex.model.manifest_files import list_generations
from dtex.model.reader import Model
from dtex.model.records import Record
from dtex.tasks.pool import Pool
from dtex.tasks.selection import PoolPredictions, classify_pool
from dtex.tasks.training.sampling import list_records
from dtex.web.catalogue import SampleKey, compute_sample_keys


def has_model(location: str) -> bool:
    """Return whether a model has been committed at `location`, even if it is damaged now."""
    directory = Directory.from_location(location)
    return is_model_directory(directory) and bool(list_generations(directory))


def _convert_record(record: Record) -> Sample:
    # A project that was moved with its images still has them under the names that were typed.
    has_readable_location = record.location is not None and paths.is_readable(record.location)
    path = record.location if record.location and has_readable_location else paths.make_absolute(record.name)
    return Sample(path, record.name, normalise_text(record.label), box=Box(*record.box) if record.box else None)


class StartingModel(NamedTuple):
    """A stored model, and the samples with given labels that it was trained on.

    Attributes
    ----------
    model : Model
    training_keys : frozenset of SampleKey
    examples : dict of SampleKey to Sample
        Those that the list does not label. Their files may be missing.
    """

    model: Model
    training_keys: frozenset[SampleKey]
    examples: dict[SampleKey, Sample]

    @classmethod
    def from_location(cls, location: str, labelled_keys: Container[SampleKey]) -> Self:
        """Open the model. `labelled_keys` are the samples that the list labels."""
        model = Model.open(location)
        samples = [_convert_record(record) for record in list_records(model) if not record.is_inferred]
        samples_by_key = dict(zip(compute_sample_keys(samples), samples, strict=True))
        examples = {key: sample for key, sample in samples_by_key.items() if key not in labelled_keys}
        return cls(model, frozenset(samples_by_key), examples)

    @property
    def classes(self) -> list[str]:
        """The classes of `examples`, which exist whatever the list says."""
        return sorted({sample.label for sample in self.examples.values() if sample.label})

    def classify_pool(self, runner: Runner, pool: Pool) -> PoolPredictions:
        """Return the model's predictions, with its classes spelled as a list's labels are read."""
        predictions = classify_pool(runner, self.model, pool)
        return predictions._replace(classes=[normalise_text(name) for name in predictions.classes])
