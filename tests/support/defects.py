"""Synthetic good images, and defects to put in them."""

import numpy as np
from scipy.ndimage import gaussian_filter

SIZE = 96


def generate_surface(seed, shape=(SIZE, SIZE), sigma=(0.8, 2.0)):
    """Return filtered noise as 8-bit grey. Its statistics are the same everywhere, and `sigma` sets its grain."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma, mode="wrap")
    return np.clip(128 + 130 * np.sqrt(np.prod(sigma)) * noise / 2, 0, 255).astype(np.uint8)


def tint_surface(image):
    """Return a grey image as brown RGB."""
    return (image[..., None] * [1.0, 0.8, 0.6]).astype(np.uint8)


def add_spot(image, x, y, radius=6):
    """Return a copy with a dark disc, and the disc's mask."""
    rows, columns = np.indices(image.shape[:2])
    mask = np.hypot(columns - x, rows - y) <= radius
    defective_image = image.copy()
    defective_image[mask] //= 4
    return defective_image, mask
