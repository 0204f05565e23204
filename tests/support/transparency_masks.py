"""Patterns of transparent pixels."""

import numpy as np

MASK_NAMES = ("pixel", "scattered", "holes", "vignette", "disc", "corner")


def apply_mask(image, mask_name):
    """Return a copy of a float image with NaN in the named pattern. `disc` and `corner` leave a quarter opaque."""
    height, width = image.shape[:2]
    rows, columns = np.indices((height, width))
    y = (rows + 0.5) / height
    x = (columns + 0.5) / width
    radius = np.hypot(y - 0.5, x - 0.5)
    generator = np.random.default_rng(0)
    masks = {
        "pixel": (rows == height // 2) & (columns == width // 2),
        "scattered": generator.random((height, width)) < 0.02,
        "holes": np.any([np.hypot(y - hole_y, x - hole_x) < 0.06 for hole_y, hole_x in generator.random((6, 2))], 0),
        "vignette": radius > 0.5,
        "disc": radius > 0.28,
        "corner": (y > 0.5) | (x > 0.5),
    }
    masked = image.copy()
    masked[masks[mask_name]] = np.nan
    return masked
