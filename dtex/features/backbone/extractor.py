"""The patch tokens of a frozen vision network, pooled without order."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from dtex.array_types import BoolArray, FloatArray, NamedArrays
from dtex.config.views import BackboneSettings
from dtex.features.backbone.files import check_installed, identify_backbone
from dtex.features.backbone.tokens import compute_tiled_tokens, load_recorded_backbone, prepare_pixels
from dtex.features.extractor import LocalCodes, SamplingPlan, StackExtractor, TaskGraph
from dtex.features.pooling import normalise_vectors
from dtex.features.pyramid import ImagePyramid, ImageStack
lazy from dtex.features.backbone.network import Backbone

_MIN_SIZE = 16
_MIN_PATCHES_AT_THIRD_SCALE = 8  # along a side; with fewer, a third scale lowers accuracy
_MAX_WINDOWED_SCALE = 1.25  # for an image that would then be cut into windows
_GPU_BATCH_SIZE = 8  # windows


class _StackTokens(NamedTuple):
    """A stack's tokens at one scale.

    Attributes
    ----------
    batches : list of tensor
        Each image's windows in turn, on the network's device. It is empty if no patch is opaque.
    is_opaque : ndarray of bool, shape (patch_count,)
    coordinates : ndarray of float32, shape (patch_count, 2)
        Those of one image's patches.
    """

    batches: list[Any]
    is_opaque: BoolArray
    coordinates: FloatArray


class BackboneExtractor(StackExtractor[BackboneSettings]):
    """The mean of a pretrained network's patch tokens in each region."""

    is_rotation_invariant = False

    def __init__(self, settings: BackboneSettings, seed: int, learned: NamedArrays) -> None:
        check_installed()
        super().__init__(settings, seed, learned)

    @property
    def min_size(self) -> int:
        """About one patch."""
        return _MIN_SIZE

    def build_fit_graph(self, graph: TaskGraph, partitions: Sequence[Any]) -> Any:
        """Return a task that records the backbone's identity. It is a task because only workers need the weights."""
        return graph.create_task(partial(identify_backbone, self.settings.backbone))

    def select_scales(self, pyramid: ImagePyramid) -> list[float]:
        """Enlarge only a small image by much, and then leave out its coarsest scales.

        With `tokens`, there is one scale: the finest, or that at which the image gives so many tokens if it is coarser.
        """
        scales = pyramid.get_scales(self.settings)
        if self.settings.tokens:
            fitting_scale = self._backbone.patch_size * sqrt(self.settings.tokens / prod(pyramid.image.shape[:2]))
            return [min(scales[0], fitting_scale)]
        short_size, long_size = sorted(pyramid.image.shape[:2])
        max_scale = max(_MAX_WINDOWED_SCALE, self.settings.extent / long_size)
        scales = [scale for scale in scales if scale <= max_scale] or scales[-1:]
        min_scaled_size = _MIN_PATCHES_AT_THIRD_SCALE * self._backbone.patch_size
        return scales[:2] + [scale for scale in scales[2:] if scale * short_size >= min_scaled_size]

    def start_stack(self, stack: ImageStack) -> None:
        """Submit the images to the GPU, if there is one, which then works while the other views do."""
        if self._backbone.uses_gpu and min(stack.images.shape[1:3]) >= self.min_size:
            plan = self.plan_full_image(stack.get_pyramid(0))
            for scale in plan.scales:
                self._get_tokens(stack, scale, plan.extent)

    def compute_stack_codes(self, stack: ImageStack, plan: SamplingPlan) -> Iterator[LocalCodes]:
        """Yield the tokens of the opaque patches."""
        for scale in plan.scales:
            batches, is_opaque, coordinates = self._get_tokens(stack, scale, plan.extent)
            if batches:
                tokens = np.concatenate([batch.cpu().numpy() for batch in batches])
                tokens = tokens.reshape(len(stack), len(is_opaque), -1).compress(is_opaque, axis=1)
                yield LocalCodes(scale, tokens.reshape(-1, tokens.shape[2]), coordinates[is_opaque])

    def pool_codes(self, values: FloatArray, membership: BoolArray) -> FloatArray:
        """Return the normalised sum of each region's tokens."""
        feature_count = values.shape[1]
        sums = membership.astype(np.float32) @ values.reshape(-1, membership.shape[1], feature_count)
        return normalise_vectors(sums.reshape(-1, feature_count))

    def _get_tokens(self, stack: ImageStack, scale: float, extent: int) -> _StackTokens:
        if self._backbone.uses_gpu:
            return stack.get_cached((self, scale, extent), self._compute_tokens, stack, scale, extent)
        return self._compute_tokens(stack, scale, extent)

    def _compute_tokens(self, stack: ImageStack, scale: float, extent: int) -> _StackTokens:
        """Run the network on batches whose shape does not depend on `len(stack)`, because the rounding would."""
        backbone = self._backbone
        windows = stack.get_windows(scale, extent, colour=True)
        images = [window.pixels[index] for index in range(len(stack)) for window in windows]
        prepared = [prepare_pixels(backbone, image, self.learned["pixels"]) for image in images]
        # Only a stack of one image has transparent pixels.
        is_opaque = np.stack([window_mask for _, window_mask in prepared[: len(windows)]])
        centres = [(np.arange(count) + 0.5) / count for count in is_opaque.shape[1:]]
        coordinates = np.concatenate([window.get_coordinates(*centres) for window in windows])
        batch_size = _GPU_BATCH_SIZE if backbone.uses_gpu else len(windows)
        batches = []
        for batch in batched([pixels for pixels, _ in prepared if is_opaque.any()], batch_size, strict=False):
            padded = np.stack(batch + batch[-1:] * (batch_size - len(batch)))
            tokens = compute_tiled_tokens(backbone, padded, class_token=self.settings.class_token)
            batches.append(tokens[: len(batch)])
        return _StackTokens(batches, is_opaque.ravel(), coordinates)

    @cached_property
    def _backbone(self) -> Backbone:
        return load_recorded_backbone(self.settings, self.learned)
