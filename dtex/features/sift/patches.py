"""SIFT on separate patches, upright or resampled along each one's dominant gradient direction.

Each SIMD lane holds one patch, so element `i` of a patch or a descriptor is the vector at ``i * LANES``. A patch is a
descriptor's support with one more pixel on each side, for the gradient, in rows that are padded to whole vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.features.sift.dense import (
    CLIP_FRACTION,
    DESCRIPTOR_LENGTH,
    MIN_NORM,
    ORIENTATIONS,
    SPATIAL_BINS,
    compute_octant_angle,
    create_bin_taps,
)
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.shuffles import interpolate_pixels, transpose_block
from dtex.jit.simd import (
    LANES,
    WIDTH,
    allocate_aligned_zeros,
    broadcast_lanes,
    broadcast_scalar,
    compute_sqrt,
    load_lanes,
    load_vector,
    round_up,
    select_greater,
    store_vector,
)


def _build_harmonic_weights() -> FloatArray:
    """Return the (4, 128) weights that give the first two circular harmonics of a descriptor's central gradients."""
    offsets = np.arange(SPATIAL_BINS) - (SPATIAL_BINS - 1) / 2
    spatial_weights = np.exp(-(offsets[:, None] ** 2 + offsets**2) / 2)
    angles = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS
    waves = [wave(frequency * angles) for frequency in (1, 2) for wave in (np.cos, np.sin)]
    return np.stack([np.outer(spatial_weights, wave).ravel() for wave in waves]).astype(np.float32)


_HARMONIC_WEIGHTS = _build_harmonic_weights()


class _Workspace(NamedTuple):
    """Scratch arrays for `LANES` patches. The eight orientations of a pixel or a bin make one long vector."""

    taps: FloatArray
    corners: FloatArray  # the patches' top edges, then their left edges
    crops: FloatArray  # one patch in each row
    pixels: FloatArray  # one row of the patches in each row
    gains: FloatArray  # of the differences, by row and then by column: 0 outside the image, 2 on its edge, otherwise 1
    planes: FloatArray  # the orientations of each pixel in one row
    row_bins: FloatArray  # the spatial bins of each row, filtered along it
    descriptors: FloatArray


@compile_inline_kernel
def _crop_patch(image: FloatArray, top: int, left: int, size: int, crops: FloatArray, lane: int) -> None:
    """Copy one patch to a row of `crops`. Edge pixels are replicated."""
    height, width = image.shape
    stride = crops.shape[1] // size
    for y in range(size):
        row = min(max(top + y, 0), height - 1)
        if 0 <= left <= width - stride:
            for x in range(0, stride, LANES):
                store_vector(crops, (lane * size + y) * stride + x, load_lanes(image, row * width + left + x))
        else:
            for x in range(size):
                column = min(max(left + x, 0), width - 1)
                crops[np.uint64(lane), np.uint64(y * stride + x)] = image[np.uint64(row), np.uint64(column)]


@compile_inline_kernel
def _load_upright_patches(image: FloatArray, work: _Workspace) -> None:
    size = len(work.pixels)
    for lane in range(LANES):
        _crop_patch(image, int(work.corners[0, lane]), int(work.corners[1, lane]), size, work.crops, lane)
    for start in range(0, work.crops.shape[1], LANES):
        transpose_block(work.crops, start, work.crops.shape[1], work.pixels, start * LANES, LANES)
    for axis in range(2):
        for i in range(size):
            coordinates = load_lanes(work.corners, axis * LANES) + i
            edge_distances = min(coordinates, image.shape[axis] - 1 - coordinates)
            gains = select_greater(edge_distances, 0, 1, select_greater(0, edge_distances, 0, 2))
            store_vector(work.gains, (axis * size + i) * LANES, gains)


@compile_inline_kernel
def _load_rotated_patches(image: FloatArray, cosine: Any, sine: Any, work: _Workspace) -> None:
    """Sample the patches bilinearly, each rotated about its centre. Edge pixels are replicated."""
    size = len(work.pixels)
    radius = np.float32(size - 1) / np.float32(2)
    # The second bound is for an axis so long that float32 rounds the first to its last index.
    last_row = min(image.shape[0] - 1.001, (image.shape[0] - 1) * (1 - 1e-7))
    last_column = min(image.shape[1] - 1.001, (image.shape[1] - 1) * (1 - 1e-7))
    for y in range(size):
        middle_rows = load_lanes(work.corners, 0) + radius + cosine * (np.float32(y) - radius)
        middle_columns = load_lanes(work.corners, LANES) + radius - sine * (np.float32(y) - radius)
        offset = broadcast_lanes(-radius)
        for x in range(size):
            # With the bound first, `max` also replaces NaN.
            rows = min(max(0, middle_rows + sine * offset), last_row)
            columns = min(max(0, middle_columns + cosine * offset), last_column)
            store_vector(work.pixels, y * work.pixels.shape[1] + x * LANES, interpolate_pixels(image, rows, columns))
            offset += 1
    for i in range(2 * size):
        store_vector(work.gains, i * LANES, broadcast_lanes(1))


@compile_inline_kernel
def _store_by_sign(planes: FloatArray, start: int, values: Any, signs: Any, positive: int, negative: int) -> None:
    """Store `values` in the orientation `negative` where `signs` is negative, and otherwise in `positive`."""
    store_vector(planes, start + positive * LANES, select_greater(0, signs, 0, values))
    store_vector(planes, start + negative * LANES, select_greater(0, signs, values, 0))


@compile_inline_kernel
def _split_row_by_orientation(work: _Workspace, y: int) -> None:
    """Divide twice each gradient of one row between the nearest axis and the nearest diagonal."""
    size, stride = work.pixels.shape
    row_gains = load_lanes(work.gains, y * LANES)
    for x in range(1, size - 1):
        centre = y * stride + x * LANES
        column_gains = load_lanes(work.gains, (size + x) * LANES)
        is_inside = min(min(row_gains, 1), column_gains)
        dx = (load_lanes(work.pixels, centre + LANES) - load_lanes(work.pixels, centre - LANES)) * column_gains
        dy = (load_lanes(work.pixels, centre + stride) - load_lanes(work.pixels, centre - stride)) * row_gains
        magnitudes = compute_sqrt(dx * dx + dy * dy) * is_inside
        ratios = min(abs(dx), abs(dy)) / max(max(abs(dx), abs(dy)), MIN_NORM)
        start = (x - 1) * WIDTH
        diagonal = magnitudes * compute_octant_angle(ratios)
        axial = magnitudes - diagonal
        _store_by_sign(work.planes, start, select_greater(abs(dy), abs(dx), 0, axial), dx, 0, 4)
        _store_by_sign(work.planes, start, select_greater(abs(dy), abs(dx), axial, 0), dy, 2, 6)
        _store_by_sign(work.planes, start, select_greater(0, dy, 0, diagonal), dx, 1, 3)
        _store_by_sign(work.planes, start, select_greater(0, dy, diagonal, 0), dx, 7, 5)


@compile_inline_kernel
def _filter_orientations(source: FloatArray, start: int, step: int, taps: FloatArray) -> Any:
    """Return the sum of `taps` times the long vectors at `start`, `start + step` and so on."""
    total = broadcast_scalar(0)
    for i in range(len(taps)):
        total += taps[i] * load_vector(source, (start + i * step) * WIDTH)
    return total


@compile_inline_kernel
def _compute_histograms(work: _Workspace, bin_size: int) -> None:
    """Write twice the patches' unnormalised descriptors."""
    for y in range(len(work.pixels) - 2):
        _split_row_by_orientation(work, y + 1)
        for column in range(SPATIAL_BINS):
            histogram = _filter_orientations(work.planes, column * bin_size, 1, work.taps)
            store_vector(work.row_bins, (y * SPATIAL_BINS + column) * WIDTH, histogram)
    for row in range(SPATIAL_BINS):
        for column in range(SPATIAL_BINS):
            first_bin = row * bin_size * SPATIAL_BINS + column
            histogram = _filter_orientations(work.row_bins, first_bin, SPATIAL_BINS, work.taps)
            store_vector(work.descriptors, (row * SPATIAL_BINS + column) * WIDTH, histogram)


@compile_inline_kernel
def _sum_clipped_squares(descriptors: FloatArray, ceilings: Any) -> Any:
    """Return the descriptors' squared norms, with each element limited to its lane's ceiling."""
    total = broadcast_lanes(0)
    for start in range(0, DESCRIPTOR_LENGTH * LANES, WIDTH):
        partial_sum = broadcast_lanes(0)
        for offset in range(0, WIDTH, LANES):
            values = min(load_lanes(descriptors, start + offset), ceilings)
            partial_sum += values * values
        total += partial_sum
    return total


@compile_inline_kernel
def _normalise_descriptors(descriptors: FloatArray, floor: float) -> None:
    """Clip and normalise the descriptors, as `compute_sift` does."""
    norms = compute_sqrt(_sum_clipped_squares(descriptors, broadcast_lanes(np.inf)))
    ceilings = CLIP_FRACTION * norms
    totals = _sum_clipped_squares(descriptors, ceilings)
    gains = select_greater(min(norms, totals), MIN_NORM, min(norms / floor, 1) / compute_sqrt(totals), norms)
    for start in range(0, DESCRIPTOR_LENGTH * LANES, LANES):
        store_vector(descriptors, start, min(load_lanes(descriptors, start), ceilings) * gains)


@compile_inline_kernel
def _estimate_directions(descriptors: FloatArray) -> tuple[Any, Any]:
    """Return the cosine and sine of each upright descriptor's dominant direction, or 1 and 0 if it has none."""
    first_cos = first_sin = second_cos = second_sin = broadcast_lanes(0)
    for i in range(DESCRIPTOR_LENGTH):
        values = load_lanes(descriptors, i * LANES)
        first_cos += values * _HARMONIC_WEIGHTS[0, i]
        first_sin += values * _HARMONIC_WEIGHTS[1, i]
        second_cos += values * _HARMONIC_WEIGHTS[2, i]
        second_sin += values * _HARMONIC_WEIGHTS[3, i]
    # The second harmonic gives the axis, which lines have as well as edges. The first gives its sign.
    major = compute_sqrt(second_cos * second_cos + second_sin * second_sin) + abs(second_cos)
    # Of the two forms of the half angle, take the one that does not cancel.
    cosine = select_greater(0, second_cos, abs(second_sin), major)
    sine = select_greater(0, second_cos, select_greater(0, second_sin, -major, major), second_sin)
    length = compute_sqrt(cosine * cosine + sine * sine)
    divisor = select_greater(0, cosine * first_cos + sine * first_sin, -length, length)
    return select_greater(length, 0, cosine / divisor, 1), select_greater(length, 0, sine / divisor, 0)


def compute_patch_size(bin_size: int) -> int:
    """Return the side of the square of pixels on which a descriptor depends."""
    return SPATIAL_BINS * bin_size + 2 * (bin_size // 2 + 1)


def compute_patch_sift(
    images: FloatArray, tops: IntArray, lefts: IntArray, bin_size: int, floor: float, *, steered: bool
) -> FloatArray:
    """Compute SIFT descriptors on a grid, at a cost that follows their number and not the images' area.

    Parameters
    ----------
    images : float32 array of shape (image_count, height, width)
        Grey values. NaN marks transparent pixels.
    tops, lefts, bin_size, floor
        As in `compute_sift`.
    steered : bool
        Whether to make the descriptors nearly invariant to rotation. Otherwise they are those of `compute_sift`.

    Returns
    -------
    float32 array of shape (image_count, row_count * column_count, 128)
        The descriptors. One that depends on a transparent pixel is NaN.
    """
    return _describe_patches(images, tops, lefts, bin_size, compute_patch_size(bin_size), floor, steered)


@compile_kernel
def _describe_patches(
    images: FloatArray, tops: IntArray, lefts: IntArray, bin_size: int, size: int, floor: float, is_steered: bool
) -> FloatArray:
    stride = round_up(size, LANES)
    work = _Workspace(
        taps=create_bin_taps(bin_size),
        corners=allocate_aligned_zeros(2, LANES),
        crops=allocate_aligned_zeros(LANES, size * stride),
        pixels=allocate_aligned_zeros(size, stride * LANES),
        gains=allocate_aligned_zeros(2, size * LANES),
        planes=allocate_aligned_zeros(size, WIDTH),
        row_bins=allocate_aligned_zeros(size * SPATIAL_BINS, WIDTH),
        descriptors=allocate_aligned_zeros(DESCRIPTOR_LENGTH, LANES),
    )
    margin = (size - SPATIAL_BINS * bin_size) // 2
    count = len(tops) * len(lefts)
    # An image's last vector of patches overruns its descriptors, and the next image's first overwrites the excess.
    descriptors = np.empty((len(images) * count + LANES, DESCRIPTOR_LENGTH), np.float32)
    for image_index in range(len(images)):
        image = images[image_index]
        for first in range(0, count, LANES):
            for lane in range(LANES):
                index = min(first + lane, count - 1)
                work.corners[0, lane] = tops[index // len(lefts)] - margin
                work.corners[1, lane] = lefts[index % len(lefts)] - margin
            _load_upright_patches(image, work)
            for is_last in (not is_steered, True):
                _compute_histograms(work, bin_size)
                _normalise_descriptors(work.descriptors, 2 * floor if is_last else MIN_NORM)
                if is_last:
                    break
                cosine, sine = _estimate_directions(work.descriptors)
                _load_rotated_patches(image, cosine, sine, work)
            start = (image_index * count + first) * DESCRIPTOR_LENGTH
            for i in range(0, DESCRIPTOR_LENGTH, LANES):
                transpose_block(work.descriptors, i * LANES, LANES, descriptors, start + i, DESCRIPTOR_LENGTH)
    return descriptors[: len(images) * count].reshape(len(images), count, DESCRIPTOR_LENGTH)
