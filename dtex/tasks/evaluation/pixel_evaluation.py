"""Measuring a pixel classifier's recipe, on a test set or by holding out whole images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

import dtex
from dtex.array_types import IntArray
from dtex.config.pixel_recipe import PixelRecipe
from dtex.datasets.annotations import AnnotationSet
from dtex.datasets.annotations.class_names import format_names
from dtex.datasets.labels import check_confusable_labels
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.model.pixel_manifest import PixelManifest
from dtex.model.reader import Model
from dtex.pipeline.large_images import prepare_large_images
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import scan_samples, select_unreadable
from dtex.tasks.evaluation.pixel_metrics import ClassAlignment, compute_pixel_metrics, count_pixels
from dtex.tasks.evaluation.splits import Split, check_fixed_split, draw_folds
from dtex.tasks.parameters import Parameters
from dtex.tasks.segmentation.area_maps import AreaMap
from dtex.tasks.segmentation.pixels.training import train_pixel_model
from dtex.tasks.segmentation.segment import SegmentationParameters, segment_samples
from dtex.tasks.segmentation.voting import FIRST_CLASS
from dtex.tasks.training.encoder import open_scratch_directory

_DEFAULT_FOLD_COUNT = 5
_WORST_IMAGE_COUNT = 8
_PREVIEW_SIZE = 640
_IMAGE_KEYS = ("mean_iou", "pixel_accuracy", "iou", "area_error")


class PixelEvaluationParameters(Parameters):
    """The parameters of `evaluate_pixel_recipe`. `trials` is the number of folds, if there is no test set."""

    trials: Annotated[int, Field(ge=2)] | None = None

    def check_protocol(self, *, has_test_set: bool, has_test_annotations: bool) -> Self:
        """Raise InputError unless a test set has its ground truth, and no folds."""
        if has_test_set and not has_test_annotations:
            raise InputError("test (--test) needs its ground truth; give test_annotations (--test-annotations).")
        if has_test_set and self.trials:
            raise InputError(f"A test set is one split; got trials={self.trials}. Leave out trials or test.")
        return self


class Comparison(NamedTuple):
    """One image's map beside its ground truth, reduced for a report.

    Attributes
    ----------
    summary : dict
        The image's entry in results.json.
    background : bytes
        The image as a JPEG file.
    true_values, predicted_values : ndarray of int, shape (height, width)
        As in a map of the evaluation's classes. Unlabelled pixels are `TRANSPARENT`.
    """

    summary: dict[str, Any]
    background: bytes
    true_values: IntArray
    predicted_values: IntArray


@dataclass(repr=False)
class PixelEvaluation:
    """The content of results.json, the images with the lowest mean IoU in ascending order, and those left out."""

    results: dict[str, Any]
    worst_images: list[Comparison]
    unreadable: list[UnreadableSample]


def evaluate_pixel_recipe(
    runner: Runner,
    recipe: PixelRecipe,
    parameters: PixelEvaluationParameters,
    samples: Sequence[Sample],
    training: AnnotationSet,
    truth: AnnotationSet,
    test_samples: Sequence[Sample] | None = None,
) -> PixelEvaluation:
    """Train on `samples` and map `test_samples` or, without them, map each fold with a model of the other folds.

    Parameters
    ----------
    runner : Runner
    recipe : PixelRecipe
    parameters : PixelEvaluationParameters
        Whose `check_protocol` has passed.
    samples : sequence of Sample
    training : AnnotationSet
        The annotations of `samples` to train on.
    truth : AnnotationSet
        The ground truth of `test_samples` or else of `samples`. Its classes are matched to those of `training` by name.
    test_samples : sequence of Sample, optional

    Returns
    -------
    PixelEvaluation

    Raises
    ------
    InputError
        If the ground truth has none of the classes or does not fit its images, or the images cannot be split.
    """
    _check_shared_classes(training.classes, truth.classes)
    if test_samples is not None:  # both sets then index one list of samples
        check_fixed_split(samples, test_samples)
        training = training._replace(annotations=[*training.annotations, *[None] * len(test_samples)])
        truth = truth._replace(annotations=[*[None] * len(samples), *truth.annotations])
        samples = [*samples, *test_samples]
    scanned, unreadable = _scan_annotated_samples(runner, recipe, samples, training, truth)
    split = Split(*([index for index in scanned if side.annotations[index]] for side in (training, truth)))
    if not split.test:
        raise InputError(f"No test image is usable ({unreadable[-1]}: {unreadable[-1].error_message}); check them.")
    splits = [split]
    if test_samples is None:
        group_ids = {index: sample.group_id for index, sample in scanned.items()}
        splits = draw_folds(split, group_ids, parameters.trials or _DEFAULT_FOLD_COUNT, recipe.seed)
    training_sets = [_select_training_set(training, split, samples) for split in splits]

    tally = _Tally(samples, scanned, training.classes, truth, unreadable)
    trials: list[dict[str, Any]] = []
    for split, training_set in zip(splits, training_sets, strict=True):
        with open_scratch_directory(runner) as directory:
            model, _ = train_pixel_model(runner, directory, recipe, [samples[i] for i in split.train], training_set)
            tally.add_maps(runner, model, split.test, len(trials))
        settings = model.manifest.model_dump(mode="json", include={"features", "smoothing"})
        trials.append({"train": len(split.train), "test": len(split.test), **settings})
    metrics = tally.compute_metrics()

    results = {
        "dtex": dtex.__version__,
        "task": "segmentation",
        "recipe": recipe.model_dump(),
        "notes": list(_generate_notes(scanned, splits, training_sets, tally.classes)),
        "classes": tally.classes,
        **metrics,
        "confusion": tally.confusion[:, FIRST_CLASS:].tolist(),
        "trials": trials,
        "images": tally.summaries,
        "unreadable": [_identify_sample(sample) | {"reason": sample.error_message} for sample in tally.unreadable],
    }
    return PixelEvaluation(results, tally.worst_images, tally.unreadable)


def score_pixel_model(
    runner: Runner, model: Model[PixelManifest], samples: Sequence[Sample], truth: AnnotationSet
) -> tuple[float, list[UnreadableSample]]:
    """Return a trained model's mean IoU on the samples that have ground truth, and those that cannot be read."""
    _check_shared_classes(model.classes, truth.classes)
    scanned, unreadable = _scan_annotated_samples(runner, model.manifest.recipe, samples, truth)
    tally = _Tally(samples, scanned, model.classes, truth, unreadable)
    tally.add_maps(runner, model, list(scanned), 0)
    return tally.compute_metrics()["mean_iou"], tally.unreadable


class _Tally:
    """Accumulates the results, so that no map is kept."""

    def __init__(
        self,
        samples: Sequence[Sample],
        scanned: dict[int, ScannedSample],
        training_classes: Sequence[str],
        truth: AnnotationSet,
        unreadable: list[UnreadableSample],
    ) -> None:
        self.classes = ClassAlignment.from_classes(training_classes, truth.classes).classes
        self.confusion = np.zeros((len(self.classes), FIRST_CLASS + len(self.classes)), np.int64)
        self.summaries: list[dict[str, Any]] = []
        self.worst_images: list[Comparison] = []
        self.unreadable = list(unreadable)
        self._samples = samples
        self._scanned = scanned
        self._truth = truth

    def add_maps(self, runner: Runner, model: Model[PixelManifest], indices: list[int], trial_index: int) -> None:
        """Map the samples at `indices`, and compare each with its ground truth."""
        alignment = ClassAlignment.from_classes(model.classes, self._truth.classes, self.classes)
        maps = segment_samples(runner, model, [self._samples[index] for index in indices], SegmentationParameters())
        for index, area_map in zip(indices, maps, strict=True):
            if area_map.fault:
                self.unreadable.append(self._samples[index].mark_unreadable(area_map.fault))
            else:
                self._add_map(index, area_map, alignment, trial_index)

    def compute_metrics(self) -> dict[str, Any]:
        """Return the metrics of all the pixels together, or raise InputError if there are none."""
        if not self.confusion.any():
            cause = f" ({self.unreadable[-1]}: {self.unreadable[-1].error_message})" if self.unreadable else ""
            raise InputError(f"The ground truth labels no visible pixel of a readable image{cause}; check both.")
        return compute_pixel_metrics(self.confusion, self.classes)

    def _add_map(self, index: int, area_map: AreaMap, alignment: ClassAlignment, trial_index: int) -> None:
        sample = self._scanned[index]
        annotation = self._truth.annotations[index]
        assert annotation is not None
        confusion = count_pixels(area_map.values, annotation, alignment, sample.image_shape, sample.box)
        self.confusion += confusion
        metrics = compute_pixel_metrics(confusion, self.classes)
        summary = _identify_sample(sample) | {"trial": trial_index + 1} | {key: metrics[key] for key in _IMAGE_KEYS}
        self.summaries.append(summary)
        is_full = len(self.worst_images) == _WORST_IMAGE_COUNT
        if not confusion.any() or (is_full and summary["mean_iou"] >= self.worst_images[-1].summary["mean_iou"]):
            return
        step = -(-max(sample.shape) // _PREVIEW_SIZE)
        predicted_values = alignment.predicted_values[area_map.values[::step, ::step]]
        true_values = alignment.true_values[
            annotation.rasterise(sample.image_shape, sample.box, predicted_values.shape)
        ]
        self.worst_images.append(Comparison(summary, area_map.background, true_values, predicted_values))
        self.worst_images.sort(key=lambda comparison: comparison.summary["mean_iou"])
        del self.worst_images[_WORST_IMAGE_COUNT:]


def _identify_sample(sample: Sample) -> dict[str, Any]:
    return {"path": sample.name} | (sample.box._asdict() if sample.box else {})


def _check_shared_classes(training_classes: list[str], true_classes: list[str]) -> None:
    check_confusable_labels(training_classes + true_classes)
    if set(training_classes).isdisjoint(true_classes):
        raise InputError(
            f"The ground truth has the classes {format_names(true_classes)}, but the training annotations have "
            f"{format_names(training_classes)}; give them the same names with --classes."
        )


def _scan_annotated_samples(
    runner: Runner, recipe: PixelRecipe, samples: Sequence[Sample], *annotation_sets: AnnotationSet
) -> tuple[dict[int, ScannedSample], list[UnreadableSample]]:
    """Return the readable samples by index, and the others. A mask of another size is refused before any training."""
    indices = [index for index in range(len(samples)) if any(side.annotations[index] for side in annotation_sets)]
    with runner.tiled_copies.limit_lifetime():
        prepared = prepare_large_images(runner, [samples[index] for index in indices], recipe.channels)
        results = scan_samples(runner, prepared, recipe, fingerprints=False)
    scanned = {i: result for i, result in zip(indices, results, strict=True) if isinstance(result, ScannedSample)}
    for index, sample in scanned.items():
        for annotation in filter(None, (side.annotations[index] for side in annotation_sets)):
            annotation.check_shape(sample.image_shape)
    return scanned, select_unreadable(results)


def _select_training_set(training: AnnotationSet, split: Split, samples: Sequence[Sample]) -> AnnotationSet:
    training_set = training.select_samples(split.train)
    if len(training_set.classes) < 2:
        raise InputError(
            f"Without {samples[split.test[0]]} and the other test images, the readable images have fewer than two "
            "classes; annotate each class in several images, or give --test."
        )
    return training_set


def _generate_notes(
    scanned: dict[int, ScannedSample], splits: list[Split], training_sets: list[AnnotationSet], classes: list[str]
) -> Iterator[str]:
    """Yield what may bias the figures."""
    training_images = {(scanned[index].digest, scanned[index].box) for index in splits[0].train}
    test_samples = (scanned[index] for index in splits[0].test)
    if repeated := [sample for sample in test_samples if (sample.digest, sample.box) in training_images]:
        yield (
            f"{len(repeated)} of the test images, such as {repeated[0]}, are also training images, "
            "so the figures do not predict those of new images."
        )
    untrained_classes = [name for name in classes if any(name not in side.classes for side in training_sets)]
    if untrained_classes:
        scope = "" if len(splits) == 1 else " in some folds"
        yield f"No training image has {format_names(untrained_classes)}{scope}. Those pixels count as errors."
