"""The interface of a feature extractor: compute local codes at each scale, then pool them by region."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from dtex.array_types import BoolArray, FloatArray, NamedArrays
from dtex.config.views import ViewSettings
from dtex.features.boxes import FULL_IMAGE, BoxGrid, BoxRow, build_box_rows
from dtex.features.pooling import compute_membership
from dtex.features.pyramid import ImagePyramid, ImageStack
from dtex.features.vectors import SAMPLE, SCALE, Features


class LocalCodes(NamedTuple):
    """An image's local codes at one scale.

    Attributes
    ----------
    scale : float
    values : ndarray or sparse array, shape (code_count, ...)
    coordinates : ndarray of float32, shape (code_count, 2)
        Each code's (y, x), in fractions of the image's height and width.
    """

    scale: float
    values: Any
    coordinates: FloatArray


class SamplingPlan(NamedTuple):
    """Where to compute local codes, so that each box of an image is sampled like an image of the box's size.

    Attributes
    ----------
    scales : list of float
        Finest first.
    extent : int
        The longest scaled side that is sampled in full.
    finest_level : int
        The pooling level, over the image, that the codes must resolve.
    box_count : Fraction or int
        The image's area in boxes.
    """

    scales: list[float]
    extent: int
    finest_level: int
    box_count: Fraction | int = 1


class TaskGraph(Protocol):
    """Builds a graph of deferred calls, so that an extractor can describe its fitting without knowing Dask."""

    def create_task(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Return a task that calls `function` on the results of `inputs`, which are tasks or lists of them."""

    def reduce_tasks(self, combine: Callable[[list[Any]], Any], tasks: Sequence[Any]) -> Any:
        """Return a task that reduces the results of `tasks` by a tree of calls to `combine`."""


class FeatureExtractor[S: ViewSettings = Any](ABC):
    """Computes one view's feature vectors. Threads may share an instance.

    Parameters
    ----------
    settings : ViewSettings
    seed : int
    learned : dict of str to ndarray
        The result of `build_fit_graph`, or an empty dict before fitting.

    Attributes
    ----------
    is_rotation_invariant : bool
        Whether rotating the image leaves the features nearly unchanged.
    is_illumination_invariant : bool
        Whether a change of exposure or of the light's colour does.
    requires_colour : bool
        Whether the features carry no information on grey images.
    shares_codes : bool
        Whether overlapping boxes can pool the same local codes. If not, each box must be an image of its own.
    image_fitted_arrays : tuple of str
        The names of the arrays in `learned` that are fitted on training images.
    nominal_length : int
        About how long a feature vector is, for sizing batches.
    memory_bytes : int
        The memory that a fitted instance holds, apart from `learned`.
    """

    is_rotation_invariant = True
    is_illumination_invariant = True
    requires_colour = False
    shares_codes = True
    image_fitted_arrays: tuple[str, ...] = ()
    nominal_length = 256
    memory_bytes = 0

    def __init__(self, settings: S, seed: int, learned: NamedArrays) -> None:
        self.settings = settings
        self.seed = seed
        self.learned = learned

    @property
    @abstractmethod
    def min_size(self) -> int:
        """The pixels that an image needs along each side."""

    @abstractmethod
    def compute_local_codes(self, pyramid: ImagePyramid, plan: SamplingPlan) -> Iterator[LocalCodes]:
        """Yield the local codes at each scale of `plan` that has any."""

    @abstractmethod
    def pool_codes(self, values: Any, membership: BoolArray) -> FloatArray:
        """Return one vector for each region. `membership` has shape (region_count, code_count) and no empty region."""

    def select_scales(self, pyramid: ImagePyramid) -> list[float]:
        """Return the scales for an image of this size, finest first."""
        return pyramid.get_scales(self.settings)

    def draw_training_vectors(self, pyramid: ImagePyramid, image_count: int, draw_index: int) -> list[FloatArray]:
        """Return one of `image_count` images' share of the data for `build_fit_graph`.

        This is called only if `image_fitted_arrays` is not empty. `draw_index` distinguishes the random streams.
        """
        return []

    def build_fit_graph(self, graph: TaskGraph, partitions: Sequence[Any]) -> Any:
        """Return a task that gives `learned`, or None if there is nothing to fit.

        Each of `partitions` is a task that gives a list of the arrays from `draw_training_vectors`.
        """
        return None

    def find_incompatible_setting(self, source_settings: ViewSettings, source_arrays: NamedArrays) -> str | None:
        """Return the setting that prevents reusing another model's `image_fitted_arrays`, or None."""
        return None if type(source_settings) is type(self.settings) else "kind"

    def extract_regions(self, pyramid: ImagePyramid, levels: tuple[int, ...], boxes: BoxGrid = FULL_IMAGE) -> Features:
        """Extract a feature vector for each pooling region of each box, at each scale.

        Parameters
        ----------
        pyramid : ImagePyramid
            The image.
        levels : tuple of int
            The pooling levels. Level L has L×L regions in a box.
        boxes : BoxGrid
            The boxes, which share one set of local codes. The default is the image as one box.

        Returns
        -------
        Features
            With each box's index as its sample index. A region without an opaque code has no vector.
        """
        plan, box_scales = self._plan_boxes(pyramid, levels, boxes)
        rows = build_box_rows(boxes, levels, self.settings.overlaps)
        parts = []
        for codes in self.compute_local_codes(pyramid, plan):
            if codes.scale not in box_scales:
                continue
            for row in rows:
                values, coordinates = _select_row_codes(codes, boxes, row.top)
                membership, metadata = _find_members(codes.scale, coordinates, row)
                if len(metadata):
                    parts.append(Features(self.pool_codes(values, membership), metadata))
        return Features.from_parts(parts)

    def start_stack(self, stack: ImageStack) -> None:  # noqa: B027  (most views use only the processor)
        """Start any work for `extract_stack` that runs on another device. This precedes every view's extraction."""

    def extract_stack(self, stack: ImageStack, levels: tuple[int, ...]) -> Features:
        """Return `extract_regions` of each full image in turn, with its index in the stack as the sample index."""
        parts = [self.extract_regions(pyramid, levels) for pyramid in stack.pyramids]
        return Features.from_parts([part.reindex_samples(np.array([index])) for index, part in enumerate(parts)])

    def plan_full_image(self, pyramid: ImagePyramid) -> SamplingPlan:
        """Return the plan for an image that is one box.

        It suits all the view's levels, so that a query's rounding does not depend on the levels extracted with it.
        """
        return SamplingPlan(self.select_scales(pyramid), self.settings.extent, max(self.settings.levels))

    def _plan_boxes(
        self, pyramid: ImagePyramid, levels: tuple[int, ...], boxes: BoxGrid
    ) -> tuple[SamplingPlan, list[float]]:
        """Return the plan, and the scales at which one box has codes. The image may be large enough for others."""
        if boxes == FULL_IMAGE:
            plan = self.plan_full_image(pyramid)
            return plan, plan.scales
        image_shape = pyramid.image.shape[:2]
        box_shape = np.array(image_shape) * boxes.box_size // boxes.cell_counts
        box_pyramid = ImagePyramid(np.full(box_shape, 0.5, np.float32))
        box_plan = self.plan_full_image(box_pyramid)
        box_scales = [codes.scale for codes in self.compute_local_codes(box_pyramid, box_plan)]
        subdivisions_per_cell = -(-(max(levels) + 1) // boxes.box_size)
        plan = SamplingPlan(
            scales=[scale for scale in box_plan.scales if scale <= max(box_scales, default=0)],
            extent=int(max(image_shape) * max(*self.settings.scales, 1)) + 2,
            finest_level=max(boxes.cell_counts) * subdivisions_per_cell - 1,
            box_count=Fraction(prod(boxes.cell_counts), boxes.box_size**2),
        )
        return plan, box_scales


class StackExtractor[S: ViewSettings](FeatureExtractor[S]):
    """An extractor that processes all the images of a stack in each call.

    The images have the same coordinates. The `values` of their local codes, and the results of `pool_codes`, hold one
    image's rows after another's.
    """

    @abstractmethod
    def compute_stack_codes(self, stack: ImageStack, plan: SamplingPlan) -> Iterator[LocalCodes]:
        """Yield the local codes of all the images, at each scale of `plan` that has any."""

    def compute_local_codes(self, pyramid: ImagePyramid, plan: SamplingPlan) -> Iterator[LocalCodes]:
        """Yield the codes of a stack of one."""
        return self.compute_stack_codes(pyramid.stack, plan)

    def extract_stack(self, stack: ImageStack, levels: tuple[int, ...]) -> Features:
        """Pool each scale once for all the images."""
        [row] = build_box_rows(FULL_IMAGE, levels, self.settings.overlaps)
        vector_parts = []
        metadata_parts = []
        for codes in self.compute_stack_codes(stack, self.plan_full_image(stack.get_pyramid(0))):
            membership, metadata = _find_members(codes.scale, codes.coordinates, row)
            if len(metadata):
                vector_parts.append(self.pool_codes(codes.values, membership).reshape(len(stack), len(metadata), -1))
                metadata_parts.append(metadata)
        if not vector_parts:
            return Features.from_parts([])
        vectors = np.concatenate(vector_parts, axis=1)
        metadata = np.concatenate(metadata_parts * len(stack))
        metadata[:, SAMPLE] = np.arange(len(metadata)) // vectors.shape[1]
        return Features(vectors.reshape(len(metadata), -1), metadata)


def _find_members(scale: float, coordinates: FloatArray, row: BoxRow) -> tuple[BoolArray, FloatArray]:
    """Return the membership of the codes in those regions of `row` that have any, and the regions' metadata."""
    membership = compute_membership(coordinates, row.regions)
    has_codes = membership.any(axis=1)
    metadata = row.metadata.compress(has_codes, axis=0)
    metadata[:, SCALE] = scale
    return membership.compress(has_codes, axis=0), metadata


def _select_row_codes(codes: LocalCodes, boxes: BoxGrid, top: int) -> tuple[Any, FloatArray]:
    """Return the codes in one row of boxes, and their coordinates in box sizes from that row's top-left corner."""
    if boxes == FULL_IMAGE:
        return codes.values, codes.coordinates
    coordinates = ((codes.coordinates * np.array(boxes.cell_counts) - (top, 0)) / boxes.box_size).astype(np.float32)
    indices = np.flatnonzero((coordinates[:, 0] >= 0) & (coordinates[:, 0] <= 1))
    return codes.values[indices], coordinates[indices]
