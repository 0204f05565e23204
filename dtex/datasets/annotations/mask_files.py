"""Open a mask's file as raw values. A palette's indices are kept, where an image's would become colours."""

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
lazy import tifffile
lazy from PIL import BmpImagePlugin, GifImagePlugin, Image, PngImagePlugin

from dtex.images import files, formats
from dtex.images.chunks import Band, ChunkedImage, Level
from dtex.images.codecs.raster import open_raster
from dtex.images.errors import convert_decoding_errors
from dtex.images.geometry import Box, Shape
from dtex.images.samples import RawImage
from dtex.io.byte_ranges import RangeReader, open_stream
lazy from dtex.images.codecs.ome_zarr import open_ome_zarr
lazy from dtex.images.codecs.tiff import open_tiff
lazy from dtex.images.codecs.tiff_planes import create_planes

_PALETTE_SIZE = 256


class MaskSource(NamedTuple):
    """An open mask.

    Attributes
    ----------
    shape : tuple of int
    read_samples : callable
        Returns the samples in a box.
    palette : ndarray of uint8, shape (colour_count, 4), or None
        The RGBA colour of each index, if the samples are indices.
    is_lossy : bool
        Whether the format does not preserve values.
    """

    shape: Shape
    read_samples: Callable[[Box], RawImage]
    palette: np.ndarray | None = None
    is_lossy: bool = False


@contextlib.contextmanager
def open_mask(path: str) -> Iterator[MaskSource]:
    """Open a file in any image format. Raise UnreadableImageError with the reason alone."""
    if formats.is_zarr_name(path):
        image, _ = open_ome_zarr(path, None)
        yield MaskSource(image.level_shapes[0], image.read_samples)
        return
    with contextlib.closing(files.open_image_file(path)) as reader:
        format_name = formats.identify_supported_format(reader.read_range(0, formats.SIGNATURE_LENGTH), path)
        yield _open_tiff_mask(reader) if format_name == "TIFF" else _open_raster_mask(reader, format_name)


def _open_tiff_mask(reader: RangeReader) -> MaskSource:
    image = open_tiff(reader, None)
    with convert_decoding_errors("TIFF"), tifffile.TiffFile(open_stream(reader)) as file:
        page = file.pages.first
        if page.photometric != tifffile.PHOTOMETRIC.PALETTE or page.colormap is None:
            return MaskSource(image.level_shapes[0], image.read_samples)
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        palette = np.column_stack([colours, np.full(len(colours), 255)]).astype(np.uint8)
        image = ChunkedImage([Level([Band(create_planes(reader, page)[0], 0)])], RawImage)
    return MaskSource(image.level_shapes[0], image.read_samples, palette)


def _open_raster_mask(reader: RangeReader, format_name: str) -> MaskSource:
    content = files.read_content(reader)
    encoded_image = open_raster(content, format_name, None)  # checks the size
    with convert_decoding_errors(format_name):
        image = _open_with_pillow(content, format_name)
        if image is not None and image.mode == "P":
            indices = np.atleast_3d(np.asarray(image))
            return MaskSource((image.height, image.width), RawImage(indices).crop_box, _read_palette(image))
    return MaskSource(encoded_image.shape, encoded_image.decode().crop_box, is_lossy=format_name == "JPEG")


def _open_with_pillow(content: bytes, format_name: str) -> Image.Image | None:
    """Open a format that can have a palette. `Image.open` would apply a lower size limit than dtex's."""
    image_classes: dict[str, Callable[[io.BytesIO], Image.Image]] = {
        "PNG": PngImagePlugin.PngImageFile,
        "GIF": GifImagePlugin.GifImageFile,
        "BMP": BmpImagePlugin.BmpImageFile,
    }
    return image_classes[format_name](io.BytesIO(content)) if format_name in image_classes else None


def _read_palette(image: Image.Image) -> np.ndarray:
    image.apply_transparency()
    colours = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
    palette = np.full((_PALETTE_SIZE, 4), (0, 0, 0, 255), np.uint8)
    palette[: len(colours)] = colours
    return palette
