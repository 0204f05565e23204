"""A compressed sequence of samples, for collections of millions."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

from dtex.datasets.samples import Sample

_CHUNK_SIZE = 1024


class PackedSamples(Sequence[Sample]):
    """A sequence that holds its samples in compressed chunks, at about a twentieth of a list's memory.

    Iterate over it where possible, because an index outside the last chunk that was read decompresses another.

    Parameters
    ----------
    samples : iterable of Sample, optional
    """

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        self._chunks: list[bytes] = []
        self._tail: list[Sample] = []
        self._last_chunk: tuple[int, list[Sample]] = (-1, [])
        self.extend(samples)

    def append(self, sample: Sample) -> None:
        """Add a sample at the end."""
        self._tail.append(sample)
        if len(self._tail) == _CHUNK_SIZE:
            self._chunks.append(zlib.compress(pickle.dumps(self._tail), zlib.Z_BEST_SPEED))
            self._tail = []

    def extend(self, samples: Iterable[Sample]) -> None:
        """Add samples at the end."""
        for sample in samples:
            self.append(sample)

    def __len__(self) -> int:
        return _CHUNK_SIZE * len(self._chunks) + len(self._tail)

    def __iter__(self) -> Iterator[Sample]:
        for chunk_index in range(len(self._chunks) + 1):
            yield from self._read_chunk(chunk_index)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        indices = range(len(self))
        if isinstance(index, slice):
            return [self[selected_index] for selected_index in indices[index]]
        chunk_index, offset = divmod(indices[index], _CHUNK_SIZE)
        return self._read_chunk(chunk_index)[offset]

    def _read_chunk(self, chunk_index: int) -> list[Sample]:
        if chunk_index == len(self._chunks):
            return self._tail
        last_index, samples = self._last_chunk
        if chunk_index != last_index:
            samples = pickle.loads(zlib.decompress(self._chunks[chunk_index]))
            self._last_chunk = (chunk_index, samples)
        return samples
