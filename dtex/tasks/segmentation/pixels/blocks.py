"""The blocks of the training images that have labels, and the fold in which each labelled pixel is held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

import cv2
import numpy as np

from dtex.array_types import Int16Array, IntArray
from dtex.datasets.annotations import UNLABELLED, Annotation
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.images.geometry import scale_box
from dtex.images.tiling import Block, BlockLayout
from dtex.pipeline.reading import SampleReader, ScannedSample

FOLD_COUNT = 3
_MAX_STROKE_SIZE = 128  # a larger region is held out in squares of this size


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledBlock(ScannedSample):
    """A block of a training image. Its `box` is the block's extent in the file's pixels.

    Attributes
    ----------
    block : Block
        In the model's pixels.
    annotation : Annotation
    index : int
        Among the job's blocks.
    fold : int or None
        That of every pixel if whole images are held out, or None if strokes are.
    """

    block: Block
    annotation: Annotation = field(compare=False)
    index: int
    fold: int | None = None

    def rasterise_labels(self) -> Int16Array:
        """Return the class index of each pixel of the extent. Those outside the core are unlabelled."""
        extent_labels = self.annotation.rasterise(self.image_shape, self.box, self.block.extent.shape)
        labels = np.full_like(extent_labels, UNLABELLED)
        core_slices = self.block.inner_core.slices
        labels[core_slices] = extent_labels[core_slices]
        return labels

    def assign_folds(self, labels: Int16Array) -> np.ndarray:
        """Return the fold of each labelled pixel."""
        folds = np.full(labels.shape, self.fold or 0, np.uint8)
        if self.fold is not None:
            return folds
        for label in np.unique(labels[labels != UNLABELLED]):
            mask = labels == label
            _, stroke_ids, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
            is_large = statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) > _MAX_STROKE_SIZE
            ys, xs = np.nonzero(mask)
            pixel_stroke_ids = stroke_ids[ys, xs]
            square_ids = is_large[pixel_stroke_ids] * (ys // _MAX_STROKE_SIZE + xs // _MAX_STROKE_SIZE)
            folds[ys, xs] = (self.index + pixel_stroke_ids + square_ids) % FOLD_COUNT
        return folds


class BlockSet(NamedTuple):
    """The labelled blocks of a job.

    Attributes
    ----------
    blocks : list of LabelledBlock
    pixel_counts : ndarray of int, shape (block_count, class_count)
    unit : {"images", "strokes"}
        What a fold holds out.
    """

    blocks: list[LabelledBlock]
    pixel_counts: IntArray
    unit: Literal["images", "strokes"]


def find_labelled_blocks(
    runner: Runner,
    reader: SampleReader,
    layout: BlockLayout,
    samples: Sequence[tuple[ScannedSample, Annotation]],
    class_count: int,
) -> BlockSet:
    """Divide the samples into blocks, and keep those with a labelled pixel. No image is read."""
    blocks: list[LabelledBlock] = []
    for sample, annotation in samples:
        annotation.check_shape(sample.image_shape)
        shapes = reader.get_shapes(sample)
        for block in layout.compute_blocks(shapes.resampled):
            extent = sample.crop_to_box(scale_box(block.extent, shapes.resampled, shapes.original))
            if extent.box and annotation.intersects(extent.box):
                cropped = annotation.crop_to_box(extent.box, sample.image_shape)
                blocks.append(extent.convert_to(LabelledBlock, block=block, annotation=cropped, index=len(blocks)))
    batches = create_batches([replace(block, array=None) for block in blocks])
    results = compute_batches(runner, "Reading the annotations", partial(_count_pixels, class_count), batches)
    pixel_counts = np.reshape(list(chain.from_iterable(results)), (-1, class_count))
    is_labelled = pixel_counts.any(axis=1)
    return _choose_folds([blocks[index] for index in np.flatnonzero(is_labelled)], pixel_counts[is_labelled])


def _count_pixels(class_count: int, batch: Batch[LabelledBlock]) -> list[IntArray]:
    all_labels = (block.rasterise_labels() for block in batch.samples)
    return [np.bincount(labels[labels != UNLABELLED], minlength=class_count) for labels in all_labels]


def _choose_folds(blocks: list[LabelledBlock], pixel_counts: IntArray) -> BlockSet:
    """Hold out whole images, or groups of them, if each class then remains in every training set."""
    group_ids, group_indices = np.unique([block.group_id for block in blocks], return_inverse=True)
    has_class = np.zeros((len(group_ids), pixel_counts.shape[1]), bool)
    np.logical_or.at(has_class, group_indices, pixel_counts > 0)
    # Groups with the rarest class come together, so consecutive folds share them out.
    order = np.lexsort(has_class.T[np.argsort(-has_class.sum(axis=0), kind="stable")]) if blocks else group_indices
    group_folds = np.argsort(order) % FOLD_COUNT
    class_fold_counts = sum(has_class[group_folds == fold].any(axis=0) for fold in range(FOLD_COUNT))
    if len(group_ids) < FOLD_COUNT or np.min(class_fold_counts) < 2:
        return BlockSet(blocks, pixel_counts, "strokes")
    folds = group_folds[group_indices].tolist()
    return BlockSet(
        [replace(block, fold=fold) for block, fold in zip(blocks, folds, strict=True)], pixel_counts, "images"
    )
