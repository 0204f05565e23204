"""Extracting the queries of each window in a batch of tiles."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dtex.array_types import BoolArray, FloatArray
from dtex.datasets.samples import UnreadableSample
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch
from dtex.features.boxes import BoxGrid
from dtex.features.pyramid import ImagePyramid
from dtex.features.vectors import Features
from dtex.images.geometry import Shape, scale_box
from dtex.model.reader import Model
from dtex.pipeline.extraction import SampleInfo, View, get_model_views, select_resolved_scales
from dtex.pipeline.queries import Queries, project_features
from dtex.pipeline.reading import SampleReader, SampleShapes, ScannedSample, create_model_reader
from dtex.tasks.segmentation.windows import STRIDES_PER_WINDOW, TileLayout, compute_grid_shape, compute_stride_edges

_MAX_SHARED_EXPOSURE_RATIO = 1.3  # of a tile's brightness to that of a dim window that pools its codes


@dataclass(frozen=True, slots=True, kw_only=True)
class _UnreadableTile(UnreadableSample):
    is_selected: BoolArray = field(compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class TileSample(ScannedSample):
    """One tile of an image.

    Attributes
    ----------
    layout : TileLayout
        In the model's pixels.
    is_selected : ndarray of bool, of `layout.grid_shape`
        The windows to extract.
    pixels : ndarray of float32 or None
        The tile, if it has been read already.
    """

    layout: TileLayout
    is_selected: BoolArray = field(compare=False)
    pixels: FloatArray | None = field(compare=False, repr=False)

    def mark_unreadable(self, error_message: str) -> UnreadableSample:
        """Return the tile as one that cannot be used, but that still has its windows."""
        return _UnreadableTile(self.path, self.name, error_message=error_message, is_selected=self.is_selected)


class WindowedImage(NamedTuple):
    """An image to classify window by window.

    Attributes
    ----------
    sample : ScannedSample
    shape : tuple of int
        Its height and width in the model's pixels.
    pixels : ndarray of float32, of `shape` or with 3 channels, optional
        The image, if it has been read already.
    is_excluded : ndarray of bool, of `shape`, optional
        A window that has only these pixels is skipped.
    """

    sample: ScannedSample
    shape: Shape
    pixels: FloatArray | None = None
    is_excluded: BoolArray | None = None

    def select_windows(self, window_size: int) -> BoolArray:
        """Return the grid of the windows of this size, true for those that are not skipped."""
        if self.is_excluded is None:
            return np.ones(compute_grid_shape(self.shape, window_size), bool)
        row_starts, column_starts = (compute_stride_edges(length, window_size)[:-1] for length in self.shape)
        is_cell_excluded = np.logical_and.reduceat(self.is_excluded, column_starts, axis=1)
        is_cell_excluded = np.logical_and.reduceat(is_cell_excluded, row_starts)
        return ~sliding_window_view(is_cell_excluded, (STRIDES_PER_WINDOW, STRIDES_PER_WINDOW)).all(axis=(2, 3))

    def create_tile(self, layout: TileLayout, is_selected: BoolArray) -> TileSample:
        """Return the tile at `layout`."""
        cropped = self.sample.crop_to_box(scale_box(layout.box, self.shape, self.sample.shape))
        pixels = None if self.pixels is None else self.pixels[layout.box.slices]
        return cropped.convert_to(TileSample, layout=layout, is_selected=is_selected, pixels=pixels)


def extract_window_queries(model: Model, batch: Batch) -> Queries:
    """Return one sample for each window of a batch of `TileSample`, tile by tile and in row-major order."""
    views = get_model_views(model, model.manifest.active_views)
    reader = create_model_reader(model.manifest)
    infos: list[SampleInfo] = []
    parts: dict[str, list[Features]] = {view.name: [] for view in views}
    for tile in batch.selected_samples:
        try:
            image = _read_tile(reader, tile)
        except UnreadableImageError as error:
            infos += [SampleInfo(str(error))] * tile.is_selected.size
            continue
        tile_queries = _extract_tile(model, views, tile, image)
        new_indices = np.arange(len(infos), len(infos) + tile.is_selected.size)
        for name, features in tile_queries.features.items():
            parts[name].append(features.reindex_samples(new_indices))
        infos += tile_queries.infos
    return Queries(infos, {name: Features.from_parts(view_parts) for name, view_parts in parts.items()})


def _read_tile(reader: SampleReader, tile: TileSample | _UnreadableTile) -> FloatArray:
    if isinstance(tile, _UnreadableTile):
        raise UnreadableImageError(tile.error_message)
    if tile.pixels is None:
        return reader.read_sample(tile, tile.layout.box.shape)
    return np.ascontiguousarray(tile.pixels)


def _extract_tile(model: Model, views: list[View], tile: TileSample, image: FloatArray) -> Queries:
    """Return the queries of a tile's windows.

    A window that is not selected, or is blank where no training image was, has no features.
    """
    layout = tile.layout
    corners = layout.list_window_corners()
    tile_pyramid = ImagePyramid(image)
    infos = [SampleInfo()] * len(corners)
    parts: dict[str, list[Features]] = {view.name: [] for view in views}
    sharing_indices = []
    for index in np.flatnonzero(tile.is_selected).tolist():
        row, column = corners[index]
        pixels = image[layout.y.get_window_slice(row), layout.x.get_window_slice(column)]
        pyramid = ImagePyramid(pixels)
        infos[index] = SampleInfo.from_pyramid(pyramid)
        if pyramid.is_blank and not model.manifest.training_statistics.has_blank:
            continue
        # A dim image is brightened before extraction, so a dim window cannot use a brighter tile's codes.
        is_brightened = pyramid.image is not pixels
        is_dim = is_brightened and pyramid.brightness * _MAX_SHARED_EXPOSURE_RATIO < tile_pyramid.brightness
        shares_codes = not is_dim and pixels.shape != image.shape
        if shares_codes:
            sharing_indices.append(index)
        for view in views:
            extractor = view.get_extractor()
            if not (shares_codes and extractor.shares_codes) and min(pixels.shape[:2]) >= extractor.min_size:
                features = extractor.extract_regions(pyramid, view.settings.get_levels(queries=True))
                parts[view.name].append(features.reindex_samples(np.array([index])))

    cell_counts = (layout.y.cell_count, layout.x.cell_count)
    boxes = BoxGrid(cell_counts, STRIDES_PER_WINDOW, tuple(corners[index] for index in sharing_indices))
    projected = {}
    for view in views:
        extractor = view.get_extractor()
        if sharing_indices and extractor.shares_codes:
            features = extractor.extract_regions(tile_pyramid, view.settings.get_levels(queries=True), boxes)
            parts[view.name].append(features.reindex_samples(np.array(sharing_indices)))
        features = Features.from_parts(parts.pop(view.name))
        features = select_resolved_scales(features, view.settings, SampleShapes(tile.shape, layout.box.shape))
        in_window_order = features.select_vectors(np.argsort(features.sample_indices, kind="stable"))
        projected[view.name] = project_features(model, view.name, in_window_order)
    return Queries(infos, projected)
