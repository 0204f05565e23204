"""Perceptual hashes that identify copies of an image, even after resizing, recompression or a change of exposure."""

from collections.abc import Sequence

import cv2
import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.features.greyscale import convert_to_grey

_THUMBNAIL_SIZE = 32
_FREQUENCIES = sorted(np.ndindex(_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), key=lambda index: index[0] ** 2 + index[1] ** 2)
# The lowest frequencies are the illumination, which different photographs share.
_FREQUENCY_BAND: np.ndarray = np.array(_FREQUENCIES[16:272]).T
_BIT_COUNT = _FREQUENCY_BAND.shape[1]
_MAX_HAMMING_DISTANCE = 40  # unrelated images differ in 128 ± 8 bits
_WINDOW_SIZE = 32
_MISS_PROBABILITY = 1e-3  # for a pair at the largest distance; nearer pairs are missed far less often


def compute_fingerprint(image: FloatArray) -> bytes:
    """Return the signs of an image's low-frequency cosine coefficients.

    Parameters
    ----------
    image : float32 array of shape (height, width) or (height, width, 3)
        Grey or RGB values from 0 to 1. NaN marks transparent pixels.

    Returns
    -------
    bytes
        256 packed bits. Empty for a flat or purely striped image, whose coefficients are too small to identify it.
    """
    thumbnail = cv2.resize(image, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    grey = convert_to_grey(thumbnail)  # type: ignore[arg-type]
    coefficients = cv2.dct(np.nan_to_num(grey, nan=0.5))[*_FREQUENCY_BAND]
    if np.median(np.abs(coefficients)) > 1e-5:
        return np.packbits(coefficients > 0).tobytes()
    return b""


def find_near_duplicates(fingerprints: Sequence[bytes]) -> list[tuple[int, int, float]]:
    """Pair each image that is a copy of an earlier one with the nearest such image.

    Fingerprints are sorted by random subsets of their bits, and each is compared with those that follow it closely
    (Charikar, 2002). The time grows as about the 1.25th power of their number.

    Parameters
    ----------
    fingerprints : sequence of bytes
        The results of `compute_fingerprint`. Empty fingerprints match nothing.

    Returns
    -------
    list of (int, int, float)
        The earlier index, the later index and the fraction of equal bits, in order of the later index.
    """
    image_indices = np.flatnonzero([bool(fingerprint) for fingerprint in fingerprints])
    packed = np.frombuffer(b"".join(fingerprints), np.uint8).reshape(-1, _BIT_COUNT // 8)
    # Equal fingerprints would fill a window, and hide the other neighbours.
    _, first_positions, inverse = np.unique(packed, axis=0, return_index=True, return_inverse=True)
    distinct_positions = np.sort(first_positions)
    distances = np.zeros(len(packed), np.int64)
    nearest_positions = first_positions[inverse]
    distances[distinct_positions], nearest = _find_nearest_earlier(packed[distinct_positions])
    nearest_positions[distinct_positions] = distinct_positions[nearest]
    return [
        (int(image_indices[nearest_positions[position]]), int(image_indices[position]), 1 - int(distance) / _BIT_COUNT)
        for position, distance in enumerate(distances)
        if distance <= _MAX_HAMMING_DISTANCE
    ]


def _count_orderings(count: int) -> int:
    """Two rows share a window if they agree in the leading bits, whose number grows with `count`."""
    if count <= _WINDOW_SIZE:
        return 1
    hit_probability = (1 - _MAX_HAMMING_DISTANCE / _BIT_COUNT) ** (np.log2(count / _WINDOW_SIZE) + 1)
    return int(np.log(_MISS_PROBABILITY) / np.log1p(-hit_probability)) + 1


def _find_nearest_earlier(packed: np.ndarray) -> tuple[IntArray, IntArray]:
    """Return each row's Hamming distance to its nearest earlier duplicate and that row, or `_BIT_COUNT` and 0."""
    count = len(packed)
    bits = np.unpackbits(packed, axis=1)
    words = packed.view(np.uint64).T
    generator = np.random.default_rng(0)
    best_keys = np.full(count, _BIT_COUNT * count)  # distance × count + row, so that the minimum is the nearest
    for _ in range(_count_orderings(count)):
        prefixes = np.packbits(bits.take(generator.permutation(_BIT_COUNT)[:32], axis=1), axis=1).view(">u4")
        order = np.argsort(prefixes.ravel(), kind="stable")
        sorted_words = words.take(order, axis=1)
        for offset in range(1, min(_WINDOW_SIZE, count)):
            differences = sorted_words[:, offset:] ^ sorted_words[:, :-offset]
            distances = np.bitwise_count(differences).sum(axis=0, dtype=np.int16)
            matches = np.flatnonzero(distances <= _MAX_HAMMING_DISTANCE)
            earlier, later = np.sort([order[matches], order[matches + offset]], axis=0)
            np.minimum.at(best_keys, later, distances[matches].astype(np.int64) * count + earlier)
    return np.divmod(best_keys, max(count, 1))
