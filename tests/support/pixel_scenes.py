"""Synthetic scenes with a known class for each pixel, and strokes inside them."""

import numpy as np

from dtex.datasets.synthetic import generate_texture

#: Settings that leave validation nothing to choose.
FIXED_SETTINGS = {"context": 8, "smoothing": 6, "oriented": True}


def generate_scene(sample_index, height=96, width=128):
    """Return an RGB image of two textures that meet along a wave, and its mask with the values 1 and 2."""
    ys, xs = np.indices((height, width))
    mask = np.where(xs % 256 < 64 + 12 * np.sin(ys / 14 + sample_index), 1, 2).astype(np.uint8)
    first, second = (
        generate_texture(class_index, sample_index, height=height, width=width, variation=0.2) for class_index in (0, 3)
    )
    return np.where(mask[..., None] == 1, first, second), mask


def draw_strokes(mask):
    """Return `mask` on three short horizontal strokes in each half of a scene of the default size, and 0 elsewhere."""
    strokes = np.zeros_like(mask)
    for y in (15, 45, 75):
        for columns in (slice(8, 40), slice(88, 120)):
            strokes[y : y + 3, columns] = mask[y : y + 3, columns]
    return strokes


def generate_cracked_surface(seed, size=96):
    """Return a noisy grey image with dark lines one pixel wide, and its mask, which is 2 on them and 1 elsewhere."""
    generator = np.random.default_rng(seed)
    mask = np.ones((size, size), np.uint8)
    for start in generator.permutation(np.arange(10, size - 10, 20))[:3]:
        ys = start + np.cumsum(generator.integers(-1, 2, size)) // 2
        mask[np.clip(ys, 0, size - 1), np.arange(size)] = 2
    return (generator.normal(0.6, 0.03, mask.shape) - 0.25 * (mask == 2)).astype(np.float32), mask
