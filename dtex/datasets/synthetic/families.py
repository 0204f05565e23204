"""Define the families of textures, each a height map with three parameters in [0, 1) that vary between classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray
from dtex.datasets.synthetic.noise import NoiseSampler

_TWO_PI = 2 * np.pi


class TextureFamily(NamedTuple):
    """A type of material, with the period in pixels, hue and saturation that its classes vary around."""

    name: str
    generate_pattern: Callable[[NoiseSampler, float, float, float], FloatArray]
    period: float
    hue: float
    saturation: float


def _generate_weave(sampler: NoiseSampler, repeat_length: float, contrast: float, irregularity: float) -> FloatArray:
    u = 1.5 * sampler.u
    v = 1.5 * sampler.v
    threads_per_repeat = 2 + int(3 * repeat_length)
    phase = (np.floor(u) + np.floor(v)) / threads_per_repeat + 0.01
    is_warp_on_top = phase - np.floor(phase) < 0.5
    threads = np.where(is_warp_on_top, np.abs(np.sin(np.pi * u)) + 0.7 * contrast, np.abs(np.sin(np.pi * v)))
    return threads + (0.04 + 0.2 * irregularity) * sampler.sample_smooth_noise(0.6, 4)


def _generate_cells(sampler: NoiseSampler, jitter: float, curvature: float, shade_range: float) -> FloatArray:
    distance, shade = sampler.sample_worley_noise(0.45 + 0.55 * jitter)
    return (0.1 + 0.6 * shade_range) * shade - distance ** (1 + 1.5 * curvature) * 1.6


def _generate_wood(sampler: NoiseSampler, distortion: float, sharpness: float, fibre_contrast: float) -> FloatArray:
    phase = sampler.v + (0.2 + 0.7 * distortion) * sampler.sample_smooth_noise(0.09, 0.3)
    rings = -((phase - np.floor(phase)) ** (1 + 3 * sharpness))
    return rings + (0.05 + 0.2 * fibre_contrast) * sampler.sample_smooth_noise(0.4, 6)


def _generate_spots(sampler: NoiseSampler, size: float, jitter: float, hole_size: float) -> FloatArray:
    distance, size_variation = sampler.sample_worley_noise(0.15 + 0.75 * jitter)
    radius = (0.18 + 0.2 * size) * (0.7 + 0.6 * size_variation)
    hole_radius = radius * (1.3 * hole_size - 0.6)
    spots = np.tanh((radius - distance) * 16) - np.tanh((hole_radius - distance) * 16)
    return 0.15 * sampler.sample_smooth_noise(3) - spots


def _generate_granite(sampler: NoiseSampler, mica_density: float, sharpness: float, roughness: float) -> FloatArray:
    crystals = np.tanh((2 + 8 * sharpness) * sampler.sample_smooth_noise(1.6))
    mica = np.tanh(6 * (sampler.sample_smooth_noise(2.5) - 1.4 + mica_density))
    return 0.5 * crystals - mica + (0.1 + 0.5 * roughness) * sampler.sample_smooth_noise(5)


def _generate_bricks(sampler: NoiseSampler, length: float, mortar_width: float, shade_range: float) -> FloatArray:
    row = np.floor(sampler.v)
    aspect_ratio = 1.3 + 2 * length
    u = sampler.u / aspect_ratio + row / 2
    column = np.floor(u)
    edge_distance = np.minimum((0.5 - np.abs(u - column - 0.5)) * aspect_ratio, 0.5 - np.abs(sampler.v - row - 0.5))
    shade = 1 + (0.3 + 1.2 * shade_range) * sampler.sample_lattice_noise(column, row)
    bricks = shade + 0.15 * sampler.sample_smooth_noise(4)
    return bricks * np.clip((edge_distance - 0.08 * mortar_width) * 10, 0, 1)


def _generate_streaks(sampler: NoiseSampler, length: float, band_contrast: float, cross_contrast: float) -> FloatArray:
    frequency = 0.9 - 0.75 * length
    streaks = sampler.sample_smooth_noise(frequency, 4)
    bands = sampler.sample_smooth_noise(frequency / 3, 1)
    cross_streaks = sampler.sample_smooth_noise(4, frequency)
    return streaks + band_contrast * bands + cross_contrast**2 * cross_streaks


def _generate_marble(sampler: NoiseSampler, vein_width: float, turbulence: float, noise_level: float) -> FloatArray:
    field = sampler.sample_smooth_noise(0.4, 0.7) + (0.1 + 0.35 * turbulence) * sampler.sample_smooth_noise(2)
    veins = np.tanh(np.abs(field) * (4.5 - 3 * vein_width))
    return veins + (0.04 + 0.2 * noise_level) * sampler.sample_smooth_noise(1.3)


def _generate_scales(sampler: NoiseSampler, length: float, ridge_height: float, shade_range: float) -> FloatArray:
    v = sampler.v * (1.7 - 0.8 * length)
    row = np.floor(v)
    # A scale extends from its row into the next, where it occludes that row's scales.
    u = sampler.u + row / 2
    is_occluding = np.hypot(u - np.floor(u) - 0.5, (v - row) / 2) < 0.5
    row = np.where(is_occluding, row, row + 1)
    u = sampler.u + row / 2
    radius = np.hypot(u - np.floor(u) - 0.5, (v - row) / 2)
    scales = 2 * radius + 0.3 * ridge_height * np.cos(radius * (4 * _TWO_PI))
    return scales + 0.6 * shade_range * sampler.sample_lattice_noise(np.floor(u), row)


def _generate_ripples(sampler: NoiseSampler, zigzag_height: float, distortion: float, harmonic: float) -> FloatArray:
    u = sampler.u / 2
    zigzag = 2 * zigzag_height * np.abs(u - np.floor(u) - 0.5)
    phase = sampler.v + zigzag + (0.04 + 0.3 * distortion) * sampler.sample_smooth_noise(0.5)
    waves = np.sin(_TWO_PI * phase) + 0.6 * harmonic * np.sin(2 * _TWO_PI * phase)
    return waves + 0.15 * sampler.sample_smooth_noise(4)


FAMILIES = (
    TextureFamily("weave", _generate_weave, period=13, hue=0.6, saturation=0.25),
    TextureFamily("cells", _generate_cells, period=16, hue=0.25, saturation=0.22),
    TextureFamily("wood", _generate_wood, period=13, hue=0.08, saturation=0.42),
    TextureFamily("spots", _generate_spots, period=16, hue=0.11, saturation=0.42),
    TextureFamily("granite", _generate_granite, period=11, hue=0.03, saturation=0.1),
    TextureFamily("bricks", _generate_bricks, period=13, hue=0.04, saturation=0.38),
    TextureFamily("streaks", _generate_streaks, period=11, hue=0.58, saturation=0.1),
    TextureFamily("marble", _generate_marble, period=16, hue=0.4, saturation=0.1),
    TextureFamily("scales", _generate_scales, period=18, hue=0.5, saturation=0.25),
    TextureFamily("ripples", _generate_ripples, period=12, hue=0.11, saturation=0.25),
)
