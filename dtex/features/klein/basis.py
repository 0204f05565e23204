"""The Fourier basis on the Klein bottle: its order, and its rotation-invariant form.

A term has frequency k in the direction α and m in the profile θ. It is cos kα or sin kα, times cos mθ
where k + m is even and sin mθ where it is odd, which respects the identification (α, θ) ~ (α + π, π − θ).
The basis and its order are those of doi:10.1007/978-3-030-13469-3_40.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from dtex.array_types import DoubleArray, IntArray
from dtex.errors import InputError

COSINE = 0
SINE = 1


class Term(NamedTuple):
    """One basis function, as the product of a wave in α and a wave in θ."""

    direction_frequency: int
    direction_wave: int
    profile_frequency: int
    profile_wave: int


def count_coefficients(cutoff: int) -> int:
    """Return the number of basis functions of total frequency 1 to `cutoff`."""
    return cutoff**2 + 2 * (cutoff // 2)


@cache
def build_basis_table(cutoff: int) -> IntArray:
    """Return the `Term`s in order of total frequency, as a read-only array of shape (coefficient_count, 4)."""
    terms = []
    for total_frequency in range(1, cutoff + 1):
        profile_wave = SINE if total_frequency % 2 else COSINE
        terms.append(Term(0, COSINE, total_frequency, profile_wave))
        if profile_wave == COSINE:
            terms += [Term(total_frequency, wave, 0, COSINE) for wave in (COSINE, SINE)]
        terms += [
            Term(k, wave, total_frequency - k, profile_wave)
            for wave in (COSINE, SINE)
            for k in range(1, total_frequency)
        ]
    table = np.array(terms, dtype=np.int64)
    table.flags.writeable = False
    return table


def compute_moduli(coefficients: DoubleArray, cutoff: int) -> DoubleArray:
    """Discard the phases in α, which leaves values that are invariant to rotations and flips.

    Parameters
    ----------
    coefficients : array of shape (..., ω² + 2⌊ω/2⌋)
        Fourier coefficients, in the order of `build_basis_table`.
    cutoff : int
        The highest total frequency, ω.

    Returns
    -------
    array of shape (..., ω + ⌊ω/2⌋ + ω(ω − 1)/2)
        The terms that are constant in α, then the modulus of each (cos kα, sin kα) pair.

    Raises
    ------
    InputError
        If the number of coefficients does not match `cutoff`.
    """
    expected_count = count_coefficients(cutoff)
    if coefficients.shape[-1] != expected_count:
        raise InputError(f"cutoff={cutoff} requires {expected_count} coefficients; got {coefficients.shape[-1]}.")
    constants, cosines, sines = (coefficients.take(indices, axis=-1) for indices in _group_terms(cutoff))
    return np.concatenate([constants, np.hypot(cosines, sines)], axis=-1)


@cache
def _group_terms(cutoff: int) -> list[IntArray]:
    """Return the indices of the terms that are constant in α, of the cosines in α, and of the matching sines."""
    frequencies, waves = build_basis_table(cutoff)[:, :2].T
    return [np.flatnonzero(mask) for mask in (frequencies == 0, (frequencies > 0) & (waves == COSINE), waves == SINE)]
