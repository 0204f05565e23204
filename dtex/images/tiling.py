"""Divide an image into tiles, or into blocks with margins."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple, Self

from dtex.errors import InputError, UnreadableImageError
from dtex.images.geometry import Box, Shape

MAX_TILES = 1_000_000

_TILING_PATTERN = re.compile(r"(\d{1,9})\s*(?:[x×]\s*(\d{1,9})|px)", re.IGNORECASE)


@dataclass(frozen=True)
class Tiling:
    """A grid of tiles, or square tiles of a fixed size.

    Parameters
    ----------
    rows, columns : int, default=1
        The shape of the grid.
    tile_size : int, optional
        The size of a square tile in pixels. If it is given, it replaces the grid.

    Raises
    ------
    InputError
        If a parameter is below 1, or the grid has more than `MAX_TILES` tiles.
    """

    rows: int = 1
    columns: int = 1
    tile_size: int | None = None

    def __post_init__(self) -> None:
        if self.rows < 1 or self.columns < 1 or (self.tile_size is not None and self.tile_size < 1):
            raise InputError(f"The tiling {self} is empty; use integers of 1 or more.")
        if self.rows * self.columns > MAX_TILES:
            raise InputError(f"The tiling {self} is over the limit of {MAX_TILES:,} tiles; use fewer rows or columns.")

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}" if self.tile_size is None else f"{self.tile_size}px"

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Create a tiling from its text form.

        Parameters
        ----------
        text : str
            Rows by columns, such as ``"3x4"``, or the size of a square tile, such as ``"200px"``.

        Returns
        -------
        Tiling
            The tiling that `text` describes.

        Raises
        ------
        InputError
            If `text` has neither form, or describes an invalid tiling.
        """
        match = _TILING_PATTERN.fullmatch(text.strip())
        if match is None:
            raise InputError(f"{text!r} is not a tiling; write rows by columns (3x3) or a size (200px).")
        rows_or_size, columns = match.groups()
        if columns:
            return cls(rows=int(rows_or_size), columns=int(columns))
        return cls(tile_size=int(rows_or_size))

    def compute_boxes(self, height: int, width: int) -> list[Box]:
        """Compute the tiles of an image, which cover every pixel.

        A grid's tiles never overlap, so their sizes may differ by a pixel. Square tiles keep their size, so
        the last row and column may overlap their neighbours; they shrink only to fit a smaller image.

        Parameters
        ----------
        height, width : int
            The size of the image in pixels.

        Returns
        -------
        list of Box
            The tiles, in row-major order.

        Raises
        ------
        UnreadableImageError
            If the image has fewer pixels than the grid, or would give more than `MAX_TILES` tiles.
        """
        if height < self.rows or width < self.columns:
            raise UnreadableImageError(f"{width}×{height} pixels are too few for {self} tiles")
        if self.tile_size is None:
            y_spans = _compute_grid_spans(height, self.rows)
            x_spans = _compute_grid_spans(width, self.columns)
        else:
            tile_count = math.ceil(height / self.tile_size) * math.ceil(width / self.tile_size)
            if tile_count > MAX_TILES:
                raise UnreadableImageError(
                    f"{tile_count:,} tiles of {self} are over the limit of {MAX_TILES:,}; use larger tiles"
                )
            y_spans = _compute_fixed_size_spans(height, self.tile_size)
            x_spans = _compute_fixed_size_spans(width, self.tile_size)
        return [Box(x, y, tile_width, tile_height) for y, tile_height in y_spans for x, tile_width in x_spans]


class Block(NamedTuple):
    """A part of an image. The `core` boxes of all its blocks are disjoint, and each `extent` adds a margin."""

    core: Box
    extent: Box

    @property
    def inner_core(self) -> Box:
        """The core, relative to the extent's top left corner."""
        return self.core._replace(x=self.core.x - self.extent.x, y=self.core.y - self.extent.y)


class BlockLayout(NamedTuple):
    """How to divide an image into blocks of nearly equal size.

    Attributes
    ----------
    step : int
        Each core starts at a multiple of this many pixels.
    max_step_count : int
        The number of steps along a core's side. The last core also takes the remainder of less than one step.
    margin : int
        In pixels.
    """

    step: int
    max_step_count: int
    margin: int

    def compute_blocks(self, shape: Shape) -> list[Block]:
        """Return the blocks of an image of this height and width, in row-major order."""
        height, width = shape
        blocks = []
        for (top, bottom), (left, right) in product(*(pairwise(self._compute_edges(length)) for length in shape)):
            y = max(0, top - self.margin)
            x = max(0, left - self.margin)
            extent = Box(x, y, min(width, right + self.margin) - x, min(height, bottom + self.margin) - y)
            blocks.append(Block(Box(left, top, right - left, bottom - top), extent))
        return blocks

    def _compute_edges(self, length: int) -> list[int]:
        step_count = max(1, length // self.step)
        spans = _compute_grid_spans(step_count, math.ceil(step_count / self.max_step_count))
        return [*(start * self.step for start, _ in spans), length]


def _compute_grid_spans(length: int, tile_count: int) -> list[tuple[int, int]]:
    """Return the (start, size) of `tile_count` disjoint spans of nearly equal size along one axis."""
    edges = (index * length // tile_count for index in range(tile_count + 1))
    return [(start, stop - start) for start, stop in pairwise(edges)]


def _compute_fixed_size_spans(length: int, tile_size: int) -> list[tuple[int, int]]:
    """Return the (start, size) of spans along one axis. The last is shifted to end at `length`."""
    tile_size = min(tile_size, length)
    return [(min(start, length - tile_size), tile_size) for start in range(0, length, tile_size)]
