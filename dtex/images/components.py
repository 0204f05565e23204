"""The connected components of a label image of any size, found in one pass from top to bottom."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from more_itertools import constrained_batches

from dtex.array_types import BoolArray, IntArray
from dtex.images.geometry import Box
from dtex.images.runs import Runs, encode_runs, find_run_starts, join_runs

_MAX_BAND_PIXELS = 2**26
_MAX_STRIP_RUNS = 2**16


class Component(NamedTuple):
    """Pixels of one value that are connected through their edges. A shared corner does not connect two pixels.

    Attributes
    ----------
    value : int
    pixel_count : int
    left, top, right, bottom : int
        The bounds. `right` and `bottom` are exclusive.
    x_sum, y_sum : float
        The sums of the coordinates of the pixels' centres.
    runs : list of ndarray of int32, shape (run_count, 4)
        The pixels, as rows of y, the first x, the x after the last, and the value.
    """

    value: int
    pixel_count: int
    left: int
    top: int
    right: int
    bottom: int
    x_sum: float
    y_sum: float
    runs: list[Runs]

    @property
    def run_count(self) -> int:
        """The number of runs."""
        return sum(map(len, self.runs))

    @property
    def box(self) -> Box:
        """The bounding box."""
        return Box(self.left, self.top, self.right - self.left, self.bottom - self.top)

    @property
    def centre(self) -> tuple[float, float]:
        """The x and y of the centroid. That of the top left pixel is (0.5, 0.5)."""
        return self.x_sum / self.pixel_count, self.y_sum / self.pixel_count


def find_components(values: Any, min_value: int = 1) -> Iterator[Component]:
    """Find the connected components of each value.

    Only a band of rows, and the runs of the components that reach it, are in memory at a time.

    Parameters
    ----------
    values : ndarray or zarr.Array of integers or booleans, shape (height, width)
    min_value : int, optional
        Lower values are the background.

    Yields
    ------
    Component
        In the row-major order of their last pixels.
    """
    last_row: Runs = np.empty((0, 4), np.int32)
    last_row_roots = np.empty(0, np.int64)
    open_components: dict[int, Component] = {}  # by the index in `last_row` of their last run
    for strip_runs, strip_bottom in _iterate_strips(values, min_value):
        runs = np.concatenate([last_row, strip_runs])
        roots = np.arange(len(runs))
        roots[: len(last_row)] = last_row_roots
        join_runs(runs, roots)
        components = _measure_components(strip_runs, roots[len(last_row) :])
        for index, component in open_components.items():
            root = int(roots[index])
            components[root] = _merge_components(component, components[root]) if root in components else component

        last_row_start = int(np.searchsorted(runs[:, 0], strip_bottom - 1))
        last_row = runs[last_row_start:]
        last_row_roots = roots[last_row_start:] - last_row_start
        open_components = {}
        for root in sorted(components):
            if root < last_row_start:
                yield components[root]
            else:
                open_components[root - last_row_start] = _detach_runs(components[root])
    yield from open_components.values()


def split_component(component: Component, max_run_count: int) -> Iterator[Component]:
    """Yield `component` if it has at most `max_run_count` runs, and otherwise connected parts of about that size."""
    if component.run_count <= max_run_count:
        yield component
        return
    chunks = sorted(component.runs, key=lambda runs: runs[0, 0])
    for group in constrained_batches(chunks, max_run_count, strict=False):
        runs = np.concatenate(group)
        runs = runs[np.lexsort((runs[:, 1], runs[:, 0]))]
        roots = np.arange(len(runs))
        join_runs(runs, roots)
        yield from _measure_components(runs, roots).values()


def _iterate_strips(values: Any, min_value: int) -> Iterator[tuple[Runs, int]]:
    """Yield the runs of consecutive strips of rows, and the y after each strip."""
    height, width = values.shape
    band_height = 1 << (_MAX_BAND_PIXELS // 2 // max(width, 1)).bit_length()  # aligned with a Zarr array's chunks
    for y in range(0, height, band_height):
        band = values[y : y + band_height]
        is_start = find_run_starts(band)
        for start, stop in _split_rows(is_start, 0, len(band)):
            yield encode_runs(band[start:stop], is_start[start:stop], y + start, min_value), y + stop


def _split_rows(is_start: BoolArray, start: int, stop: int) -> list[tuple[int, int]]:
    """Halve a range of rows until each part is one row, or has at most `_MAX_STRIP_RUNS` runs."""
    if stop - start == 1 or np.count_nonzero(is_start[start:stop]) <= _MAX_STRIP_RUNS:
        return [(start, stop)]
    middle = (start + stop) // 2
    return _split_rows(is_start, start, middle) + _split_rows(is_start, middle, stop)


def _measure_components(runs: Runs, roots: IntArray) -> dict[int, Component]:
    """Return the component that the runs of each root form."""
    order = np.argsort(roots, kind="stable")
    runs = runs[order]
    unique_roots, offsets = np.unique(roots[order], return_index=True)
    y, starts, stops, values = runs.T.astype(np.int64)
    lengths = stops - starts
    columns = [
        values[offsets],
        np.add.reduceat(lengths, offsets),
        np.minimum.reduceat(starts, offsets),
        y[offsets],
        np.maximum.reduceat(stops, offsets),
        np.maximum.reduceat(y, offsets) + 1,
        np.add.reduceat(lengths * (starts + stops) / 2, offsets),
        np.add.reduceat(lengths * (y + 0.5), offsets),
    ]
    run_lists = ([runs[start:stop]] for start, stop in pairwise([*offsets.tolist(), len(runs)]))
    components = map(Component, *(column.tolist() for column in columns), run_lists, strict=True)
    return dict(zip(unique_roots.tolist(), components, strict=True))


def _merge_components(first: Component, second: Component) -> Component:
    return Component(
        first.value,
        first.pixel_count + second.pixel_count,
        min(first.left, second.left),
        min(first.top, second.top),
        max(first.right, second.right),
        max(first.bottom, second.bottom),
        first.x_sum + second.x_sum,
        first.y_sum + second.y_sum,
        first.runs + second.runs,
    )


def _detach_runs(component: Component) -> Component:
    """Copy the component's newest runs, which are a view that would keep those of the entire strip in memory."""
    component.runs[-1] = component.runs[-1].copy()
    return component
