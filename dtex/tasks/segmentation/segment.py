"""Labelling images pixel by pixel, with a pixel classifier or with an image classifier's windows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from math import prod
from typing import Any

from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.model.manifest import BaseManifest, Manifest
from dtex.model.pixel_manifest import PixelManifest
from dtex.model.reader import Model
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import ScanResult, scan_for_blocks, select_readable
from dtex.tasks.parameters import Count, Parameters, Rate
from dtex.tasks.segmentation.area_maps import AreaMap
from dtex.tasks.segmentation.block_maps import map_in_blocks
from dtex.tasks.segmentation.pixels.mapping import create_pixel_job
from dtex.tasks.segmentation.window_maps import MAX_SMALL_PIXELS, create_window_plan, map_windows

type MappingModel = Model[Manifest] | Model[PixelManifest]

_MAX_SCANNED_SAMPLES = 256  # whose tiled copies exist at once
_MAX_GROUP_PIXELS = 200_000_000  # of the maps that are held at once, at one byte each
_COMPRESSED_MAP_BYTES = 5_000_000  # about the size of the results of a large image's blocks


class SegmentationParameters(Parameters):
    """The parameters of `segment_samples`.

    Attributes
    ----------
    window : int or None
        A window's height and width in the model's pixels, or None for that of the training samples.
    unfamiliar : float or None
        The false-positive rate of the unfamiliar status for a window, or None for the model's.
    """

    window: Count | None = None
    unfamiliar: Rate | None = None


def open_mapping_model(location: str) -> MappingModel:
    """Open a pixel classifier or an image classifier, or raise InputError."""
    model: Model[Any] = Model.open(location, BaseManifest)
    return model if isinstance(model.manifest, PixelManifest) else model.require_kind(Manifest, location)


def segment_samples(
    runner: Runner, model: MappingModel, samples: Sequence[Sample], parameters: SegmentationParameters
) -> Iterator[AreaMap]:
    """Label each pixel of each sample.

    Parameters
    ----------
    runner : Runner
    model : Model
    samples : sequence of Sample
    parameters : SegmentationParameters

    Yields
    ------
    AreaMap
        One for each sample, in order. A group of them is computed at a time.

    Raises
    ------
    InputError
        If the window is too small for the model, or is given with a pixel classifier.
    """
    map_samples = _create_mapper(runner, model, parameters)
    recipe = model.manifest.recipe
    for chunk in batched(samples, _MAX_SCANNED_SAMPLES, strict=False):
        with runner.tiled_copies.limit_lifetime():
            for group in _group_by_pixel_count(scan_for_blocks(runner, chunk, recipe)):
                maps = map_samples(select_readable(group))
                for sample in group:
                    if isinstance(sample, UnreadableSample):
                        yield AreaMap.from_error(sample.name, sample.error_message)
                    else:
                        yield next(maps)


def _create_mapper(
    runner: Runner, model: Model[Any], parameters: SegmentationParameters
) -> Callable[[Sequence[ScannedSample]], Iterator[AreaMap]]:
    if not isinstance(model.manifest, PixelManifest):
        return partial(map_windows, runner, create_window_plan(model, parameters.window, parameters.unfamiliar))
    if parameters.window is not None:
        raise InputError(f"A pixel classifier has no windows; got window={parameters.window}. Leave it out.")
    return partial(map_in_blocks, runner, create_pixel_job(model, parameters.unfamiliar), model.manifest)


def _group_by_pixel_count(samples: Sequence[ScanResult]) -> Iterator[list[ScanResult]]:
    group: list[ScanResult] = []
    group_pixel_count = 0
    for sample in samples:
        pixel_count = prod(sample.shape) if isinstance(sample, ScannedSample) else 0
        if pixel_count > MAX_SMALL_PIXELS:
            pixel_count = _COMPRESSED_MAP_BYTES
        if group and group_pixel_count + pixel_count > _MAX_GROUP_PIXELS:
            yield group
            group = []
            group_pixel_count = 0
        group.append(sample)
        group_pixel_count += pixel_count
    yield group
