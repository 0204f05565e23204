"""Fitting the perceptron to labelled pixels, by Adam on class-balanced minibatches with added noise."""

from collections.abc import Sequence

import numpy as np

from dtex.array_types import BoolArray, FloatArray, IntArray
from dtex.classifiers.pixels.perceptron import Perceptron, apply_softmax
from dtex.features.filter_bank.context import FeatureKind

_MIN_UNIT_COUNT = 48
_BATCH_SIZE = 128
_LEARNING_RATE = 0.01  # it falls linearly to 0
_WARM_UP_STEPS = 10
_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.99
_WEIGHT_DECAY = 0.3
_LABEL_SMOOTHING = 0.04  # it bounds a pixel's evidence, so that its neighbours can outweigh it
_NOISE_POOL_SIZE = 2048
# In standard deviations of each feature. A stroke holds few independent values of a coarse one, so those get more.
_FINE_NOISE = 0.15
_NOISE_PER_LEVEL = 0.2
_MIN_DEVIATION = 1e-4
# The standard deviation of an offset that all features of these kinds share: a change of exposure, hue or contrast.
_SHARED_NOISE = (
    ([FeatureKind.LUMA], 0.1),
    ([FeatureKind.RED_BLUE], 0.05),
    ([FeatureKind.GREEN_MAGENTA], 0.05),
    ([FeatureKind.ISOTROPIC_RESPONSE, FeatureKind.ORIENTED_RESPONSE], 0.05),
)
_MAX_UNBIASED_RATIO = 3  # of the largest class to another; smoothing would amplify a bias between similar sizes
_PRIOR_EXPONENT = 0.6
_MIN_LOG_PRIOR = -2.0  # about half the largest logit that label smoothing allows, so that no class vanishes


def fit_perceptron(
    vectors: FloatArray,
    labels: IntArray,
    level_kinds: Sequence[IntArray],
    is_used: BoolArray,
    *,
    step_count: int,
    seed: int,
) -> Perceptron:
    """Fit a perceptron for which every class is equally likely.

    Parameters
    ----------
    vectors : ndarray of float32, shape (vector_count, feature_count)
    labels : ndarray of int, shape (vector_count,)
        Class indices. Every class up to the largest occurs.
    level_kinds : sequence of ndarray of int
        The `FeatureKind` of each level's features.
    is_used : ndarray of bool, shape (feature_count,)
        The other features get a weight of 0.
    step_count : int
    seed : int

    Returns
    -------
    Perceptron
    """
    generator = np.random.default_rng(seed)
    kinds = np.concatenate(level_kinds)
    levels = np.repeat(range(len(level_kinds)), list(map(len, level_kinds)))
    inputs = vectors[:, is_used]
    mean = inputs.mean(axis=0)
    deviation = np.maximum(inputs.std(axis=0), _MIN_DEVIATION)
    inputs = np.ascontiguousarray((inputs - mean) / deviation)
    noise = _draw_noise(generator, kinds[is_used], levels[is_used], deviation)
    standardised = _minimise_cross_entropy(generator, inputs, labels, noise, step_count)

    hidden_weights = np.zeros((len(standardised.hidden_biases), len(kinds)), np.float32)
    hidden_weights[:, is_used] = standardised.hidden_weights / deviation
    hidden_biases = standardised.hidden_biases - hidden_weights[:, is_used] @ mean
    return standardised._replace(hidden_weights=hidden_weights, hidden_biases=hidden_biases)


def add_class_priors(perceptron: Perceptron, random_vectors: FloatArray) -> Perceptron:
    """Bias a perceptron towards the classes that it finds most among pixels drawn without regard to their labels.

    Strokes over-represent thin and small classes, whose regions would otherwise come out too wide.
    """
    labels = perceptron.compute_logits(random_vectors).argmax(axis=1)
    counts = np.bincount(labels, minlength=len(perceptron.output_biases)) + 1
    log_priors = np.clip(_PRIOR_EXPONENT * np.log(_MAX_UNBIASED_RATIO * counts / counts.max()), _MIN_LOG_PRIOR, 0)
    return perceptron._replace(output_biases=(perceptron.output_biases + log_priors).astype(np.float32))


def _draw_noise(generator: np.random.Generator, kinds: IntArray, levels: IntArray, deviation: FloatArray) -> FloatArray:
    """Return standardised noise vectors. A minibatch takes a run of them, which is cheaper than drawing its own."""
    row_count = _NOISE_POOL_SIZE + _BATCH_SIZE
    directions = np.array([np.isin(kinds, group) * scale for group, scale in _SHARED_NOISE], np.float32) / deviation
    shared_noise = generator.standard_normal((row_count, len(directions)), np.float32) @ directions
    scales = (_FINE_NOISE + _NOISE_PER_LEVEL * levels).astype(np.float32)
    return shared_noise + scales * generator.standard_normal((row_count, len(kinds)), np.float32)


def _minimise_cross_entropy(
    generator: np.random.Generator, inputs: FloatArray, labels: IntArray, noise: FloatArray, step_count: int
) -> Perceptron:
    class_sizes = np.bincount(labels)
    class_count = len(class_sizes)
    feature_count = inputs.shape[1]
    unit_count = max(_MIN_UNIT_COUNT, 2 * class_count)
    shapes = [(unit_count, feature_count), (unit_count,), (class_count, unit_count), (class_count,)]
    parameters, perceptron = _allocate_parameters(shapes)
    gradients, gradient_parts = _allocate_parameters(shapes)
    decay_rates, decay_parts = _allocate_parameters(shapes)
    decay_parts.hidden_weights[:] = decay_parts.output_weights[:] = _WEIGHT_DECAY
    perceptron.hidden_weights[:] = generator.normal(0, 0.3 / np.sqrt(feature_count), shapes[0])
    perceptron.output_weights[:] = generator.normal(0, 1 / np.sqrt(unit_count), shapes[2])
    targets = (1 - _LABEL_SMOOTHING) * np.eye(class_count, dtype=np.float32) + _LABEL_SMOOTHING / class_count
    batches = generator.choice(len(labels), (step_count, _BATCH_SIZE), p=1 / (class_count * class_sizes[labels]))

    means = np.zeros_like(parameters)
    squares = np.zeros_like(parameters)
    for step, (indices, start) in enumerate(
        zip(batches, generator.integers(_NOISE_POOL_SIZE, size=step_count), strict=True)
    ):
        batch = inputs[indices] + noise[start : start + _BATCH_SIZE]
        _write_gradients(perceptron, batch, targets[:, labels[indices]], gradient_parts)
        means += (1 - _MOMENTUM) * (gradients - means)
        squares += (1 - _SQUARE_MOMENTUM) * (gradients * gradients - squares)
        rate = _LEARNING_RATE * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / step_count)
        bias_correction = (1 - _SQUARE_MOMENTUM ** (step + 1)) ** 0.5
        parameters -= rate * (bias_correction * means / (np.sqrt(squares) + 1e-6) + decay_rates * parameters)
    return perceptron


def _allocate_parameters(shapes: list[tuple[int, ...]]) -> tuple[FloatArray, Perceptron]:
    """Return a flat array of zeros, and views of it with these shapes."""
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    values = np.zeros(ends[-1], np.float32)
    return values, Perceptron(*map(np.reshape, np.split(values, ends[:-1]), shapes, strict=True))


def _write_gradients(perceptron: Perceptron, batch: FloatArray, targets: FloatArray, gradients: Perceptron) -> None:
    """Write the gradient of the summed cross-entropy. `targets` has the shape (class_count, batch_size)."""
    hidden = np.maximum(perceptron.hidden_weights @ batch.T + perceptron.hidden_biases[:, None], 0)
    errors = apply_softmax(perceptron.output_weights @ hidden + perceptron.output_biases[:, None]) - targets
    hidden_errors = (perceptron.output_weights.T @ errors) * (hidden > 0)
    np.matmul(hidden_errors, batch, out=gradients.hidden_weights)
    hidden_errors.sum(axis=1, out=gradients.hidden_biases)
    np.matmul(errors, hidden.T, out=gradients.output_weights)
    errors.sum(axis=1, out=gradients.output_biases)
