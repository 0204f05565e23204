"""Compare maps with ground truth, pixel by pixel."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dtex.array_types import IntArray
from dtex.datasets.annotations import Annotation
from dtex.datasets.labels import match_spelling
from dtex.images.blocks import split_into_blocks
from dtex.images.geometry import Box, Shape
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, TRANSPARENT, UNFAMILIAR

_BLOCK_ALIGNMENT = (1024, 1024)


class ClassAlignment(NamedTuple):
    """The classes of a model and of the ground truth as one list, matched by name.

    Attributes
    ----------
    classes : list of str
    predicted_values, true_values : ndarray of int
        Convert a map's values, and the ground truth's class indices, to the values of a map of `classes`. The last
        entry of `true_values` converts unlabelled pixels to `TRANSPARENT`.
    """

    classes: list[str]
    predicted_values: IntArray
    true_values: IntArray

    @classmethod
    def from_classes(
        cls, model_classes: Sequence[str], true_classes: Sequence[str], leading_classes: Sequence[str] = ()
    ) -> Self:
        """Align the classes. The list starts with `leading_classes`, so that several models can share it."""
        true_classes = [match_spelling(name, model_classes) for name in true_classes]
        classes = list(dict.fromkeys([*leading_classes, *model_classes, *true_classes]))
        values = {name: value for value, name in enumerate(classes, FIRST_CLASS)}
        predicted_values = np.array([*range(FIRST_CLASS), *(values[name] for name in model_classes)])
        return cls(classes, predicted_values, np.array([*(values[name] for name in true_classes), TRANSPARENT]))


def count_pixels(
    values: Any, annotation: Annotation, alignment: ClassAlignment, image_shape: Shape, box: Box | None = None
) -> IntArray:
    """Return the confusion matrix of one map, without its unlabelled and its transparent pixels.

    Parameters
    ----------
    values : ndarray or zarr.Array of shape (height, width)
        As in `AreaMap`. Only the blocks that have ground truth are read.
    annotation : Annotation
    alignment : ClassAlignment
    image_shape : tuple of int
    box : Box, optional
        The part of the image that `values` covers.

    Returns
    -------
    ndarray of int, shape (class_count, FIRST_CLASS + class_count)
        A row for each true class, and a column for each predicted value.
    """
    annotation.check_shape(image_shape)
    value_count = FIRST_CLASS + len(alignment.classes)
    counts = np.zeros(value_count**2, np.int64)
    x, y = box[:2] if box else (0, 0)
    for block in split_into_blocks(Box(0, 0, *values.shape[::-1]), _BLOCK_ALIGNMENT):
        image_block = block._replace(x=x + block.x, y=y + block.y)
        if annotation.intersects(image_block):
            true_values = alignment.true_values[annotation.rasterise(image_shape, image_block)]
            pairs = true_values * value_count + alignment.predicted_values[values[block.slices]]
            counts += np.bincount(pairs.ravel(), minlength=len(counts))
    confusion = counts.reshape(value_count, value_count)[FIRST_CLASS:]
    confusion[:, TRANSPARENT] = 0
    return confusion


def compute_pixel_metrics(confusion: IntArray, classes: Sequence[str]) -> dict[str, Any]:
    """Summarise a matrix from `count_pixels`, or a sum of them. Unfamiliar and blank pixels count as wrong.

    Returns
    -------
    dict
        `mean_iou`, over the classes that the ground truth has; the fractions of its pixels that are correct
        (`pixel_accuracy`), `unfamiliar` and `blank`; and by class, `iou`, `true_pixels`, `predicted_pixels` and
        `area_error`, which is their difference as a fraction of the true area. A ratio to no pixels is None.
    """
    true_counts = confusion.sum(axis=1).tolist()
    value_counts = confusion.sum(axis=0).tolist()
    correct_counts = confusion[:, FIRST_CLASS:].diagonal().tolist()
    predicted_counts = value_counts[FIRST_CLASS:]
    ious: dict[str, float | None] = dict.fromkeys(classes)
    area_errors = ious.copy()
    for name, true, predicted, correct in zip(classes, true_counts, predicted_counts, correct_counts, strict=True):
        if true:
            ious[name] = correct / (true + predicted - correct)
            area_errors[name] = (predicted - true) / true
    defined_ious = [iou for iou in ious.values() if iou is not None]
    return {
        "mean_iou": _compute_ratio(sum(defined_ious), len(defined_ious)),
        "pixel_accuracy": _compute_ratio(sum(correct_counts), sum(true_counts)),
        "unfamiliar": _compute_ratio(value_counts[UNFAMILIAR], sum(true_counts)),
        "blank": _compute_ratio(value_counts[BLANK], sum(true_counts)),
        "iou": ious,
        "area_error": area_errors,
        "true_pixels": dict(zip(classes, true_counts, strict=True)),
        "predicted_pixels": dict(zip(classes, predicted_counts, strict=True)),
    }


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None
