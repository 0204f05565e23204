"""A perceptron with one hidden layer, and its application to every pixel of an image.

Its first layer is linear, like the interpolation between levels. Each level is therefore multiplied by its weights at
its own resolution, and only the hidden units are interpolated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray
from dtex.jit.decorators import compile_inline_kernel, compile_kernel


class Perceptron(NamedTuple):
    """The parameters of ``softmax(output_weights @ relu(hidden_weights @ x + hidden_biases) + output_biases)``.

    Attributes
    ----------
    hidden_weights : ndarray of float32, shape (unit_count, feature_count)
    hidden_biases : ndarray of float32, shape (unit_count,)
    output_weights : ndarray of float32, shape (class_count, unit_count)
    output_biases : ndarray of float32, shape (class_count,)
    """

    hidden_weights: FloatArray
    hidden_biases: FloatArray
    output_weights: FloatArray
    output_biases: FloatArray

    def compute_logits(self, vectors: FloatArray) -> FloatArray:
        """Return the logits, of shape (vector_count, class_count), of vectors that may have further features."""
        hidden = vectors[:, : self.hidden_weights.shape[1]] @ self.hidden_weights.T + self.hidden_biases
        return np.maximum(hidden, 0) @ self.output_weights.T + self.output_biases

    def compute_probabilities(self, levels: Sequence[FloatArray]) -> FloatArray:
        """Classify every pixel.

        Parameters
        ----------
        levels : sequence of ndarray of float32, shape (level_feature_count, height >> level, width >> level)
            At least two. Together they have the perceptron's features.

        Returns
        -------
        ndarray of float32, shape (class_count, height, width)
        """
        weights = np.split(self.hidden_weights, np.cumsum([len(planes) for planes in levels])[:-1], axis=1)
        hidden = _project_planes(weights[-1], levels[-1])
        hidden += self.hidden_biases[:, None, None]
        for level in range(len(levels) - 2, 0, -1):
            coarse_hidden = hidden
            hidden = _project_planes(weights[level], levels[level])
            _add_upsampled_planes(coarse_hidden, hidden)
        logits = np.empty((len(self.output_biases), *levels[0].shape[1:]), np.float32)
        _compute_fine_logits(
            levels[0], np.ascontiguousarray(weights[0]), hidden, self.output_weights, self.output_biases, logits
        )
        return apply_softmax(logits)


def apply_softmax(logits: FloatArray) -> FloatArray:
    """Convert logits to probabilities in place, along the first axis. SciPy's function would make three copies."""
    logits -= logits.max(axis=0)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits


def _project_planes(weights: FloatArray, planes: FloatArray) -> FloatArray:
    return (weights @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])


@compile_inline_kernel
def _blend_rows(plane: FloatArray, y: int, blended: FloatArray) -> None:
    """Write the row of `plane` that lies at row `y` of twice its height, with each end repeated once."""
    near = plane[y // 2]
    far = plane[min(max(y // 2 + 2 * (y % 2) - 1, 0), len(plane) - 1)]
    interior = blended[1:]
    for x in range(len(near)):
        interior[x] = np.float32(0.75) * near[x] + np.float32(0.25) * far[x]
    blended[0] = interior[0]
    interior[len(near)] = interior[len(near) - 1]


@compile_inline_kernel
def _add_upsampled_row(blended: FloatArray, output: FloatArray) -> None:
    """Add a row of `_blend_rows`, at twice its width, to `output`."""
    for x in range(len(output) // 2):
        centre = np.float32(0.75) * blended[x + 1]
        output[2 * x] += centre + np.float32(0.25) * blended[x]
        output[2 * x + 1] += centre + np.float32(0.25) * blended[x + 2]


@compile_kernel
def _add_upsampled_planes(coarse: FloatArray, fine: FloatArray) -> None:
    blended = np.empty(coarse.shape[2] + 2, np.float32)
    for unit in range(len(fine)):
        for y in range(fine.shape[1]):
            _blend_rows(coarse[unit], y, blended)
            _add_upsampled_row(blended, fine[unit, y])


@compile_kernel
def _compute_fine_logits(
    planes: FloatArray,
    weights: FloatArray,
    coarse_hidden: FloatArray,
    output_weights: FloatArray,
    output_biases: FloatArray,
    logits: FloatArray,
) -> None:
    """Apply the finest level's weights and the output layer one row at a time, so no full-size hidden plane exists."""
    feature_count, height, width = planes.shape
    features = np.empty((feature_count, width), np.float32)
    hidden = np.empty((len(weights), width), np.float32)
    outputs = np.empty((len(logits), width), np.float32)
    blended = np.empty(width // 2 + 2, np.float32)
    for y in range(height):
        for index in range(feature_count):
            for x in range(width):
                features[index, x] = planes[index, y, x]
        np.dot(weights, features, hidden)
        for unit in range(len(hidden)):
            row = hidden[unit]
            _blend_rows(coarse_hidden[unit], y, blended)
            _add_upsampled_row(blended, row)
            for x in range(width):
                row[x] = max(row[x], np.float32(0))
        np.dot(output_weights, hidden, outputs)
        for index in range(len(logits)):
            bias = output_biases[index]
            for x in range(width):
                logits[index, y, x] = outputs[index, x] + bias
