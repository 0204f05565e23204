"""Fitting a SIFT view's PCA and dictionary, as reductions over partitions of descriptors."""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from dtex.array_types import DoubleArray, FloatArray, NamedArrays
from dtex.config.views import SiftSettings
from dtex.errors import InputError
from dtex.features.extractor import TaskGraph
from dtex.features.linear_algebra import multiply_matrices
from dtex.features.pooling import normalise_vectors
from dtex.features.sift.dense import DESCRIPTOR_LENGTH
from dtex.features.sparse_coding.dictionary import DictionaryLearner, MinibatchStatistics
from dtex.features.sparse_coding.lasso import SparseCoder

type Moments = tuple[int, DoubleArray, DoubleArray]  # the count, the sum and XᵀX

_WHITENING_EXPONENT = 0.75  # 0 keeps the components' variances, and 1 makes them equal
_PCA_DESCRIPTOR_COUNT = 30_000
_MAX_DISTINCT_MINIBATCHES = 20
_PARTS_PER_MINIBATCH = 4


def count_training_descriptors(settings: SiftSettings) -> int:
    """Return how many descriptors to draw from all the training images together."""
    if settings.pooling == "moments":
        return _PCA_DESCRIPTOR_COUNT
    return max(_PCA_DESCRIPTOR_COUNT, min(settings.rounds, _MAX_DISTINCT_MINIBATCHES) * settings.minibatch)


def project_descriptors(descriptors: FloatArray, learned: NamedArrays) -> FloatArray:
    """Return descriptors in the space of the dictionary: as unit vectors of whitened components, if there are any."""
    if "projection" not in learned:
        return descriptors
    projected = multiply_matrices(descriptors, learned["projection"])
    projected -= learned["centre"] @ learned["projection"]
    return normalise_vectors(projected)


def build_sift_fit_graph(graph: TaskGraph, settings: SiftSettings, seed: int, partitions: Sequence[Any]) -> Any:
    """Return a task that gives the PCA and the dictionary.

    Each round maps a minibatch to AᵀA and AᵀX where its descriptors are, reduces those, and updates the atoms.
    """
    partitions = [graph.create_task(_concatenate_descriptors, partition) for partition in partitions]
    moments = [graph.create_task(_compute_moments, partition) for partition in partitions]
    pca = graph.create_task(partial(_fit_pca, settings.components), moments)
    if settings.pooling == "moments":
        return pca

    partitions = [graph.create_task(project_descriptors, partition, pca) for partition in partitions]
    candidates = [graph.create_task(partial(_draw_vectors, settings.atoms, [seed]), part) for part in partitions]
    learner = graph.create_task(partial(_create_learner, settings.atoms, seed), candidates)
    for round_index in range(settings.rounds):
        dictionary = graph.create_task(_get_dictionary, learner)
        statistics = [
            graph.create_task(partial(_compute_statistics, settings, [seed, round_index, index]), partition, dictionary)
            for index, partition in enumerate(partitions)
        ]
        total = graph.reduce_tasks(_add_statistics, statistics)
        learner = graph.create_task(DictionaryLearner.apply_minibatch, learner, total)
    return graph.create_task(_collect_arrays, pca, learner)


def _concatenate_descriptors(parts: list[FloatArray]) -> FloatArray:
    return np.concatenate([np.empty((0, DESCRIPTOR_LENGTH), np.float32), *parts])


def _compute_moments(descriptors: FloatArray) -> Moments:
    vectors = descriptors.astype(np.float64)
    return len(vectors), vectors.sum(axis=0), vectors.T @ vectors


def _fit_pca(component_count: int, moments: list[Moments]) -> NamedArrays:
    """Return the descriptors' mean and partly whitened principal components."""
    if not component_count:
        return {}
    count, total, products = (reduce(operator.add, terms) for terms in zip(*moments, strict=True))
    mean = total / max(count, 1)
    variances, axes = np.linalg.eigh(products / max(count, 1) - np.outer(mean, mean))
    variances = variances[::-1][:component_count]
    axes = axes[:, ::-1][:, :component_count]
    scales = np.maximum(variances, 1e-4 * variances[0] + 1e-12) ** (-_WHITENING_EXPONENT / 2)
    return {"centre": mean.astype(np.float32), "projection": (axes * scales).astype(np.float32)}


def _draw_vectors(count: int, seed: list[int], vectors: FloatArray) -> FloatArray:
    return vectors[np.random.default_rng(seed).choice(len(vectors), min(count, len(vectors)), replace=False)]


def _create_learner(atom_count: int, seed: int, candidates: list[FloatArray]) -> DictionaryLearner:
    vectors = np.concatenate(candidates)
    if not len(vectors):
        raise InputError("No training image has an opaque area large enough for a SIFT descriptor; use larger images.")
    return DictionaryLearner.from_descriptors(vectors, atom_count, seed)


def _get_dictionary(learner: DictionaryLearner) -> FloatArray:
    return learner.dictionary


def _compute_statistics(
    settings: SiftSettings, seed: list[int], vectors: FloatArray, dictionary: FloatArray
) -> MinibatchStatistics:
    minibatch = _draw_vectors(settings.minibatch // _PARTS_PER_MINIBATCH, seed, vectors)
    return MinibatchStatistics.from_descriptors(minibatch, SparseCoder(dictionary, settings.alpha))


def _add_statistics(statistics: list[MinibatchStatistics]) -> MinibatchStatistics:
    return reduce(operator.add, statistics)


def _collect_arrays(pca: NamedArrays, learner: DictionaryLearner) -> NamedArrays:
    return pca | {"dictionary": learner.dictionary}
