"""Finding defects: each image that fits in one task is decoded once, and a larger one is scored in blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from math import prod
from typing import Annotated, Any, NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from dtex.array_types import FloatArray
from dtex.classifiers.anomaly.calibration import convert_rate_to_threshold
from dtex.classifiers.anomaly.levels import ALIGNMENT, CELL_SIZE, MARGIN
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError, UnreadableImageError
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.features.filter_bank.dense import MIN_DENSE_SIZE
from dtex.features.greyscale import convert_to_grey
from dtex.images.geometry import limit_shape
from dtex.images.tiling import BlockLayout
from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.reader import Model
from dtex.pipeline.blocks import BlockJob, BlockResults, compute_blocks, locate_cells
from dtex.pipeline.reading import SampleReader, SampleShapes, ScannedSample, choose_probe_paths, create_model_reader
from dtex.pipeline.scanning import check_min_size, scan_for_blocks, select_readable
from dtex.storage.feature_cache import FeatureCache, compute_cache_key
from dtex.storage.source_digest import compute_source_digest
from dtex.tasks.anomaly.decisions import Detection, decide_status
from dtex.tasks.anomaly.detectors import Detectors
from dtex.tasks.parameters import Parameters

BLOCK_LAYOUT = BlockLayout(ALIGNMENT, 2048 // ALIGNMENT, MARGIN)
_MAX_TASK_PIXELS = (2048 + 2 * MARGIN) ** 2
_MAX_PREVIEW_SIZE = 2048
_CHUNK_SIZE = 256  # the samples whose results are held at once
_LARGE_CHUNK_SIZE = 8

#: Given a result, the threshold and the reduced image as 8-bit grey, returns a PNG file. It runs on a worker.
type OverlayRenderer = Callable[[Detection, float, np.ndarray], bytes]


class DetectionParameters(Parameters):
    """The parameters of `detect_samples`. Without either, the model's rate applies.

    Attributes
    ----------
    false_reject_rate : float or None
        The fraction of good images that may be called defective.
    threshold : float or None
        The score above which an image is defective.
    """

    false_reject_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    threshold: float | None = None

    @model_validator(mode="after")
    def _validate_choice(self) -> Self:
        if self.false_reject_rate is not None and self.threshold is not None:
            raise InputError(
                f"false_reject_rate={self.false_reject_rate} and threshold={self.threshold} both set the threshold; "
                "give only one."
            )
        return self

    def compute_threshold(self, manifest: AnomalyManifest) -> float:
        """Return the score above which an image is defective."""
        if self.threshold is not None:
            return self.threshold
        return convert_rate_to_threshold(self.false_reject_rate or manifest.recipe.false_reject_rate)


class _Plan(NamedTuple):
    manifest: AnomalyManifest
    detectors: Detectors
    threshold: float
    render_overlay: OverlayRenderer | None

    def build_detection(
        self,
        sample: ScannedSample,
        shapes: SampleShapes,
        parts: Iterable[tuple[Any, FloatArray]],
        read_preview: Callable[[], np.ndarray],
    ) -> Detection:
        """Decide on a scored image, and draw its overlay if the plan has a renderer."""
        scale = self.detectors.select_detector(sample).score_scale
        detection = decide_status(sample, shapes, parts, scale, self.threshold)
        if self.render_overlay is None or detection.score is None:
            return detection
        return detection._replace(overlay=self.render_overlay(detection, self.threshold, read_preview()))


def fits_one_task(shapes: SampleShapes) -> bool:
    """Return whether an image of these shapes is no larger than a block with its margins."""
    return prod(shapes.resampled) <= _MAX_TASK_PIXELS


def detect_samples(
    runner: Runner,
    model: Model[AnomalyManifest],
    samples: Sequence[Sample],
    parameters: DetectionParameters,
    render_overlay: OverlayRenderer | None = None,
) -> Iterator[Detection]:
    """Score each sample, and list its defects.

    The feature cache keeps each score grid, so a second call with another threshold scores nothing.

    Parameters
    ----------
    runner : Runner
    model : Model
    samples : sequence of Sample
    parameters : DetectionParameters
    render_overlay : callable, optional
        Gives each result its `overlay`.

    Yields
    ------
    Detection
        One for each sample, in order. A chunk of them is computed at a time.
    """
    manifest = model.manifest
    plan = _Plan(manifest, Detectors.from_model(model), parameters.compute_threshold(manifest), render_overlay)
    job_key = compute_cache_key("anomaly", compute_source_digest(), manifest.model_dump_json())
    detect_batch = partial(_detect_batch, plan, job_key, runner.feature_cache)
    runner.has_cached_features = True
    for chunk in batched(samples, _CHUNK_SIZE, strict=False):
        with runner.require_paths(readable=choose_probe_paths(chunk)):
            batch_results = compute_batches(runner, "Detecting defects", detect_batch, create_batches(chunk))
        detections = [*part for part in batch_results]
        large_samples = [sample for sample, detection in zip(chunk, detections, strict=True) if detection is None]
        large_detections = _detect_large_samples(runner, plan, large_samples)
        for detection in detections:
            yield next(large_detections) if detection is None else detection


def _detect_batch(plan: _Plan, job_key: str, feature_cache: FeatureCache, batch: Batch) -> list[Detection | None]:
    """Return each sample's result, or None if it is too large for one task."""
    reader = create_model_reader(plan.manifest)
    detections: list[Detection | None] = []
    for sample in batch.samples:
        try:
            shapes = reader.get_shapes(sample)
            check_min_size(shapes, MIN_DENSE_SIZE)
            is_small = fits_one_task(shapes)
            detections.append(_detect_sample(plan, job_key, feature_cache, reader, sample) if is_small else None)
        except UnreadableImageError as error:
            detections.append(Detection.from_error(sample, str(error)))
    return detections


def _detect_sample(
    plan: _Plan, job_key: str, feature_cache: FeatureCache, reader: SampleReader, sample: Sample
) -> Detection:
    scanned = reader.scan_sample(sample)
    key = compute_cache_key(job_key, reader.get_cache_identity(sample))
    pixels = reader.read_sample(sample)
    if cached := feature_cache.get(key):
        scores = cached[0]
    else:
        scores = plan.detectors.compute_scores(scanned, pixels)
        feature_cache.put(key, scores)
    return plan.build_detection(scanned, reader.get_shapes(sample), [(..., scores)], partial(_create_preview, pixels))


def _create_preview(pixels: FloatArray) -> np.ndarray:
    size = limit_shape(pixels.shape[:2], _MAX_PREVIEW_SIZE)[::-1]
    return cv2.convertScaleAbs(cv2.resize(convert_to_grey(pixels), size, interpolation=cv2.INTER_AREA), alpha=255)


def _detect_large_samples(runner: Runner, plan: _Plan, samples: Sequence[Sample]) -> Iterator[Detection]:
    recipe = plan.manifest.recipe
    job = BlockJob(plan.detectors.compute_scores, "anomaly", plan.manifest, BLOCK_LAYOUT, CELL_SIZE)
    for chunk in batched(samples, _LARGE_CHUNK_SIZE, strict=False):
        with runner.tiled_copies.limit_lifetime():
            scanned = scan_for_blocks(runner, chunk, recipe)
            with runner.require_paths(readable=choose_probe_paths(chunk)):
                results = compute_blocks(runner, "Detecting in blocks", job, select_readable(scanned))
        for sample in scanned:
            if isinstance(sample, UnreadableSample):
                yield Detection.from_error(sample, sample.error_message)
            else:
                yield _assemble_detection(plan, sample, results.pop(0))


def _assemble_detection(plan: _Plan, sample: ScannedSample, results: BlockResults) -> Detection:
    if results.error_message:
        return Detection.from_error(sample, results.error_message)
    parts = ((locate_cells(block.core, CELL_SIZE), scores) for block, scores in results.iterate_values())
    return plan.build_detection(sample, results.shapes, parts, partial(_decode_overview, results))


def _decode_overview(results: BlockResults) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.frombuffer(results.encode_overview(), np.uint8), cv2.IMREAD_GRAYSCALE))
