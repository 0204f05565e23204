"""From each pixel's class probabilities to regions, by mean-field inference in a Potts model.

A pixel takes the class of its surroundings unless they are divided, as they are near a boundary. There its own
evidence decides, so the boundary follows the image where a blur would round it.
"""

from math import floor, log2

import cv2
import numpy as np

from dtex.array_types import FloatArray
from dtex.classifiers.pixels.perceptron import apply_softmax
from dtex.features.filter_bank.dense import compute_pooling_radius, halve_planes, pool_planes

_COUPLING = 16.0  # the logit that unanimous surroundings add
_ITERATION_COUNT = 3
_MIN_PROBABILITY = 1e-3
_FINAL_SIGMA_RATIO = 0.25
_MIN_SIGMA_IN_CELLS = 3.0


def choose_classes(probabilities: FloatArray, sigma: float) -> np.ndarray:
    """Return each pixel's class index.

    Parameters
    ----------
    probabilities : ndarray of float32, shape (class_count, height, width)
        The sides are multiples of `GRID_STEP`. It is not modified.
    sigma : float
        The standard deviation in pixels of the weights of a pixel's surroundings, or 0 to ignore them.

    Returns
    -------
    ndarray of uint8, shape (height, width)
    """
    height, width = probabilities.shape[1:]
    if sigma:
        level = _choose_level(sigma)
        for _ in range(level):
            probabilities = halve_planes(probabilities)
        probabilities = _infer_marginals(probabilities, sigma / 2**level)
    classes = np.zeros((height, width), np.uint8)
    maxima = np.zeros((height, width), np.float32)
    for index, plane in enumerate(probabilities):
        values = plane if plane.shape == classes.shape else cv2.resize(plane, (width, height))
        np.maximum(classes, (values > maxima).view(np.uint8) * np.uint8(index), out=classes)
        np.maximum(maxima, values, out=maxima)
    return classes


def compute_smoothing_radius(sigma: float) -> int:
    """Return the distance in pixels beyond which a probability does not affect `choose_classes`."""
    if not sigma:
        return 0
    level = _choose_level(sigma)
    cell_sigma = sigma / 2**level
    radius = _ITERATION_COUNT * compute_pooling_radius(cell_sigma)
    return (radius + compute_pooling_radius(_FINAL_SIGMA_RATIO * cell_sigma) + 1) << level


def _choose_level(sigma: float) -> int:
    return max(0, floor(log2(sigma / _MIN_SIGMA_IN_CELLS)))


def _infer_marginals(probabilities: FloatArray, sigma: float) -> FloatArray:
    evidence = np.log(probabilities + _MIN_PROBABILITY)
    marginals = probabilities
    for _ in range(_ITERATION_COUNT):
        logits = pool_planes(marginals, sigma)
        logits *= _COUPLING
        logits += evidence
        marginals = apply_softmax(logits)
    return pool_planes(marginals, _FINAL_SIGMA_RATIO * sigma)
