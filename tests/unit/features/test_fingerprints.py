import numpy as np
import pytest
from support.images import convert_array

from dtex.datasets.synthetic import generate_texture
from dtex.features.fingerprints import compute_fingerprint, find_near_duplicates


def test_only_downscaled_low_contrast_copy_is_near_duplicate():
    images = [convert_array(generate_texture(*indices)).pixels for indices in np.ndindex(10, 4)]
    downscaled = images[7].reshape(64, 2, 64, 2, -1).mean(axis=(1, 3))
    images.append(convert_array(0.1 + 0.8 * downscaled).pixels)
    images += [np.zeros((40, 40), np.float32), np.ones((40, 40), np.float32)]
    pairs = find_near_duplicates([compute_fingerprint(image) for image in images])
    assert [pair[:2] for pair in pairs] == [(7, 40)]


@pytest.mark.parametrize("count", [0, 1, 20, 3000])
def test_search_equals_comparison_of_all_pairs(count):
    generator = np.random.default_rng(count)
    bits = generator.integers(0, 2, (count, 256)).astype(bool)
    for index in range(1, count, 5):
        bits[index] = bits[generator.integers(index)] ^ (generator.permutation(256) < generator.integers(50))
    signs = 2 * bits.astype(np.float32) - 1
    distances = np.where(np.tri(count, k=-1), (256 - signs @ signs.T) / 2, 256)
    expected = [(row.argmin(), index, 1 - row.min() / 256) for index, row in enumerate(distances) if row.min() <= 40]
    assert find_near_duplicates([np.packbits(row).tobytes() for row in bits]) == expected
