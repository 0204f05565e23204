"""Computing a block's context features, with or without a backbone's tokens, and the margin that they need."""

import hashlib
from math import ceil, lcm
from typing import NamedTuple

from dtex.array_types import FloatArray, NamedArrays
from dtex.classifiers.pixels.novelty import NOVELTY_LEVEL, NOVELTY_RADIUS
from dtex.classifiers.pixels.smoothing import compute_smoothing_radius
from dtex.features.backbone.token_planes import TOKEN_LEVEL, WINDOW_SIZE, compute_token_planes, compute_token_radius
from dtex.features.filter_bank.context import (
    GRID_STEP,
    ContextFeatures,
    compute_context_features,
    compute_context_radius,
)
from dtex.images.geometry import Box
from dtex.images.tiling import BlockLayout
from dtex.storage.feature_cache import FeatureCache, compute_cache_key

#: The side of the smallest square without texture that is blank, in pixels.
BLANK_SIZE = 64
_MAX_BLOCK_SIZE = 1536  # with its margins; a task then needs about 500 MB in colour
_MIN_CORE_SIZE = 256
_BYTES_PER_PIXEL = 200
_BYTES_PER_CLASS = 8


class FeaturePlan(NamedTuple):
    """Which context features to compute.

    Attributes
    ----------
    max_level : int
    has_colour : bool
    backbone_name : str or None
        None for no tokens.
    backbone_identity : dict of str to ndarray
        The result of `identify_backbone`.
    token_cache : FeatureCache or None
        For a job that reads each block twice.
    """

    max_level: int
    has_colour: bool
    backbone_name: str | None
    backbone_identity: NamedArrays
    token_cache: FeatureCache | None = None

    def compute_features(self, pixels: FloatArray, extent: Box) -> ContextFeatures:
        """Return the features of the block at `extent` in its image, with at least the levels that novelty needs."""
        features = compute_context_features(pixels, max(self.max_level, NOVELTY_LEVEL), has_colour=self.has_colour)
        if self.backbone_name:
            cells = Box(extent.x >> TOKEN_LEVEL, extent.y >> TOKEN_LEVEL, *features.levels[TOKEN_LEVEL].shape[:0:-1])
            features.append_tokens(TOKEN_LEVEL, self._load_tokens(self.backbone_name, pixels, cells))
        return features

    def create_layout(self, smoothing: float, class_count: int) -> BlockLayout:
        """Return blocks whose cores have the values that the full image would give them."""
        step = GRID_STEP
        smoothing_radius = compute_smoothing_radius(smoothing)
        radius = max(compute_context_radius(self.max_level) + smoothing_radius, NOVELTY_RADIUS, BLANK_SIZE)
        if self.backbone_name:
            step = lcm(step, WINDOW_SIZE)
            radius = max(radius, compute_token_radius(smoothing_radius))
        margin = GRID_STEP * ceil(radius / GRID_STEP)
        block_size = _MAX_BLOCK_SIZE / (1 + class_count * _BYTES_PER_CLASS / _BYTES_PER_PIXEL) ** 0.5
        return BlockLayout(step, ceil(max(block_size - 2 * margin, _MIN_CORE_SIZE) / step), margin)

    def _load_tokens(self, name: str, pixels: FloatArray, cells: Box) -> FloatArray:
        if self.token_cache is None:
            return compute_token_planes(pixels, cells, name, self.backbone_identity)
        arrays = (pixels, *self.backbone_identity.values())
        key = compute_cache_key(
            "tokens", pixels.shape, cells, [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
        )
        if cached := self.token_cache.get(key):
            return cached[0]
        tokens = compute_token_planes(pixels, cells, name, self.backbone_identity)
        self.token_cache.put(key, tokens)
        return tokens
