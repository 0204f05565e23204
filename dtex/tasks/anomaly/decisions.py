"""From an image's score map to its score, its status and its list of defects."""

from collections.abc import Iterable
from math import prod
from typing import Any, Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import DTypeLike

from dtex.array_types import FloatArray
from dtex.classifiers.anomaly.calibration import ScoreScale, count_opaque_cells
from dtex.classifiers.anomaly.levels import compute_grid_shape
from dtex.datasets.samples import Sample
from dtex.images.components import Component, find_components
from dtex.images.geometry import Box, Shape
from dtex.pipeline.reading import SampleShapes
from dtex.storage.compressed_arrays import create_compressed_array
from dtex.tasks.anomaly.score_maps import ScoreMap

_SCORE_DIGITS = 4
_MAX_UNCOMPRESSED_CELLS = 20_000_000
_HYSTERESIS = 0.15  # a defect extends to where the deviation is this far below the threshold's
_HALO_DROP = 0.5  # but not to where it is this far below a peak within the next radius
_HALO_RADIUS = 6  # in cells


class Defect(NamedTuple):
    """A connected region whose score exceeds the threshold: a row of defects.csv.

    Attributes
    ----------
    x, y, width, height : int
        The bounding box, in the pixels of the full image.
    area : int
        The number of pixels in the region.
    score : float
        The score that the image would have if this were its only defect.
    """

    x: int
    y: int
    width: int
    height: int
    area: int
    score: float


class Detection(NamedTuple):
    """The result for one image.

    Attributes
    ----------
    path : str
    score : float or None
        A good image exceeds a score of `s` with a probability of about ``10 ** -s``. None if it is unreadable.
    status : {"ok", "defective", "unreadable"}
    defects : list of Defect
        The highest score first.
    reason : str or None
        Why the image is unreadable, or that it is defective as a whole.
    score_map : ScoreMap or None
        The score of each pixel, before the correction for the image's area.
    area_correction : float
        What is subtracted from the scores in `score_map` to give `score` and those of `defects`.
    box : Box or None
        The part of the image that was examined, or None for all of it.
    overlay : bytes
        The heat map as a PNG file, if one was drawn.
    """

    path: str
    score: float | None
    status: Literal["ok", "defective", "unreadable"]
    defects: list[Defect]
    reason: str | None = None
    score_map: ScoreMap | None = None
    area_correction: float = 0.0
    box: Box | None = None
    overlay: bytes = b""

    def __repr__(self) -> str:
        details = f"reason={self.reason!r}" if self.score is None else f"defects=<{len(self.defects)} defects>"
        return f"Detection(path={self.path!r}, score={self.score}, status={self.status!r}, {details})"

    def _repr_png_(self) -> bytes | None:
        """Return the image that a notebook shows."""
        return self.overlay or None

    @classmethod
    def from_error(cls, sample: Sample, error_message: str) -> Self:
        """Return the result for an unreadable image."""
        return cls(sample.name, None, "unreadable", [], error_message, box=sample.box)


def decide_status(
    sample: Sample,
    shapes: SampleShapes,
    parts: Iterable[tuple[Any, FloatArray]],
    scale: ScoreScale,
    threshold: float,
) -> Detection:
    """Score an image, and list its defects if that score exceeds `threshold`.

    Parameters
    ----------
    sample : Sample
    shapes : SampleShapes
    parts : iterable of (index, ndarray)
        Disjoint parts of the image's grid, and what `Detector.compute_scores` gives for them.
    scale : ScoreScale
        That of the detector.
    threshold : float
    """
    grid_shape = compute_grid_shape(shapes.resampled)
    score_map = ScoreMap(_create_grid(grid_shape, np.float32), shapes)
    cell_count = 0
    peak = -np.inf
    surface_total = 0.0
    for index, scores in parts:
        local_scores, surface_scores = np.moveaxis(scores, 2, 0)
        score_map.grid[index] = local_scores
        cell_count += count_opaque_cells(local_scores)
        peak = np.fmax(peak, np.fmax.reduce(local_scores, axis=None))
        surface_total += np.nansum(surface_scores, dtype=np.float64)
    if not cell_count:
        return Detection.from_error(sample, "every pixel is transparent")
    correction = scale.compute_area_correction(cell_count)
    local_score = round(float(peak) - correction, _SCORE_DIGITS)
    surface_score = round(float(surface_total / cell_count), _SCORE_DIGITS)

    defects = []
    reason = None
    if local_score > threshold:
        for component in find_components(_mask_cells(score_map, threshold + correction, scale)):
            score = round(_find_peak(score_map.grid, component) - correction, _SCORE_DIGITS)
            if score > threshold:
                defects.append(_measure_defect(sample, score_map, component.box, component.pixel_count, score))
    if surface_score > threshold:
        defects.append(_measure_defect(sample, score_map, Box(0, 0, *grid_shape[::-1]), cell_count, surface_score))
        reason = "the image as a whole is unlike the training images"
    defects.sort(key=lambda defect: -defect.score)
    status: Literal["ok", "defective"] = "defective" if defects else "ok"
    score = max(local_score, surface_score)
    return Detection(sample.name, score, status, defects, reason, score_map, correction, sample.box)


def _create_grid(shape: Shape, dtype: DTypeLike) -> Any:
    return np.empty(shape, dtype) if prod(shape) <= _MAX_UNCOMPRESSED_CELLS else create_compressed_array(shape, dtype)


def _mask_cells(score_map: ScoreMap, threshold: float, scale: ScoreScale) -> Any:
    """Return the cells that are nearly above `threshold`, apart from the halo that pooling gives a strong defect."""
    kernel = np.ones((2 * _HALO_RADIUS + 1,) * 2, np.uint8)
    mask = _create_grid(score_map.grid.shape, bool)
    for rows, band in score_map.iterate_bands():
        top = max(0, rows.start - _HALO_RADIUS)
        extended_band = np.nan_to_num(score_map.grid[top : rows.stop + _HALO_RADIUS], nan=threshold)
        peaks = cv2.dilate(extended_band, kernel)[rows.start - top :][: len(band)]
        mask[rows] = band > np.maximum(threshold - _HYSTERESIS / scale.decade, peaks - _HALO_DROP / scale.decade)
    return mask


def _find_peak(grid: Any, component: Component) -> float:
    peak = -np.inf
    for runs in component.runs:
        top = int(runs[:, 0].min())
        cells = grid[top : int(runs[:, 0].max()) + 1, component.left : component.right]
        for y, start, stop, _ in runs.tolist():
            peak = max(peak, float(cells[y - top, start - component.left : stop - component.left].max()))
    return peak


def _measure_defect(sample: Sample, score_map: ScoreMap, cells: Box, cell_count: int, score: float) -> Defect:
    box = score_map.convert_cells(cells)
    filled_fraction = cell_count / prod(cells.shape)
    area = max(1, round(filled_fraction * box.width * box.height))
    offset = sample.box or Box(0, 0, 0, 0)
    return Defect(offset.x + box.x, offset.y + box.y, box.width, box.height, area, score)
