"""The inputs of an anomaly detector's evaluation: good training images, labelled test images, and their masks."""

import os
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

from dtex.datasets.annotations import Annotation, build_array_annotations, load_annotations
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.io import paths
from dtex.io.directory import Directory
from dtex.tasks.anomaly.labels import find_defective_samples
from dtex.tasks.inputs import Dataset, DiscoveryOptions, collect_samples

_MASK_DIRECTORY = "ground_truth"


class EvaluationSets(NamedTuple):
    """An evaluation's inputs. `is_defective` and `annotations` have an element for each test sample."""

    training: Dataset
    test: Dataset
    is_defective: list[bool]
    annotations: list[Annotation | None]


def collect_evaluation_sets(
    images: Any, test: Any, test_labels: Any, test_annotations: Any, options: DiscoveryOptions
) -> EvaluationSets:
    """Find an evaluation's inputs.

    Parameters
    ----------
    images : images
        The good training images or, without `test`, a directory in MVTec AD's layout.
    test : images or None
    test_labels : array-like or None
        Needed where `test` has no labels of its own.
    test_annotations : path, sequence of array-like, or None
        The defects' masks or shapes. The default is the directory ground_truth beside that of the test images.
    options : DiscoveryOptions

    Raises
    ------
    InputError
        If there are no test images, they are not both good and defective, or one is also a training image.
    """
    if test is None:
        images, test = _split_layout(images)
    training = collect_samples(images, options=options.model_copy(update={"label_pattern": None}))
    test_set = collect_samples(test, test_labels, options=options, array_prefix="test array")
    is_defective = find_defective_samples(test_set.samples)
    training_keys = {(sample.path, sample.box) for sample in training.samples}
    for sample in test_set.samples:
        if (sample.path, sample.box) in training_keys:
            raise InputError(f"{sample} is both a training image and a test image; remove it from one of the sets.")
    if test_annotations is None and isinstance(test, str | os.PathLike):
        parent, _ = paths.split_path(paths.make_absolute(os.fspath(test)))
        if os.fspath(test).rstrip("/\\").endswith("test") and _MASK_DIRECTORY in _list_names(parent):
            test_annotations = paths.join_path(parent, _MASK_DIRECTORY)
    annotations = _collect_masks(test_annotations, test_set.samples, is_defective, options.encoding)
    return EvaluationSets(training, test_set, is_defective, annotations)


def _list_names(location: str) -> list[str]:
    return Directory.from_location(location).list_names()


def _split_layout(images: Any) -> tuple[str, str]:
    root = os.fspath(images) if isinstance(images, str | os.PathLike) else None
    if root is None or not {"train", "test"} <= set(_list_names(root)):
        raise InputError(
            "Evaluating an anomaly detector needs test images; give a directory that has train/ and test/, "
            "or give good images and --test."
        )
    return paths.join_path(root, "train"), paths.join_path(root, "test")


def _collect_masks(
    masks: Any, samples: Sequence[Sample], is_defective: Sequence[bool], encoding: str | None
) -> list[Annotation | None]:
    sample_count = len(samples)
    if masks is None:
        return [None] * sample_count
    if isinstance(masks, str | os.PathLike):
        defective_samples = list(compress(samples, is_defective))
        annotation_set = load_annotations(os.fspath(masks), defective_samples, encoding=encoding, for_training=False)
        defect_annotations = iter(annotation_set.annotations)
        return [next(defect_annotations) if has_defect else None for has_defect in is_defective]
    annotations = build_array_annotations(masks, for_training=False).annotations
    if len(annotations) != sample_count:
        raise InputError(
            f"test_annotations must have a mask or None for each of {sample_count} test images; "
            f"got len(test_annotations)={len(annotations)}."
        )
    return annotations
