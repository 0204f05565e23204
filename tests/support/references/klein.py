"""The Klein-bottle descriptor one patch at a time, with explicit angles and no optimisation."""

from itertools import product
from math import atan2, cos, hypot, pi, sin, sqrt

import numpy as np


def compute_pixel_centres(size):
    """Return the coordinates x and y of each pixel of a patch that covers [−1, 1]², with y upwards."""
    steps = (2 * np.arange(size) + 1 - size) / size
    return np.meshgrid(steps, -steps)


def build_model_patch(alpha, theta, size):
    x, y = compute_pixel_centres(size)
    t = cos(alpha) * x + sin(alpha) * y
    return cos(theta) * t / 2 + sin(theta) * sqrt(3) / 4 * (t**2 + 1 / (3 * size**2))


def compute_contrast(patch):
    return sqrt(np.sum(np.diff(patch, axis=0) ** 2) + np.sum(np.diff(patch, axis=1) ** 2))


def compute_gradient_sums(patch):
    size = len(patch)
    gx, gy = np.empty((2, size, size))
    for row, column in product(range(size), repeat=2):
        i = min(max(row, 1), size - 2)
        j = min(max(column, 1), size - 2)
        (nw, north, ne), (west, centre, east), (sw, south, se) = patch[i - 1 : i + 2, j - 1 : j + 2].tolist()
        hxx = east - 2 * centre + west
        hyy = north - 2 * centre + south
        hxy = (ne - nw - se + sw) / 4
        gx[row, column] = (east - west) / 2 + hxx * (column - j) + hxy * (i - row)
        gy[row, column] = (north - south) / 2 + hxy * (column - j) + hyy * (i - row)
    x, y = compute_pixel_centres(size)
    return np.sum([gx * gx, gy * gy, gx * gy, gx, gy, x * gx, y * gy, y * gx + x * gy], axis=(1, 2))


def project_patch(patch):
    """Return the direction α, the profile θ and the closeness ρ, or None if the patch is rejected."""
    size = len(patch)
    jxx, jyy, jxy, sx, sy, mxx, myy, mxy = compute_gradient_sums(patch)
    if hypot(jxx - jyy, 2 * jxy) <= 1e-9 * (jxx + jyy):
        return None
    alpha = atan2(2 * jxy, jxx - jyy) / 2
    a = cos(alpha)
    b = sin(alpha)
    kappa = 1 - 1 / size**2
    slope = (a * sx + b * sy) / size
    bar = sqrt(3) * (a * a * mxx + b * b * myy + a * b * mxy) / size
    closeness = sqrt((slope**2 + bar**2 / kappa) / (jxx + jyy))
    return (alpha, atan2(bar / kappa, slope), closeness) if closeness >= max(2 ** (1 - size), 1e-9) else None


def evaluate_basis(alpha, theta, cutoff):
    values = []
    for total_frequency in range(1, cutoff + 1):
        profile = sin if total_frequency % 2 else cos
        values.append(sqrt(2) * profile(total_frequency * theta))
        if total_frequency % 2 == 0:
            values += [sqrt(2) * cos(total_frequency * alpha), sqrt(2) * sin(total_frequency * alpha)]
        values += [2 * cos(k * alpha) * profile((total_frequency - k) * theta) for k in range(1, total_frequency)]
        values += [2 * sin(k * alpha) * profile((total_frequency - k) * theta) for k in range(1, total_frequency)]
    return np.array(values)


def sum_patches(patches, cutoff, threshold=0.01):
    """Return the accepted and valid patch counts, the sum of the log contrasts, and the sums of the basis."""
    totals = np.zeros(3 + len(evaluate_basis(0, pi, cutoff)))
    for patch in patches:
        if np.isnan(patch).any():
            continue
        totals[1:3] += 1, np.log(compute_contrast(patch) + 0.01)
        if compute_contrast(patch) < threshold:
            continue
        point = project_patch(patch)
        if point is not None:
            totals[0] += 1
            totals[3:] += evaluate_basis(*point[:2], cutoff)
    return totals
