"""Preparing images with transparent (NaN) pixels, so that feature extractors can use the opaque remainder."""

import cv2
import numpy as np
lazy from scipy.ndimage import distance_transform_edt

from dtex.array_types import BoolArray, FloatArray

_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


def has_transparency(pixels: FloatArray) -> bool:
    """Return whether any pixel is NaN."""
    return bool(np.isnan(pixels.min()))


def compute_transparency_mask(pixels: FloatArray) -> BoolArray:
    """Return the (height, width) mask of transparent pixels, which are NaN in every channel."""
    return np.isnan(np.atleast_3d(pixels)[..., 0])


def fill_thin_holes(pixels: FloatArray) -> FloatArray:
    """Replace each transparent pixel outside every transparent 3×3 square with the mean of its opaque neighbours.

    One NaN invalidates every descriptor that covers it, so a few scattered pixels would leave none.
    `pixels` is not modified.
    """
    if not has_transparency(pixels):
        return pixels
    mask = compute_transparency_mask(pixels).view(np.uint8)
    rows, columns = np.nonzero(cv2.morphologyEx(mask, cv2.MORPH_TOPHAT, _NEIGHBOURHOOD))
    if not len(rows):
        return pixels
    totals = np.zeros((len(rows), *pixels.shape[2:]), np.float32)
    counts = np.zeros_like(totals)
    for row_offset, column_offset in np.argwhere(_NEIGHBOURHOOD) - 1:
        neighbour_rows = np.clip(rows + row_offset, 0, pixels.shape[0] - 1)
        neighbour_columns = np.clip(columns + column_offset, 0, pixels.shape[1] - 1)
        neighbours = pixels[neighbour_rows, neighbour_columns]
        totals += np.nan_to_num(neighbours)
        counts += ~np.isnan(neighbours)
    filled = pixels.copy()
    filled[rows, columns] = totals / counts
    return filled


def crop_opaque_region(block: FloatArray, height: int, width: int) -> FloatArray:
    """Return the `height`×`width` crop of `block` whose offset along each axis maximises the opaque pixel count."""
    opaque = ~compute_transparency_mask(block)
    top = _find_densest_offset(opaque.sum(axis=1), height)
    left = _find_densest_offset(opaque[top : top + height].sum(axis=0), width)
    return block[top : top + height, left : left + width]


def _find_densest_offset(counts: np.ndarray, length: int) -> int:
    """Return the start of the `length` consecutive `counts` with the largest sum."""
    cumulative = np.cumulative_sum(counts, include_initial=True)
    return int(np.argmax(cumulative[length:] - cumulative[:-length]))


def measure_opaque_patch_fraction(pixels: FloatArray, size: int) -> float:
    """Return the fraction of the `size`×`size` patches of `pixels` that contain no transparent pixel."""
    if not has_transparency(pixels):
        return 1.0
    mask = compute_transparency_mask(pixels).view(np.uint8)
    dilated = cv2.dilate(mask, np.ones((size, size), np.uint8), anchor=(0, 0))
    return float(np.mean(dilated[: len(mask) - size + 1, : mask.shape[1] - size + 1] == 0))


def fill_by_reflection(pixels: FloatArray) -> None:
    """Replace every transparent pixel, in place, with its mirror image about the nearest opaque pixel.

    Each pass extends the opaque area, which the next pass reflects again. At least one pixel must be opaque.
    """
    mask = compute_transparency_mask(pixels)
    while mask.any():
        nearest = distance_transform_edt(mask, return_distances=False, return_indices=True)[:, mask]
        offsets = nearest - np.nonzero(mask)
        # The axis is the edge of the nearest opaque pixel, so its transparent neighbours always get a value.
        sources = nearest + offsets - np.sign(offsets)
        is_inside = ((sources >= 0) & (sources < np.reshape(mask.shape, (2, 1)))).all(axis=0)
        rows, columns = np.argwhere(mask)[is_inside].T
        pixels[rows, columns] = pixels[*sources[:, is_inside]]
        mask = compute_transparency_mask(pixels)
