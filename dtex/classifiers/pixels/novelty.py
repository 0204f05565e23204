"""Finding areas whose texture is unlike anything in the training images."""

from typing import NamedTuple, Self

import cv2
import numpy as np
lazy from sklearn.cluster import kmeans_plusplus

from dtex.array_types import BoolArray, FloatArray, IntArray
from dtex.features.filter_bank.context import ContextFeatures, FeatureKind, compute_context_radius
from dtex.features.filter_bank.dense import compute_pooling_radius, pool_planes

#: The level of the context features that describes a texture.
NOVELTY_LEVEL = 3
_SIGMA = 1.5  # in cells
#: The distance in pixels beyond which a pixel does not affect `find_novel_pixels`.
NOVELTY_RADIUS = compute_context_radius(NOVELTY_LEVEL) + (compute_pooling_radius(_SIGMA) << NOVELTY_LEVEL)
_KINDS = [FeatureKind.RED_BLUE, FeatureKind.GREEN_MAGENTA, FeatureKind.ISOTROPIC_RESPONSE]
# Standard deviations that are always ordinary, in natural logarithms: of each feature, of a hue, and of contrast.
_FEATURE_DEVIATION = 0.05
_HUE_DEVIATION = 0.2
_CONTRAST_DEVIATION = 0.2
_PROTOTYPE_COUNT = 128
_MIN_VECTORS_PER_PROTOTYPE = 8
# Other images of known classes lie further from the prototypes than the training images do. The excess distance is
# taken to be exponential with this mean, which is generous even for a model of one image.
_MEAN_EXCESS_DISTANCE = 2.6


def compute_texture_planes(features: ContextFeatures) -> FloatArray:
    """Return each cell's texture descriptor, which does not depend on exposure or direction."""
    is_used = np.isin(features.kinds[NOVELTY_LEVEL], _KINDS)
    return pool_planes(features.levels[NOVELTY_LEVEL][is_used], _SIGMA)


class TexturePrototypes(NamedTuple):
    """Descriptors that span the training images.

    Attributes
    ----------
    mean : ndarray of float32, shape (feature_count,)
    whitening : ndarray of float32, shape (feature_count, feature_count)
    prototypes : ndarray of float32, shape (prototype_count, feature_count)
        Centred and whitened.
    percentiles : ndarray of float32, shape (101,)
        Of the distance from a training descriptor to its nearest prototype.
    """

    mean: FloatArray
    whitening: FloatArray
    prototypes: FloatArray
    percentiles: FloatArray

    @classmethod
    def from_descriptors(cls, descriptors: FloatArray, kinds: IntArray, seed: int) -> Self:
        """Fit to samples of `compute_texture_planes`, of shape (descriptor_count, feature_count).

        `kinds` has the `FeatureKind` of every feature of `NOVELTY_LEVEL`.
        """
        is_response = kinds[np.isin(kinds, _KINDS)] == FeatureKind.ISOTROPIC_RESPONSE
        covariance = np.cov(descriptors, rowvar=False, bias=True)
        covariance += np.diag(np.where(is_response, _FEATURE_DEVIATION, _HUE_DEVIATION) ** 2)
        covariance += _CONTRAST_DEVIATION**2 * np.outer(is_response, is_response)
        mean = descriptors.mean(axis=0)
        variances, axes = np.linalg.eigh(covariance)
        whitening = (axes / np.sqrt(variances)).astype(np.float32)
        prototype_count = int(np.clip(len(descriptors) // _MIN_VECTORS_PER_PROTOTYPE, 1, _PROTOTYPE_COUNT))
        prototypes, _ = kmeans_plusplus((descriptors - mean) @ whitening, prototype_count, random_state=seed)
        uncalibrated = cls(mean, whitening, prototypes, np.zeros(101, np.float32))
        percentiles = np.percentile(uncalibrated.measure_distances(descriptors), range(101))
        return uncalibrated._replace(percentiles=percentiles.astype(np.float32))

    def measure_distances(self, descriptors: FloatArray) -> FloatArray:
        """Return each descriptor's whitened distance to the nearest prototype."""
        whitened = (descriptors - self.mean) @ self.whitening
        offsets = np.vecdot(self.prototypes, self.prototypes)[:, None] - 2 * self.prototypes @ whitened.T
        return np.sqrt(np.maximum(offsets.min(axis=0) + np.vecdot(whitened, whitened), 0))

    def find_novel_pixels(self, features: ContextFeatures, false_positive_rate: float) -> BoolArray:
        """Return the pixels whose distance at most `false_positive_rate` (above 0) of known pixels exceed."""
        planes = compute_texture_planes(features)
        distances = self.measure_distances(planes.reshape(len(planes), -1).T).reshape(planes.shape[1:])
        training_distance = np.interp(100 * (1 - false_positive_rate), range(101), self.percentiles)
        threshold = training_distance - _MEAN_EXCESS_DISTANCE * np.log(false_positive_rate)
        height, width = features.levels[0].shape[1:]
        return np.asarray(cv2.resize(distances, (width, height)) > threshold)
