"""Evaluating an anomaly detector's recipe on good and defective test images."""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import dtex
from dtex.array_types import DoubleArray
from dtex.config.anomaly import AnomalyRecipe
from dtex.datasets.annotations import UNLABELLED, Annotation
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.images.geometry import limit_shape
from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.reader import Model
from dtex.pipeline.reading import create_model_reader
from dtex.tasks.anomaly.decisions import Detection
from dtex.tasks.anomaly.detection import DetectionParameters, OverlayRenderer, detect_samples
from dtex.tasks.anomaly.evaluation_sets import EvaluationSets
from dtex.tasks.anomaly.metrics import (
    OperatingPoint,
    RegionOverlap,
    compute_auroc,
    count_errors,
    list_operating_points,
    recommend_point,
)
from dtex.tasks.anomaly.training import train_anomaly_model
from dtex.tasks.training.encoder import open_scratch_directory

_MAX_MASK_SIZE = 4096  # a larger image's pixels are compared at this size
_GALLERY_SIZE = 6
_MIN_RELIABLE_COUNT = 20


class AnomalyEvaluation(NamedTuple):
    """The result of `evaluate_anomaly_recipe`.

    Attributes
    ----------
    results : dict
        The content of results.json.
    hardest_defective, hardest_good : list of Detection
        The defective images with the lowest scores and the good ones with the highest, with their overlays.
    unreadable : list of UnreadableSample
    """

    results: dict[str, Any]
    hardest_defective: list[Detection]
    hardest_good: list[Detection]
    unreadable: list[UnreadableSample]


def evaluate_anomaly_recipe(
    runner: Runner, recipe: AnomalyRecipe, sets: EvaluationSets, render_overlay: OverlayRenderer
) -> AnomalyEvaluation:
    """Train on the good training images, and measure the detector on the test images.

    ``train`` gives the same detector, so the thresholds in the result apply to its model.

    Raises
    ------
    InputError
        If a mask has another size than its image, or no good or no defective test image is readable.
    """
    with open_scratch_directory(runner) as directory:
        model, unreadable = train_anomaly_model(runner, directory, recipe, sets.training.samples)
        detections = detect_samples(runner, model, sets.test.samples, DetectionParameters(), render_overlay)
        overlap = RegionOverlap()
        images = []
        galleries: dict[bool, list[Detection]] = {False: [], True: []}
        for sample, is_defective, annotation, detection in zip(
            sets.test.samples, sets.is_defective, sets.annotations, detections, strict=True
        ):
            if detection.score is None:
                unreadable.append(sample.mark_unreadable(str(detection.reason)))
                continue
            if annotation or not is_defective:
                _add_pixels(overlap, model, sample, detection, annotation)
            images.append(_summarise_image(sample, detection, is_defective=is_defective, has_mask=bool(annotation)))
            select = heapq.nsmallest if is_defective else heapq.nlargest
            candidates = [*galleries[is_defective], detection._replace(score_map=None)]
            galleries[is_defective] = select(_GALLERY_SIZE, candidates, key=lambda candidate: candidate.score or 0)
    if not all(galleries.values()):
        reason = f"{unreadable[-1]}: {unreadable[-1].error_message}"
        raise InputError(f"The readable test images must be both good and defective ({reason}); replace the others.")

    results = {
        "dtex": dtex.__version__,
        "task": "anomaly",
        "recipe": model.manifest.recipe.model_dump(mode="json"),
        "notes": _list_notes(images),
        "unreadable": [{"path": sample.name, "reason": sample.error_message} for sample in unreadable],
        "training_count": model.manifest.image_count,
        "aupro": overlap.compute_aupro(),
        **_measure_scores(images, DetectionParameters().compute_threshold(model.manifest)),
        "images": images,
    }
    return AnomalyEvaluation(results, galleries[True], galleries[False], unreadable)


def _add_pixels(
    overlap: RegionOverlap,
    model: Model[AnomalyManifest],
    sample: Sample,
    detection: Detection,
    annotation: Annotation | None,
) -> None:
    assert detection.score_map is not None
    shape = limit_shape(detection.score_map.shape, _MAX_MASK_SIZE)
    is_defect = np.zeros(shape, bool)
    if annotation:
        image_shape = detection.score_map.shape
        if sample.box:
            image_shape = create_model_reader(model.manifest).open_source(sample).shape
        is_defect = annotation.rasterise(image_shape, sample.box, shape) != UNLABELLED
    overlap.add_image(detection.score_map.resize_scores(shape), is_defect)


def _summarise_image(sample: Sample, detection: Detection, *, is_defective: bool, has_mask: bool) -> dict[str, Any]:
    summary = {"path": sample.name, "label": sample.label, "defective": is_defective, "has_mask": has_mask}
    return summary | {"score": detection.score} | (sample.box._asdict() if sample.box else {})


def _select_scores(images: Sequence[dict[str, Any]], key: str, value: object) -> DoubleArray:
    return np.array([image["score"] for image in images if image[key] == value])


def _measure_scores(images: Sequence[dict[str, Any]], default_threshold: float) -> dict[str, Any]:
    good_scores = _select_scores(images, "defective", False)
    defective_scores = _select_scores(images, "defective", True)

    def describe_point(point: OperatingPoint) -> dict[str, Any]:
        miss_rate = point.miss_count / len(defective_scores)
        false_reject_rate = point.false_reject_count / len(good_scores)
        return point._asdict() | {"miss_rate": miss_rate, "false_reject_rate": false_reject_rate}

    labels = sorted({image["label"] for image in images if image["defective"]})
    return {
        "good_count": len(good_scores),
        "defective_count": len(defective_scores),
        "auroc": compute_auroc(good_scores, defective_scores),
        "auroc_by_label": {name: compute_auroc(good_scores, _select_scores(images, "label", name)) for name in labels},
        "default": describe_point(count_errors(good_scores, defective_scores, default_threshold)),
        "recommended": describe_point(recommend_point(good_scores, defective_scores)),
        "curve": list(map(describe_point, list_operating_points(good_scores, defective_scores))),
    }


def _list_notes(images: Sequence[dict[str, Any]]) -> list[str]:
    defective_images = [image for image in images if image["defective"]]
    unmasked_count = sum(not image["has_mask"] for image in defective_images)
    notes = []
    if unmasked_count == len(defective_images):
        notes.append("AUPRO needs the defects' masks, in ground_truth/ or --test-annotations.")
    elif unmasked_count:
        notes.append(f"AUPRO leaves out the defective images that have no mask ({unmasked_count:,}).")
    if min(len(defective_images), len(images) - len(defective_images)) < _MIN_RELIABLE_COUNT:
        notes.append(f"With under {_MIN_RELIABLE_COUNT} good or defective test images, the figures are imprecise.")
    return notes
