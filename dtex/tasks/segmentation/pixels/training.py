"""Training a pixel classifier: scan, find the labelled blocks, sample, cross-validate, fit and commit."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import dtex
from dtex.array_types import IntArray, NamedArrays
from dtex.classifiers.pixels.novelty import NOVELTY_LEVEL, TexturePrototypes
from dtex.config.pixel_recipe import PixelRecipe
from dtex.datasets.annotations import Annotation, AnnotationSet
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError
from dtex.execution.runner import Runner
from dtex.features.backbone.files import check_installed, identify_backbone
from dtex.features.filter_bank.context import FeatureKind
from dtex.images.value_range import Normalisation, merge_value_ranges
from dtex.model.pixel_manifest import MAX_PIXEL_CLASSES, FeatureSelection, PixelManifest
from dtex.model.reader import Model
from dtex.model.writer import check_writable, open_model_writer
from dtex.pipeline.reading import SampleReader, ScannedSample
from dtex.pipeline.scanning import adopt_image_settings, scan_for_blocks, select_unreadable
from dtex.tasks.segmentation.pixels.blocks import find_labelled_blocks
from dtex.tasks.segmentation.pixels.features import FeaturePlan
from dtex.tasks.segmentation.pixels.sampling import BlockLoader, PixelSample, sample_pixels, store_sample
from dtex.tasks.segmentation.pixels.selection import choose_settings, fit_selection, list_feature_selections

_MIN_STEP_COUNT = 1500
_VECTORS_PER_STEP = 20


class PixelTrainingResult(NamedTuple):
    """A committed pixel classifier, and the annotated samples that could not be read."""

    model: Model[PixelManifest]
    unreadable: list[UnreadableSample]


def train_pixel_model(
    runner: Runner,
    location: object,
    recipe: PixelRecipe,
    samples: Sequence[Sample],
    annotation_set: AnnotationSet,
    label_type: str = "str",
) -> PixelTrainingResult:
    """Train on the annotated samples, leaving out those that cannot be read.

    Parameters
    ----------
    runner : Runner
    location : path or URL
        A new or empty directory, or a model to replace.
    recipe : PixelRecipe
    samples : sequence of Sample
    annotation_set : AnnotationSet
        With an annotation or None for each sample.
    label_type : {"str", "int"}
        The Python type of the class names.

    Returns
    -------
    PixelTrainingResult

    Raises
    ------
    InputError
        If `location` cannot be written, an annotation does not fit its image, or a class has no usable pixel.
    """
    classes = annotation_set.classes
    if len(classes) > MAX_PIXEL_CLASSES:
        raise InputError(f"The annotations have {len(classes):,} classes, over the limit of {MAX_PIXEL_CLASSES}.")
    check_writable(location)
    backbone_identity = _identify_backbone(runner, recipe)
    annotated_samples, unreadable = _scan_annotated_samples(runner, recipe, samples, annotation_set)
    readable = [sample for sample, _ in annotated_samples]
    recipe = adopt_image_settings(recipe, readable)
    normalisation = Normalisation(merge_value_ranges(sample.value_range for sample in readable))
    max_level = max(selection.max_level for selection in list_feature_selections(recipe))
    has_colour = any(sample.has_colour for sample in readable)
    plan = FeaturePlan(max_level, has_colour, recipe.backbone, backbone_identity, runner.feature_cache)
    loader = BlockLoader(partial(SampleReader, normalisation, recipe.channels, recipe.pixel_size), plan)

    layout = plan.create_layout(0, len(classes))
    block_set = find_labelled_blocks(runner, loader.create_reader(), layout, annotated_samples, len(classes))
    pixel_counts = block_set.pixel_counts.sum(axis=0)
    _check_classes(classes, pixel_counts, unreadable)
    sample = sample_pixels(runner, loader, block_set, recipe.seed)
    _check_classes(classes, np.bincount(sample.labels, minlength=len(classes)), unreadable)
    with store_sample(runner, sample) as stored_sample:
        choice = choose_settings(runner, recipe, loader, block_set, stored_sample)
        sample_task = runner.create_task(stored_sample.load_sample)
        fit_task = runner.create_task(partial(_fit_parts, choice.features, recipe.seed), sample_task)
        [(perceptron, prototypes)] = runner.compute_tasks("Fitting the pixel classifier", [fit_task])

    with open_model_writer(location) as writer:
        manifest = PixelManifest(
            written_by=dtex.__version__,
            recipe=recipe,
            normalisation=normalisation,
            classes=dict(zip(classes, pixel_counts.tolist(), strict=True)),
            label_type=label_type,
            image_count=len(readable),
            has_colour=has_colour,
            has_blank=sample.has_blank,
            **choice._asdict(),
            perceptron=writer.write("perceptron", perceptron),
            prototypes=writer.write("prototypes", prototypes),
            backbone=writer.write("backbone", backbone_identity if choice.features.has_tokens else {}),
        )
        return PixelTrainingResult(writer.commit_manifest(manifest), unreadable)


def _identify_backbone(runner: Runner, recipe: PixelRecipe) -> NamedArrays:
    """Return the backbone's identity from a task, because only workers need the weights."""
    if not recipe.backbone:
        return {}
    check_installed()
    runner.has_cached_features = True
    task = runner.create_task(partial(identify_backbone, recipe.backbone))
    return runner.compute_tasks("Loading the backbone", [task])[0]


def _scan_annotated_samples(
    runner: Runner, recipe: PixelRecipe, samples: Sequence[Sample], annotation_set: AnnotationSet
) -> tuple[list[tuple[ScannedSample, Annotation]], list[UnreadableSample]]:
    annotations = annotation_set.annotations
    annotated = [sample for sample, annotation in zip(samples, annotations, strict=True) if annotation]
    scanned = scan_for_blocks(runner, annotated, recipe)
    pairs = zip(scanned, filter(None, annotations), strict=True)
    readable_pairs = [(sample, annotation) for sample, annotation in pairs if isinstance(sample, ScannedSample)]
    return readable_pairs, select_unreadable(scanned)


def _check_classes(classes: Sequence[str], pixel_counts: IntArray, unreadable: Sequence[UnreadableSample]) -> None:
    for name in (name for name, pixel_count in zip(classes, pixel_counts, strict=True) if not pixel_count):
        cause = f" ({unreadable[0]} is unreadable: {unreadable[0].error_message})" if unreadable else ""
        raise InputError(
            f"The class {name!r} has no labelled pixel that is visible in a readable image{cause}; "
            "mark it in another image, or remove it from the annotations."
        )


def _fit_parts(selection: FeatureSelection, seed: int, sample: PixelSample) -> tuple[NamedArrays, NamedArrays]:
    step_count = max(_MIN_STEP_COUNT, len(sample.vectors) // _VECTORS_PER_STEP)
    perceptron = fit_selection(selection, slice(None), step_count, seed, sample)
    if not selection.has_tokens:  # mapping does not compute them
        is_computed = np.concatenate(sample.kinds[: selection.max_level + 1]) != FeatureKind.TOKEN
        perceptron = perceptron._replace(hidden_weights=perceptron.hidden_weights[:, is_computed])
    prototypes = TexturePrototypes.from_descriptors(sample.descriptors, sample.kinds[NOVELTY_LEVEL], seed)
    return perceptron._asdict(), prototypes._asdict()
