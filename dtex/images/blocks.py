"""Divide an image into blocks of whole chunks, which are processed one at a time to bound memory."""

import math
from collections.abc import Iterator
from itertools import filterfalse, islice, pairwise, product

import numpy as np

from dtex.images.chunks import ChunkedImage
from dtex.images.geometry import Box, Shape
from dtex.images.samples import MAX_PIXELS
from dtex.images.transparency import find_transparent_pixels

_BLOCK_PIXELS = 1 << 20
_SAMPLE_BLOCK_PIXELS = 1 << 18
_SAMPLE_LATTICE_SIZE = 14
_LARGEST_CHUNK_COUNT = 64
_OVERVIEW_PIXELS = 1 << 22
_SEARCHED_BLOCK_COUNT = 4


def split_into_blocks(box: Box, chunk_shape: Shape) -> list[Box]:
    """Return blocks that cover `box`, in row-major order."""
    y_edges, x_edges = _find_block_edges(box, chunk_shape, _BLOCK_PIXELS)
    return [_create_box(rows, columns) for rows, columns in product(pairwise(y_edges), pairwise(x_edges))]


def iterate_profile_blocks(image: ChunkedImage) -> Iterator[Box]:
    """Yield the blocks from which an image's profile is measured: all of them up to `MAX_PIXELS`, else a sample."""
    height, width = image.level_shapes[0]
    full_box = Box(0, 0, width, height)
    if height * width <= MAX_PIXELS:
        yield from _shuffle_blocks(split_into_blocks(full_box, image.chunk_shape))
        return

    has_content = False
    for box in _iterate_sample_blocks(image, full_box):
        yield box
        has_content = has_content or not image.is_uniform(box)
    if not has_content:  # the sample says nothing about a mostly empty image
        blocks = _shuffle_blocks(split_into_blocks(full_box, image.chunk_shape))
        yield from islice(filterfalse(image.is_uniform, blocks), _SEARCHED_BLOCK_COUNT)


def _shuffle_blocks(blocks: list[Box]) -> list[Box]:
    """Return `blocks` in a fixed, scattered order, so that a measurement that stops early has seen every area."""
    return [blocks[index] for index in np.random.default_rng(0).permutation(len(blocks))]


def _iterate_sample_blocks(image: ChunkedImage, full_box: Box) -> Iterator[Box]:
    """Yield the chunks with the most content, a lattice with the corners, and the extremes that an overview shows."""
    yield from image.find_largest_chunks(_LARGEST_CHUNK_COUNT)
    y_edges, x_edges = _find_block_edges(full_box, image.chunk_shape, _SAMPLE_BLOCK_PIXELS)
    column_spans = _choose_spans(x_edges, _SAMPLE_LATTICE_SIZE)
    row_spans = _choose_spans(y_edges, _SAMPLE_LATTICE_SIZE**2 // len(column_spans))
    yield from _shuffle_blocks([_create_box(rows, columns) for rows, columns in product(row_spans, column_spans)])
    yield from _find_overview_extremes(image)


def _find_overview_extremes(image: ChunkedImage) -> Iterator[Box]:
    """Yield the full-resolution boxes of the brightest, darkest and most colourful pixels of a small level."""
    level_index = next((i for i, shape in enumerate(image.level_shapes) if math.prod(shape) <= _OVERVIEW_PIXELS), None)
    if level_index is None:
        return
    height, width = image.level_shapes[0]
    level_height, level_width = image.level_shapes[level_index]
    overview = image.read_samples(Box(0, 0, level_width, level_height), level_index)
    is_transparent = find_transparent_pixels(overview, alpha_threshold=0)
    highest = overview.colours.max(axis=2).astype(np.float64)
    lowest = overview.colours.min(axis=2).astype(np.float64)
    with np.errstate(all="ignore"):  # transparent pixels may have any value
        scores = [highest, -lowest, highest - lowest]
    for score in scores:
        if is_transparent is not None:
            score[is_transparent] = -np.inf
        row, column = divmod(int(score.argmax()), level_width)
        rows = (row * height // level_height, (row + 1) * height // level_height)
        columns = (column * width // level_width, (column + 1) * width // level_width)
        yield _create_box(rows, columns)


def _find_block_edges(box: Box, chunk_shape: Shape, block_pixels: int) -> tuple[list[int], list[int]]:
    """Return the edges of blocks that extend along a row of chunks first, because those are adjacent in a file."""
    chunk_height, chunk_width = chunk_shape
    block_width = chunk_width * max(1, block_pixels // (chunk_height * chunk_width))
    block_height = chunk_height * max(1, block_pixels // (chunk_height * min(block_width, box.width)))
    return _find_edges(box.y, box.height, block_height), _find_edges(box.x, box.width, block_width)


def _find_edges(start: int, length: int, step: int) -> list[int]:
    return [start, *range((start // step + 1) * step, start + length, step), start + length]


def _choose_spans(edges: list[int], count: int) -> list[tuple[int, int]]:
    """Return at most `count` evenly spaced pairs of consecutive edges, with the first and the last."""
    indices = np.unique(np.linspace(0, len(edges) - 2, count).round().astype(int))
    return [(edges[index], edges[index + 1]) for index in indices]


def _create_box(rows: tuple[int, int], columns: tuple[int, int]) -> Box:
    return Box(columns[0], rows[0], columns[1] - columns[0], rows[1] - rows[0])
