"""The boxes of an image that features are extracted from, and the pooling regions inside them."""

from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray
from dtex.features.pooling import build_regions
from dtex.features.vectors import LEVEL, METADATA_COLUMN_COUNT, SAMPLE


class BoxGrid(NamedTuple):
    """Boxes of one size, which may overlap, on a grid of equal cells that covers an image.

    Attributes
    ----------
    cell_counts : tuple of int
        The number of cells along the image's height and width.
    box_size : int
        The number of cells along each side of a box.
    corners : tuple of (int, int)
        The top-left cell of each box, in row-major order.
    """

    cell_counts: tuple[int, int]
    box_size: int
    corners: tuple[tuple[int, int], ...]


#: One box that is the image.
FULL_IMAGE = BoxGrid(cell_counts=(1, 1), box_size=1, corners=((0, 0),))


class BoxRow(NamedTuple):
    """The pooling regions of the boxes that share a top edge.

    Attributes
    ----------
    top : int
        That edge, in cells.
    regions : ndarray of `REGION_DTYPE`, shape (region_count,)
        In box sizes, from the left end of the top edge.
    metadata : ndarray of float32, shape (region_count, 6)
        As in `Features`, with each box's index as its sample index, and no scale.
    """

    top: int
    regions: np.ndarray
    metadata: FloatArray


@lru_cache(32)
def build_box_rows(boxes: BoxGrid, levels: tuple[int, ...], overlaps: tuple[float, ...]) -> list[BoxRow]:
    """Return the pooling regions of `boxes`, row by row. The result is shared, so it must not be modified."""
    box_regions = build_regions(levels, overlaps)
    rows = []
    first_index = 0
    for top, corners in groupby(boxes.corners, key=lambda corner: corner[0]):
        lefts = [left for _, left in corners]
        regions = np.tile(box_regions, len(lefts))
        metadata = np.zeros((len(regions), METADATA_COLUMN_COUNT), np.float32)
        metadata[:, SAMPLE] = np.arange(first_index, first_index + len(lefts)).repeat(len(box_regions))
        metadata[:, LEVEL:] = regions.view(np.float32).reshape(-1, 4)
        regions["left"] += np.repeat(lefts, len(box_regions)) / boxes.box_size
        rows.append(BoxRow(top, regions, metadata))
        first_index += len(lefts)
    return rows
