"""Render a height map as an image, with lighting, sensor noise and colour."""

import colorsys

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dtex.array_types import FloatArray

_GREY_LEVELS = np.linspace(0, 1, 256)[:, np.newaxis]


def render_intensities(pattern: FloatArray, relief: float, variation: float, rng: Generator) -> NDArray[np.uint8]:
    """Shade `pattern` as both albedo and height under uneven directional light, then add sensor noise."""
    standardised_pattern = (pattern - pattern.mean()) / (pattern.std() + 1e-6)
    height_map = cv2.GaussianBlur(standardised_pattern, (3, 3), 0.55)

    light_azimuth = 1 + variation * rng.uniform(-0.8, 0.8)
    gradient_weight = 0.05 + 0.15 * relief
    light_x = gradient_weight * np.cos(light_azimuth)
    light_y = gradient_weight * np.sin(light_azimuth)
    shading_kernel = np.array([[0, -light_y, 0], [-light_x, 0.35, light_x], [0, light_y, 0]], dtype=np.float32)
    contrast = 0.5 * 2 ** (variation * rng.uniform(-0.25, 0.25))
    intensities = 0.55 + contrast * cv2.filter2D(height_map, -1, shading_kernel)

    corner_exposures = 2 ** (variation * (rng.uniform(-0.2, 0.2) + rng.uniform(-0.15, 0.15, (2, 2))))
    intensities *= cv2.resize(corner_exposures.astype(np.float32), pattern.shape[::-1])

    noise_amplitude = variation * rng.uniform(0.03, 0.1)
    intensities += noise_amplitude * (rng.random(pattern.shape, dtype=np.float32) - 0.5)
    return np.clip(intensities * 255, 0, 255).astype(np.uint8)


def apply_tint(intensities: NDArray[np.uint8], hue: float, saturation: float) -> NDArray[np.uint8]:
    """Convert `intensities` to RGB with a colour map from near black through the tint to near white."""
    tint = np.array(colorsys.hls_to_rgb(hue, 0.5, saturation))
    colours = 0.04 + 0.92 * (_GREY_LEVELS + 4 * _GREY_LEVELS * (1 - _GREY_LEVELS) * (tint - 0.5))
    colour_map = np.clip(colours * 255, 0, 255).astype(np.uint8).reshape(256, 1, 3)
    return np.asarray(cv2.applyColorMap(intensities, colour_map), dtype=np.uint8)
