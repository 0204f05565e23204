"""Computing one value for each pixel of a large image, block by block.

A task reads a block with a margin, resampled to the model's pixel size, and applies a function to it. The result is
cached, so an interrupted job resumes from its finished blocks.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from math import ceil, prod
from typing import Any, NamedTuple

import cv2
import numpy as np

from dtex.array_types import FloatArray
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.images.geometry import Box, limit_shape, scale_box
from dtex.images.tiling import Block, BlockLayout, Tiling
from dtex.model.manifest import BaseManifest
from dtex.pipeline.reading import SampleReader, SampleShapes, ScannedSample, create_model_reader
from dtex.pipeline.thumbnails import encode_jpeg, encode_thumbnail
from dtex.storage.feature_cache import FeatureCache, compute_cache_key
from dtex.storage.source_digest import compute_source_digest

OVERVIEW_SIZE = 4096
_MIN_ROWS_PER_THREAD = 2
_MAX_STRIP_PIXELS = 2**24


class BlockJob(NamedTuple):
    """What to compute for each block.

    Attributes
    ----------
    function : callable
        Maps a block's sample and its pixels, of shape (height, width) or (height, width, 3), to an array of shape
        (height, width).
    parameters : object
        JSON-serialisable values that determine `function`, apart from the model.
    manifest : BaseManifest
        The model, which says how to read the images.
    layout : BlockLayout
        In the model's pixels.
    cell_size : int
        `function` gives one value for each square of this many pixels a side. It divides the layout's step and margin.
    """

    function: Callable[[BlockSample, FloatArray], np.ndarray]
    parameters: Any
    manifest: BaseManifest
    layout: BlockLayout
    cell_size: int = 1


class BlockResults(NamedTuple):
    """One sample's blocks, and the compressed result of each. There are none if `error_message` is set."""

    shapes: SampleShapes
    blocks: Sequence[Block]
    contents: Sequence[bytes]
    error_message: str | None = None

    def iterate_values(self) -> Iterator[tuple[Block, np.ndarray]]:
        """Yield each block, and the function's result for its core."""
        for block, content in zip(self.blocks, self.contents, strict=True):
            yield block, _load_array(content, "values")

    def iterate_strips(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield disjoint boxes that cover the sample in its file's pixels, and the values of their pixels."""
        for block, values in self.iterate_values():
            strip_count = ceil(prod(self._scale_to_file(block.core).shape) / _MAX_STRIP_PIXELS)
            for strip in Tiling(rows=min(strip_count, len(values))).compute_boxes(*values.shape):
                box = self._scale_to_file(strip._replace(x=block.core.x, y=block.core.y + strip.y))
                yield box, cv2.resize(values[strip.slices], box.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def encode_overview(self) -> bytes:
        """Return the sample as a JPEG file of at most `OVERVIEW_SIZE` pixels a side."""
        shape = limit_shape(self.shapes.original, OVERVIEW_SIZE)
        overview = np.empty((*shape, 3), np.uint8)
        for block, content in zip(self.blocks, self.contents, strict=True):
            box = scale_box(block.core, self.shapes.resampled, shape)
            thumbnail: Any = cv2.imdecode(_load_array(content, "thumbnail"), cv2.IMREAD_COLOR_RGB)
            overview[box.slices] = cv2.resize(thumbnail, box.shape[::-1])
        return encode_jpeg(overview)

    def _scale_to_file(self, box: Box) -> Box:
        return scale_box(box, self.shapes.resampled, self.shapes.original)


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockSample(ScannedSample):
    """One block of a sample. Its `box` is the block's extent in the file's pixels."""

    block: Block
    thumbnail_size: int


def locate_cells(core: Box, cell_size: int) -> tuple[slice, ...]:
    """Return the rows and columns of the cells that cover a block's core."""
    return tuple(slice(pixels.start // cell_size, ceil(pixels.stop / cell_size)) for pixels in core.slices)


def compute_blocks(runner: Runner, title: str, job: BlockJob, samples: Sequence[ScannedSample]) -> list[BlockResults]:
    """Apply a job to every block of each sample.

    Parameters
    ----------
    runner : Runner
    title : str
        The name of the stage.
    job : BlockJob
    samples : sequence of ScannedSample

    Returns
    -------
    list of BlockResults
        One for each sample. A sample has an error if any of its blocks cannot be read.
    """
    shapes = list(map(create_model_reader(job.manifest).get_shapes, samples))
    blocks_by_sample = [job.layout.compute_blocks(sample_shapes.resampled) for sample_shapes in shapes]
    rows = [*_create_rows(*arguments) for arguments in zip(samples, shapes, blocks_by_sample, strict=True)]
    job_key = compute_cache_key("blocks", compute_source_digest(), job.manifest.model_dump_json(), job.parameters)
    runner.has_cached_features = True
    compute_batch = partial(_compute_batch, job, job_key, runner.feature_cache)
    contents = chain.from_iterable(compute_batches(runner, title, compute_batch, _create_batches(runner, rows)))

    results = []
    for sample_shapes, blocks in zip(shapes, blocks_by_sample, strict=True):
        sample_contents = list(islice(contents, len(blocks)))
        error_message = next((content for content in sample_contents if isinstance(content, str)), None)
        if error_message:
            results.append(BlockResults(sample_shapes, (), (), error_message))
        else:
            results.append(BlockResults(sample_shapes, blocks, sample_contents))
    return results


def _create_rows(sample: ScannedSample, shapes: SampleShapes, blocks: Sequence[Block]) -> Iterator[list[BlockSample]]:
    overview_shape = limit_shape(shapes.original, OVERVIEW_SIZE)
    for _, row in groupby(blocks, key=lambda block: block.core.y):
        yield [
            sample.crop_to_box(scale_box(block.extent, shapes.resampled, shapes.original)).convert_to(
                BlockSample,
                block=block,
                thumbnail_size=max(scale_box(block.core, shapes.resampled, overview_shape).shape),
            )
            for block in row
        ]


def _create_batches(runner: Runner, rows: Sequence[Sequence[BlockSample]]) -> list[Batch]:
    """Give a task a row of blocks, which decode their common chunks once, unless that would leave threads idle."""
    thread_count = runner.count_threads() if rows else None
    has_enough_rows = thread_count is not None and len(rows) >= _MIN_ROWS_PER_THREAD * thread_count
    batches: list[Batch] = []
    for row in rows:
        is_one_task = has_enough_rows or row[0].region_access is None
        batches += map(Batch.from_samples, [row] if is_one_task else [[sample] for sample in row])
    return batches


def _compute_batch(job: BlockJob, job_key: str, feature_cache: FeatureCache, batch: Batch) -> list[bytes | str]:
    """Return the content of each block, or the reason that it cannot be read."""
    reader = create_model_reader(job.manifest)
    contents: list[bytes | str] = []
    for sample in batch.samples:
        try:
            contents.append(_load_or_compute(job, job_key, feature_cache, reader, sample))
        except UnreadableImageError as error:
            contents.append(str(error))
    return contents


def _load_or_compute(
    job: BlockJob, job_key: str, feature_cache: FeatureCache, reader: SampleReader, sample: BlockSample
) -> bytes:
    # The blocks of an empty background share their entries, so only the first is read.
    uniform_colour = reader.find_uniform_colour(sample)
    identity = reader.get_cache_identity(sample) if uniform_colour is None else uniform_colour.hex()
    extent = sample.block.extent
    core = sample.block.inner_core
    key = compute_cache_key(job_key, identity, extent.shape, core, sample.thumbnail_size)
    if cached := feature_cache.get(key):
        return cached[0].tobytes()

    pixels = reader.read_sample(sample, extent.shape)
    values = job.function(sample, pixels)[locate_cells(core, job.cell_size)]
    thumbnail = np.frombuffer(encode_thumbnail(pixels[core.slices], sample.thumbnail_size), np.uint8)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, values=values, thumbnail=thumbnail)
    feature_cache.put(key, np.frombuffer(buffer.getvalue(), np.uint8))
    return buffer.getvalue()


def _load_array(content: bytes, name: str) -> np.ndarray:
    with np.load(io.BytesIO(content)) as arrays:
        return arrays[name]
