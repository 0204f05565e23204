"""Mapping images block by block, and joining the blocks' values into maps."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dtex.execution.runner import Runner
from dtex.model.manifest import Manifest
from dtex.model.pixel_manifest import PixelManifest
from dtex.pipeline.blocks import BlockJob, BlockResults, compute_blocks
from dtex.pipeline.reading import ScannedSample
from dtex.storage.compressed_arrays import create_compressed_array
from dtex.tasks.segmentation.area_maps import AreaMap, count_values
from dtex.tasks.segmentation.voting import FIRST_CLASS, get_value_dtype

_MAX_UNCOMPRESSED_PIXELS = 80_000_000  # Pillow warns about a PNG file that is much larger


def map_in_blocks(
    runner: Runner, job: BlockJob, manifest: Manifest | PixelManifest, samples: Sequence[ScannedSample]
) -> Iterator[AreaMap]:
    """Compute the blocks of all the samples, and return an iterator that assembles one map at a time."""
    results = compute_blocks(runner, "Mapping in blocks", job, samples)
    return map(partial(_assemble_map, manifest), samples, results, strict=True)


def _assemble_map(manifest: Manifest | PixelManifest, sample: ScannedSample, results: BlockResults) -> AreaMap:
    if results.error_message:
        return AreaMap.from_error(sample.name, results.error_message)
    class_count = len(manifest.classes)
    create_array: Any = np.empty if prod(sample.shape) <= _MAX_UNCOMPRESSED_PIXELS else create_compressed_array
    values = create_array(sample.shape, get_value_dtype(class_count))
    counts = np.zeros(FIRST_CLASS + class_count, np.int64)
    for box, strip in results.iterate_strips():
        values[box.slices] = strip
        counts += count_values(strip, class_count)
    return AreaMap.from_counts(sample, manifest, values, counts, results.encode_overview())
