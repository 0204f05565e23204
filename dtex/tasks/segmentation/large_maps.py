"""Segmenting an image that is too large for one task's memory, in blocks that are each mapped like a small image."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil

import numpy as np

from dtex.array_types import FloatArray
from dtex.execution.runner import Runner
from dtex.execution.threads import InlineRunner
from dtex.features.greyscale import convert_to_grey
from dtex.images.tiling import BlockLayout
from dtex.pipeline.blocks import BlockJob
from dtex.pipeline.reading import ScannedSample
from dtex.storage.feature_cache import FeatureCache
from dtex.tasks.segmentation.area_maps import AreaMap
from dtex.tasks.segmentation.background import estimate_noise_tolerance, find_background_pixels
from dtex.tasks.segmentation.block_maps import map_in_blocks
from dtex.tasks.segmentation.rendering import render_values
from dtex.tasks.segmentation.window_classification import WindowPlan, classify_windows
from dtex.tasks.segmentation.window_queries import WindowedImage
from dtex.tasks.segmentation.windows import STRIDES_PER_WINDOW

_MAX_BLOCK_SIZE = 2750  # with its margins; 91 MB in colour
_MIN_WINDOWS_PER_BLOCK = 2  # along a side of its core


def segment_large_samples(runner: Runner, plan: WindowPlan, samples: Sequence[ScannedSample]) -> Iterator[AreaMap]:
    """Classify the blocks of all the samples, and return an iterator that assembles one map at a time."""
    manifest = plan.model.manifest
    tolerance = None if manifest.training_statistics.has_blank else estimate_noise_tolerance(plan.model)
    # With this margin, a block holds every window that covers a pixel of its core.
    margin = ceil(plan.window_size * (STRIDES_PER_WINDOW - 1) / STRIDES_PER_WINDOW)
    windows_per_block = max(_MIN_WINDOWS_PER_BLOCK, (_MAX_BLOCK_SIZE - 2 * margin) // plan.window_size)
    job = BlockJob(
        function=partial(_segment_block, plan, tolerance, runner.feature_cache),
        parameters=["windows", plan.window_size, plan.rule.false_positive_rate],
        manifest=manifest,
        layout=BlockLayout(plan.window_size, windows_per_block, margin),
    )
    return map_in_blocks(runner, job, manifest, samples)


def _segment_block(
    plan: WindowPlan, tolerance: float | None, feature_cache: FeatureCache, sample: ScannedSample, pixels: FloatArray
) -> np.ndarray:
    grey = convert_to_grey(pixels)
    is_transparent = np.isnan(grey)
    is_blank = (
        np.zeros(grey.shape, bool) if tolerance is None else find_background_pixels(grey, plan.window_size, tolerance)
    )
    del grey  # classification needs the memory
    image = WindowedImage(sample, pixels.shape[:2], pixels, is_excluded=is_blank | is_transparent)
    [predictions] = classify_windows(InlineRunner(feature_cache), plan, [image])
    return render_values(plan.rule, predictions, is_blank, is_transparent)
