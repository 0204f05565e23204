"""From an image to the grid of a backbone's patch tokens."""

from itertools import pairwise

import cv2
import numpy as np
lazy import torch

from dtex.array_types import BoolArray, FloatArray, NamedArrays
from dtex.config.views import BackboneSettings
from dtex.errors import DamagedError
from dtex.features.backbone.files import check_installed
from dtex.features.grid import compute_cell_edges
from dtex.features.transparency import compute_transparency_mask, fill_by_reflection
lazy from dtex.features.backbone.network import Backbone, load_backbone

_MAX_PATCHES_PER_PASS = 24  # along a side, because attention's cost grows with the square of the tokens
_DENSE_MARGIN = 2  # patches of context around a tile of a dense grid
_MIN_OPAQUE_FRACTION = 0.75  # of a patch


def load_recorded_backbone(settings: BackboneSettings, learned: NamedArrays) -> Backbone:
    """Return the backbone that `learned`, the result of `identify_backbone`, records. A process loads it once."""
    check_installed()
    shapes = {name: array.shape for name, array in learned.items() if name != "revision"}
    if shapes != {"digest": (32,), "pixels": (2, 3)}:
        raise DamagedError("The model does not record its backbone's weights; train it again.")
    revision = learned["revision"].tobytes().hex() if "revision" in learned else None
    digest = learned["digest"].tobytes()
    return load_backbone(settings.backbone, revision, digest, settings.depths, settings.precision)


def prepare_pixels(backbone: Backbone, image: FloatArray, statistics: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return normalised RGB pixels whose sides are multiples of a patch, and whether each patch is opaque.

    `statistics`, of shape (2, 3), is the mean and standard deviation of the backbone's input.
    """
    patch_size = backbone.patch_size
    row_count, column_count = (max(backbone.min_patch_count, round(size / patch_size)) for size in image.shape[:2])
    size = (column_count * patch_size, row_count * patch_size)
    resized = cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)
    pixels = np.atleast_3d(resized).astype(np.float32, copy=False)
    is_opaque = ~compute_transparency_mask(pixels)
    if is_opaque.any():
        # Every token attends to the holes too, and would describe a flat filling's outline as an object.
        fill_by_reflection(pixels)
    else:
        pixels[:] = 0
    opaque_fractions = is_opaque.reshape(row_count, patch_size, column_count, patch_size).mean(axis=(1, 3))
    mean, standard_deviation = statistics
    return (pixels - mean) / standard_deviation, opaque_fractions >= _MIN_OPAQUE_FRACTION


def compute_tiled_tokens(backbone: Backbone, pixels: FloatArray, *, class_token: bool, margin: int = 0) -> torch.Tensor:
    """Return the tokens of prepared images, which pass through the network in tiles if they are large.

    Parameters
    ----------
    backbone : Backbone
    pixels : float32 array of shape (image_count, height, width, 3)
    class_token : bool
        Whether to append its tile's class token to each token.
    margin : int, default=0
        The patches around a tile that the network sees, and whose tokens are discarded.

    Returns
    -------
    float32 tensor of shape (image_count, row_count, column_count, feature_count)
        On the network's device.
    """
    row_spans, column_spans = (_divide_axis(size, backbone.patch_size, margin) for size in pixels.shape[1:3])
    strips = []
    for pixel_rows, token_rows in row_spans:
        tiles = []
        for pixel_columns, token_columns in column_spans:
            tokens = backbone.compute_tokens(pixels[:, pixel_rows, pixel_columns], class_token=class_token)
            tiles.append(tokens[:, token_rows, token_columns])
        strips.append(torch.cat(tiles, dim=2))
    return torch.cat(strips, dim=1)


def _divide_axis(size: int, patch_size: int, margin: int) -> list[tuple[slice, slice]]:
    """Return each tile's pixels along an axis, with its margin, and which of its tokens are inside the margin."""
    patch_count = size // patch_size
    tile_count = -(-(patch_count - 2 * margin) // (_MAX_PATCHES_PER_PASS - 2 * margin))
    spans = []
    for start, stop in pairwise(compute_cell_edges(patch_count, max(1, tile_count))):
        padded_start = max(0, start - margin)
        pixel_span = slice(padded_start * patch_size, (stop + margin) * patch_size)
        spans.append((pixel_span, slice(start - padded_start, stop - padded_start)))
    return spans


def compute_token_grid(image: FloatArray, settings: BackboneSettings, learned: NamedArrays) -> FloatArray:
    """Compute a token for each patch of an image, at the image's own resolution.

    Parameters
    ----------
    image : float32 array of shape (height, width) or (height, width, 3)
        Grey or RGB values from 0 to 1. NaN marks transparent pixels, which are filled by reflection.
    settings : BackboneSettings
        Its `backbone`, `depths`, `class_token` and `precision` are used.
    learned : dict of str to array
        The result of `identify_backbone`.

    Returns
    -------
    float32 array of shape (row_count, column_count, feature_count)
        The cells divide the image evenly, and each is about one patch. Each depth's part of a token has mean 0 and
        variance 1.
    """
    backbone = load_recorded_backbone(settings, learned)
    pixels, _ = prepare_pixels(backbone, image, learned["pixels"])
    tokens = compute_tiled_tokens(backbone, pixels[None], class_token=settings.class_token, margin=_DENSE_MARGIN)
    return tokens[0].cpu().numpy()
