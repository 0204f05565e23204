"""The annotations that training and evaluation use, whichever format they came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtex.array_types import DoubleArray, Int16Array, IntArray
from dtex.datasets.annotations.canvas import Canvas
from dtex.datasets.annotations.regions import Outline, Region, Tile, replace_labels
from dtex.errors import InputError
from dtex.images.geometry import Box, Shape

#: The class index of a pixel that has no class.
UNLABELLED = -1


@dataclass(frozen=True)
class Annotation:
    """The labelled regions of one image. It holds them compressed, so a worker needs no access to their file.

    Attributes
    ----------
    source : str
        The quoted name of the file, and of the entry in it, for messages.
    regions : tuple of Outline or Tile
        In drawing order. Their labels are class indices.
    background : int
        The class index of the pixels outside every region.
    shape : tuple of int or None
        The height and width that the image must have, if the file declares them.
    is_relative : bool
        Whether the coordinates are fractions of the image's size.
    """

    source: str
    regions: tuple[Region, ...] = field(repr=False)
    background: int = UNLABELLED
    shape: Shape | None = None
    is_relative: bool = False

    def check_shape(self, image_shape: Shape) -> None:
        """Raise InputError if the annotation was not drawn on an image of this height and width."""
        height, width = image_shape
        if self.shape not in (None, (height, width)):
            assert self.shape is not None
            raise InputError(
                f"The annotation {self.source} is {self.shape[1]}×{self.shape[0]} pixels, but its image is "
                f"{width}×{height}; give the image that it was drawn on, or export it at the image's size."
            )
        if self.regions and self.shape is None and not len(self._find_regions(Box(0, 0, width, height))):
            raise InputError(
                f"Every shape in {self.source} lies outside its image of {width}×{height} pixels; "
                "give coordinates in pixels from the top left corner."
            )

    def intersects(self, box: Box) -> bool:
        """Return False only if no pixel in `box` has a class."""
        return self.background != UNLABELLED or len(self._find_regions(box)) > 0

    def crop_to_box(self, box: Box, image_shape: Shape) -> Annotation:
        """Return an annotation that has only the regions that `box` needs, to send to a worker."""
        self.check_shape(image_shape)
        return replace(self, regions=tuple(self.regions[index] for index in self._find_regions(box)), shape=image_shape)

    def rasterise(self, image_shape: Shape, box: Box | None = None, shape: Shape | None = None) -> Int16Array:
        """Return the class index of each pixel, or `UNLABELLED`.

        Parameters
        ----------
        image_shape : tuple of int
            The height and width of the full, upright image.
        box : Box, optional
            The region to rasterise, in the image's pixels. By default, the entire image.
        shape : tuple of int, optional
            The height and width to resample `box` to. A part that becomes narrower than a pixel keeps one pixel.

        Returns
        -------
        ndarray of int16, shape (height, width)

        Raises
        ------
        InputError
            As `check_shape` does.
        """
        self.check_shape(image_shape)
        box = box or Box(0, 0, *image_shape[::-1])
        canvas = Canvas(box, shape or box.shape, self.background)
        regions = [self.regions[index] for index in self._find_regions(box)]
        for region in regions:
            if self.is_relative and isinstance(region, Outline):
                region = region.transform_points(lambda points: points * image_shape[::-1])
            region.draw_region(canvas)
        if canvas.scale.min() < 1:
            for region in regions:
                if isinstance(region, Tile):
                    region.draw_thin_parts(canvas)
        return canvas.values

    def _list_class_indices(self) -> set[int]:
        return {self.background, *(*region.labels for region in self.regions)} - {None, UNLABELLED}

    def _renumber_classes(self, new_indices: Mapping[int, int]) -> Annotation:
        regions = tuple(replace_labels(region, new_indices.__getitem__) for region in self.regions)
        return replace(self, regions=regions, background=new_indices[self.background])

    @cached_property
    def _bounds(self) -> DoubleArray:
        return np.array([region.bounds for region in self.regions]).reshape(-1, 4)

    def _find_regions(self, box: Box) -> IntArray:
        """Return the indices of the regions that may touch `box`."""
        if self.is_relative:
            return np.arange(len(self.regions))
        left, top, right, bottom = self._bounds.T
        return np.flatnonzero(
            (left < box.x + box.width) & (top < box.y + box.height) & (right >= box.x) & (bottom >= box.y)
        )


class AnnotationSet(NamedTuple):
    """The annotations of a list of samples.

    Attributes
    ----------
    classes : list of str
        The names that the class indices refer to, in natural order.
    annotations : list of Annotation or None
        One for each sample. None for a sample that has no labelled pixel, or that is itself a mask.
    """

    classes: list[str]
    annotations: list[Annotation | None]

    def select_samples(self, indices: Iterable[int]) -> AnnotationSet:
        """Return the annotations of some of the samples, with only the classes that those have."""
        annotations = [self.annotations[index] for index in indices]
        class_indices = sorted({*annotation._list_class_indices() for annotation in annotations if annotation})
        new_indices = {old: new for new, old in enumerate(class_indices)} | {UNLABELLED: UNLABELLED}
        return AnnotationSet(
            [self.classes[index] for index in class_indices],
            [annotation and annotation._renumber_classes(new_indices) for annotation in annotations],
        )
