"""Batches: the samples of one task. They depend on the data alone, never on the workers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched, groupby
from typing import Any, Self

from dtex.datasets.samples import Sample

CRASH_MESSAGE = "it crashes the worker that reads it"
MAX_BATCH_SIZE = 32
_MIN_BATCH_COUNT = 16


@dataclass(frozen=True)
class Batch[S: Sample = Any]:
    """The samples of one task.

    An evaluation divides its samples into batches once, and each trial selects those on one side of its split.
    Features that do not depend on the split are then cached once, for all of `samples`.

    Attributes
    ----------
    samples : tuple of Sample
    selected_indices : tuple of int
        The samples that the task gives results for.
    is_shared : bool
        Whether other trials select other samples of this batch.
    """

    samples: tuple[S, ...]
    selected_indices: tuple[int, ...]
    is_shared: bool = False

    @classmethod
    def from_samples(cls, samples: Sequence[S]) -> Self:
        """Create a batch in which every sample is selected."""
        return cls(tuple(samples), tuple(range(len(samples))))

    @property
    def selected_samples(self) -> list[S]:
        """The samples that the task gives results for."""
        return [self.samples[index] for index in self.selected_indices]

    def exclude_files(self, crashing_paths: Collection[str]) -> Batch:
        """Return the batch with the samples of these files marked as unreadable."""
        samples: tuple[Sample, ...] = self.samples
        if crashing_paths:
            samples = tuple(
                sample.mark_unreadable(CRASH_MESSAGE) if sample.path in crashing_paths else sample for sample in samples
            )
        return Batch(samples, self.selected_indices, self.is_shared)


def _divide_evenly[S: Sample](samples: Sequence[S], batch_size: int) -> Iterable[Sequence[S]]:
    return batched(samples, batch_size, strict=False)


def create_batches[S: Sample](
    samples: Sequence[S],
    max_size: int = MAX_BATCH_SIZE,
    divide_file: Callable[[Sequence[S], int], Iterable[Sequence[S]]] = _divide_evenly,
) -> list[Batch[S]]:
    """Divide samples into consecutive batches.

    Parameters
    ----------
    samples : sequence of Sample
    max_size : int
        The largest number of samples in a batch, apart from the tiles of a large file.
    divide_file : callable
        Given consecutive samples of one file and the batch size, yields the runs that must each stay in one batch.

    Returns
    -------
    list of Batch
    """
    batch_size = max(1, min(len(samples) // _MIN_BATCH_COUNT, max_size, MAX_BATCH_SIZE))
    groups: list[list[S]] = [[]]
    for _, file_samples in groupby(samples, key=lambda sample: sample.path):
        for run in divide_file(list(file_samples), batch_size):
            if len(groups[-1]) + len(run) > batch_size:
                groups.append([])
            groups[-1] += run
    return [Batch.from_samples(group) for group in groups if group]


def select_samples[S: Sample](batches: Sequence[Batch[S]], sample_indices: Collection[int]) -> list[Batch[S]]:
    """Return the batches with only some samples selected, which are numbered from 0 across all the batches."""
    sample_indices = set(sample_indices)
    selections = []
    offset = 0
    for batch in batches:
        selected = tuple(
            index for number, index in enumerate(batch.selected_indices, offset) if number in sample_indices
        )
        offset += len(batch.selected_indices)
        if selected:
            selections.append(replace(batch, selected_indices=selected))
    return selections


def list_selected_samples[S: Sample](batches: Sequence[Batch[S]]) -> list[S]:
    """Return the selected samples of all the batches, in order."""
    return [*batch.selected_samples for batch in batches]
