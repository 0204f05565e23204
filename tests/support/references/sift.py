"""Dense SIFT, one histogram bin at a time."""

import numpy as np
from scipy.ndimage import map_coordinates


def compute_descriptor(image, top, left, bin_size, floor):
    dy, dx = np.gradient(image.astype(np.float64))
    magnitude = np.hypot(dy, dx)
    direction = np.arctan2(dy, dx) / (np.pi / 4)
    rows, columns = np.indices(image.shape)
    descriptor = np.zeros((4, 4, 8))
    for i, j, k in np.ndindex(4, 4, 8):
        centre = np.array([top, left]) + np.array([i, j]) * bin_size + (bin_size - 1) / 2
        spatial_weights = np.maximum(1 - abs(rows - centre[0]) / bin_size, 0)
        spatial_weights = spatial_weights * np.maximum(1 - abs(columns - centre[1]) / bin_size, 0)
        orientation_weights = np.maximum(1 - abs((direction - k + 4) % 8 - 4), 0)
        descriptor[i, j, k] = np.sum(magnitude * spatial_weights * orientation_weights) / bin_size**2
    norm = np.linalg.norm(descriptor)
    clipped = np.minimum(descriptor.ravel() / norm, 0.2)
    return clipped / np.linalg.norm(clipped) * min(1, norm / floor)


def compute_steered_descriptor(image, top, left, bin_size, floor):
    upright = compute_descriptor(image, top, left, bin_size, floor).reshape(4, 4, 8)
    offsets = np.arange(4) - 1.5
    histogram = np.einsum("ij,ijk->k", np.exp(-(offsets[:, None] ** 2 + offsets**2) / 2), upright)
    first, second = np.fft.ifft(histogram)[1:3]
    direction = np.exp(0.5j * np.angle(second))
    direction *= np.sign((first / direction).real)
    margin = bin_size // 2 + 1
    steps = np.arange(4 * bin_size + 2 * margin) - margin - (4 * bin_size - 1) / 2
    points = (steps + 1j * steps[:, None]) * direction + complex(left, top) + (4 * bin_size - 1) / 2 * (1 + 1j)
    coordinates = [points.imag.clip(0, len(image) - 1.001), points.real.clip(0, image.shape[1] - 1.001)]
    return compute_descriptor(map_coordinates(image, coordinates, order=1), margin, margin, bin_size, floor)
