"""Mapping images with an image classifier, from its predictions for overlapping windows."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from dtex.errors import InputError, UnreadableImageError
from dtex.execution.runner import Runner
from dtex.features.pyramid import ImagePyramid
from dtex.features.registry import create_extractor
from dtex.model.reader import Model
from dtex.pipeline.blocks import OVERVIEW_SIZE
from dtex.pipeline.decisions import DecisionRule
from dtex.pipeline.queries import list_required_paths
from dtex.pipeline.reading import ScannedSample, create_model_reader
from dtex.pipeline.thumbnails import encode_thumbnail
from dtex.tasks.segmentation.area_maps import AreaMap, count_values
from dtex.tasks.segmentation.background import find_blank_pixels
from dtex.tasks.segmentation.large_maps import segment_large_samples
from dtex.tasks.segmentation.rendering import render_values
from dtex.tasks.segmentation.voting import resize_nearest
from dtex.tasks.segmentation.window_classification import WindowPlan, WindowPredictions, classify_windows
from dtex.tasks.segmentation.window_queries import WindowedImage
from dtex.tasks.segmentation.windows import STRIDES_PER_WINDOW

MAX_SMALL_PIXELS = 25_000_000  # a larger image is mapped in blocks


def create_window_plan(model: Model, window: int | None, false_positive_rate: float | None) -> WindowPlan:
    """Return the plan for this window size and rate, or the model's. Raise InputError if the window is too small."""
    manifest = model.manifest
    extractors = [create_extractor(manifest.recipe.views[name]) for name in manifest.active_views]
    min_size = max(STRIDES_PER_WINDOW, *(extractor.min_size for extractor in extractors))
    if window is not None and window < min_size:
        raise InputError(f"window must be at least {min_size} pixels for this model; got window={window}.")
    window_size = window or max(manifest.training_statistics.median_size, min_size)
    # A few pixels of another texture make a window distant, which would mark every border as unfamiliar.
    rule = DecisionRule.from_manifest(manifest.ignore_distances(), false_positive_rate)
    return WindowPlan(model, rule, window_size, max(window_size // 2, min_size))


def map_windows(runner: Runner, plan: WindowPlan, samples: Sequence[ScannedSample]) -> Iterator[AreaMap]:
    """Yield each sample's map."""
    get_shapes = create_model_reader(plan.model.manifest).get_shapes
    is_large = {sample: max(map(prod, get_shapes(sample))) > MAX_SMALL_PIXELS for sample in samples}
    small_images = [WindowedImage(sample, get_shapes(sample).resampled) for sample in samples if not is_large[sample]]
    large_samples = [sample for sample in samples if is_large[sample]]
    with runner.require_paths(readable=list_required_paths(plan.model, samples)):
        small_maps = _segment_small_images(runner, plan, small_images)
        large_maps = segment_large_samples(runner, plan, large_samples) if large_samples else iter(())
    for sample in samples:
        yield next(large_maps) if is_large[sample] else small_maps.pop(0)


def _segment_small_images(runner: Runner, plan: WindowPlan, images: Sequence[WindowedImage]) -> list[AreaMap]:
    """Spread the windows of the images over the workers, and then render each map in one task."""
    tasks = [
        runner.create_task(partial(_render_map, plan, image.sample, predictions))
        for image, predictions in zip(images, classify_windows(runner, plan, images), strict=True)
    ]
    return runner.compute_tasks("Rendering the maps", tasks)


def _render_map(plan: WindowPlan, sample: ScannedSample, predictions: WindowPredictions) -> AreaMap:
    manifest = plan.model.manifest
    [image] = create_model_reader(manifest).read_pixels([sample])
    if isinstance(image, UnreadableImageError):
        return AreaMap.from_error(sample.name, str(image))
    if (predictions.windows["label"] < 0).any() or (predictions.small_windows["label"] < 0).any():
        return AreaMap.from_error(sample.name, "a worker could not read it")

    grey = ImagePyramid(image).grey
    has_blank = manifest.training_statistics.has_blank
    is_blank = np.zeros(grey.shape, bool) if has_blank else find_blank_pixels(grey, plan.window_size)
    values = resize_nearest(render_values(plan.rule, predictions, is_blank, np.isnan(grey)), sample.shape)
    counts = count_values(values, len(manifest.classes))
    return AreaMap.from_counts(sample, manifest, values, counts, encode_thumbnail(image, OVERVIEW_SIZE))
