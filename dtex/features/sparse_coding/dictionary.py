"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro, 2010), with statistics that sum over minibatches."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dtex.array_types import FloatArray
from dtex.errors import InputError
from dtex.features.sparse_coding.lasso import SparseCoder, check_alpha, measure_max_norm, validate_vectors
from dtex.jit.decorators import compile_kernel

_UPDATE_BLOCK_SIZE = 64
_FORGETTING_EXPONENT = 12


@dataclass(frozen=True)
class MinibatchStatistics:
    """The sufficient statistics of a minibatch X with codes A, for one dictionary update."""

    code_gram: FloatArray  # AᵀA
    code_descriptor_product: FloatArray  # AᵀX
    replacement_candidates: FloatArray  # descriptors that may replace unused atoms

    @classmethod
    def from_descriptors(cls, descriptors: FloatArray, coder: SparseCoder) -> Self:
        """Encode a minibatch, and return its statistics.

        Parameters
        ----------
        descriptors : float32 array of shape (descriptor_count, length)
            The minibatch.
        coder : SparseCoder
            The solver for the current dictionary.

        Returns
        -------
        MinibatchStatistics
            The statistics. Adding those of several minibatches gives those of their union.
        """
        codes = coder.encode_descriptors(descriptors)
        code_gram = np.zeros((coder.atom_count, coder.atom_count), np.float32)
        _add_outer_products(codes.indptr, codes.indices, codes.data, code_gram)
        replacement_candidates = descriptors[: coder.atom_count // 8 + 1]
        return cls(code_gram, codes.T @ descriptors, replacement_candidates)

    def __add__(self, other: Self) -> Self:
        replacement_candidates = np.concatenate([self.replacement_candidates, other.replacement_candidates])
        code_gram = self.code_gram + other.code_gram
        code_descriptor_product = self.code_descriptor_product + other.code_descriptor_product
        return type(self)(code_gram, code_descriptor_product, replacement_candidates)


@compile_kernel
def _add_outer_products(
    row_starts: np.ndarray, atom_indices: np.ndarray, coefficients: FloatArray, total: FloatArray
) -> None:
    for row in range(len(row_starts) - 1):
        for i in range(row_starts[row], row_starts[row + 1]):
            for j in range(row_starts[row], row_starts[row + 1]):
                total[np.uint32(atom_indices[i]), np.uint32(atom_indices[j])] += coefficients[i] * coefficients[j]


@compile_kernel
def _update_atoms(atoms: FloatArray, code_gram: FloatArray, negative_gradient: FloatArray) -> None:
    """Run block coordinate descent on `atoms`, in place. `negative_gradient` is their rows of AᵀX − AᵀA·D."""
    change = np.empty(atoms.shape[1], np.float32)
    for atom in range(len(atoms)):
        if code_gram[atom, atom] <= 0:
            continue
        squared_norm = np.float32(0)
        for i in range(len(change)):
            change[i] = atoms[atom, i] + negative_gradient[atom, i] / code_gram[atom, atom]
            squared_norm += change[i] * change[i]
        gain = np.float32(1) / np.sqrt(max(squared_norm, np.float32(1e-30)))
        for i in range(len(change)):
            updated_value = change[i] * gain
            change[i] = updated_value - atoms[atom, i]
            atoms[atom, i] = updated_value
        for later_atom in range(atom + 1, len(atoms)):
            for i in range(len(change)):
                negative_gradient[later_atom, i] -= code_gram[later_atom, atom] * change[i]


def _create_atoms(vectors: FloatArray, generator: np.random.Generator) -> FloatArray:
    """Return unit vectors near `vectors`. The noise separates duplicates, and gives a zero vector a direction."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    noise = generator.standard_normal(vectors.shape, np.float32) * np.float32(0.05 / vectors.shape[1] ** 0.5)
    atoms = vectors / np.maximum(norms, 1e-30) + noise
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


@dataclass(frozen=True)
class DictionaryLearner:
    """The immutable state of dictionary learning.

    Attributes
    ----------
    dictionary : float32 array of shape (atom_count, length)
        The current atoms, of unit length.
    seed : int
        The seed for replacing unused atoms.
    update_count : int
        The number of minibatches applied.
    code_gram, code_descriptor_product : float32 arrays of shapes (atom_count, atom_count) and (atom_count, length)
        The decayed sums of AᵀA and AᵀX. Both are 0 before the first update.
    """

    dictionary: FloatArray
    seed: int
    update_count: int = 0
    code_gram: FloatArray | float = 0.0
    code_descriptor_product: FloatArray | float = 0.0

    @classmethod
    def from_descriptors(cls, descriptors: FloatArray, atom_count: int, seed: int) -> Self:
        """Initialise the atoms with randomly chosen descriptors.

        Parameters
        ----------
        descriptors : float32 array of shape (descriptor_count, length)
            The candidates, which are reused if there are fewer than `atom_count`.
        atom_count : int
            The size of the dictionary.
        seed : int
            The seed of the initialisation and of every update.

        Returns
        -------
        DictionaryLearner
            A learner that has had no update.
        """
        generator = np.random.default_rng(seed)
        indices = np.resize(generator.permutation(len(descriptors)), atom_count)
        return cls(_create_atoms(descriptors[indices], generator), seed)

    def apply_minibatch(self, statistics: MinibatchStatistics) -> Self:
        """Update every atom, and replace the unused ones.

        Parameters
        ----------
        statistics : MinibatchStatistics
            The statistics of a minibatch that was encoded with `dictionary`.

        Returns
        -------
        DictionaryLearner
            The next state. This learner is not modified.
        """
        # Early codes came from a poor dictionary, so their statistics decay fastest.
        decay = (1 - 1 / (self.update_count + 1)) ** _FORGETTING_EXPONENT
        code_gram = decay * self.code_gram + statistics.code_gram
        code_descriptor_product = decay * self.code_descriptor_product + statistics.code_descriptor_product
        dictionary = self.dictionary.copy()
        for _ in range(2):
            for start in range(0, len(dictionary), _UPDATE_BLOCK_SIZE):
                block = slice(start, start + _UPDATE_BLOCK_SIZE)
                negative_gradient = code_descriptor_product[block] - code_gram[block] @ dictionary
                _update_atoms(dictionary[block], code_gram[block, block].copy(), negative_gradient)

        generator = np.random.default_rng([self.seed, self.update_count])
        usage = code_gram.diagonal()
        unused = np.flatnonzero(usage <= 1e-5 * usage.mean())[: len(statistics.replacement_candidates)]
        replacements = generator.permutation(statistics.replacement_candidates)[: len(unused)]
        dictionary[unused] = _create_atoms(replacements, generator)
        code_gram[unused] = 0
        code_gram[:, unused] = 0
        code_descriptor_product[unused] = 0
        return type(self)(dictionary, self.seed, self.update_count + 1, code_gram, code_descriptor_product)


def learn_dictionary(
    descriptors: ArrayLike,
    atoms: int = 1500,
    alpha: float = 0.05,
    *,
    rounds: int = 20,
    minibatch: int = 8000,
    seed: int = 0,
) -> FloatArray:
    """Learn atoms of unit length under which the descriptors have a low lasso objective.

    Parameters
    ----------
    descriptors : array of shape (..., length)
        The training vectors. Leading axes are flattened.
    atoms : int, default=1500
        The number of atoms.
    alpha : float, default=0.05
        The weight of the lasso's penalty, as in `sparse_encode`.
    rounds : int, default=20
        The number of updates. Each encodes one minibatch, then updates every atom.
    minibatch : int, default=8000
        The number of descriptors that are sampled for each update.
    seed : int, default=0
        The seed of the initialisation and of the sampling.

    Returns
    -------
    float32 array of shape (atoms, length)
        The dictionary.

    Raises
    ------
    InputError
        If `descriptors` is empty, not finite or has fewer than two axes, or if `atoms`, `alpha` or `minibatch` is not
        positive.
    """
    vectors = validate_vectors(descriptors, "descriptors")
    check_alpha(alpha)
    if not len(vectors) or atoms < 1 or minibatch < 1:
        raise InputError(
            "A dictionary needs at least one descriptor, atoms >= 1 and minibatch >= 1; "
            f"got {len(vectors)} descriptors, atoms={atoms} and minibatch={minibatch}."
        )
    generator = np.random.default_rng(seed)
    learner = DictionaryLearner.from_descriptors(vectors, atoms, seed)
    max_norm = measure_max_norm(vectors)
    for _ in range(rounds):
        indices = generator.choice(len(vectors), min(minibatch, len(vectors)), replace=False)
        coder = SparseCoder(learner.dictionary, alpha, max_norm)
        statistics = MinibatchStatistics.from_descriptors(vectors[indices], coder)
        learner = learner.apply_minibatch(statistics)
    return learner.dictionary
