"""Open images from files, bytes and arrays.

An image is a C-contiguous float32 array from 0 to 1, of shape (height, width) for grey or
(height, width, 3) for RGB. Transparent pixels are NaN.
"""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from dtex.array_types import FloatArray
from dtex.config.channels import Channels, parse_channels
from dtex.errors import UnreadableImageError
from dtex.images import files, formats
from dtex.images.chunks import MAX_CHUNK_BYTES, ChunkedImage
from dtex.images.files import ContentIdentity
from dtex.images.geometry import Box
from dtex.images.image_source import ImageSource as ImageSource
from dtex.images.image_source import RegionImageSource, WholeImageSource
from dtex.images.normalisation import ImageProfile
from dtex.images.samples import MAX_PIXELS, EncodedImage, check_size, create_raw_image
from dtex.images.value_range import DEFAULT_NORMALISATION, Normalisation
from dtex.io import paths
from dtex.io.byte_ranges import MemoryReader, RangeReader
lazy from dtex.images.codecs.ome_zarr import open_ome_zarr
lazy from dtex.images.codecs.raster import open_raster
lazy from dtex.images.codecs.tiff import open_tiff

# A TIFF file above either size is read by region.
MAX_WHOLE_TIFF_PIXELS = 1 << 24
MAX_WHOLE_TIFF_BYTES = 1 << 28
_MAX_HASHED_PIXELS = 1 << 26  # stored models hold the digests of entire camera and scanner files


def open_image(
    path: str,
    normalisation: Normalisation = DEFAULT_NORMALISATION,
    *,
    channels: Channels | None = None,
    profile: ImageProfile | None = None,
    prefers_regions: bool = False,
    chunk_cache_bytes: int = 0,
) -> ImageSource:
    """Open an image without decoding it.

    Parameters
    ----------
    path : str
        A file or an OME-Zarr directory, local or at an fsspec URL. Glob characters in it are literal.
    normalisation : Normalisation, optional
        How samples of more than 8 bits are scaled. By default, by the image's own value range.
    channels : tuple of int, optional
        The one or three bands to read, from 1.
    profile : ImageProfile, optional
        The profile that an earlier source measured for this image and these channels.
    prefers_regions : bool, optional
        Whether a small TIFF file is also read by region.
    chunk_cache_bytes : int, optional
        The size of the cache of decoded chunks. With 0, it is 128 MB or, for wide strips, up to 384 MB.

    Returns
    -------
    ImageSource

    Raises
    ------
    UnreadableImageError
        With the reason alone, if the file cannot be opened. Damage may only be found when pixels are read.
    """
    name = paths.strip_query(paths.split_chain(path)[0])
    image: ChunkedImage | EncodedImage
    with ExitStack() as stack:
        if formats.is_in_zarr(name):
            image, identity = open_ome_zarr(path, channels)
        else:
            reader = stack.enter_context(closing(files.open_image_file(path)))
            image, identity = _open_file(reader, name, channels, prefers_regions)
        if chunk_cache_bytes and isinstance(image, ChunkedImage):
            image.resize_cache(chunk_cache_bytes)
        return _create_source(image, identity, normalisation, profile, stack.pop_all().close)


def open_array(
    array: ArrayLike, normalisation: Normalisation = DEFAULT_NORMALISATION, *, channels: Channels | None = None
) -> ImageSource:
    """Wrap an array as a source, which follows the same rules as a file, and whose `digest` is empty.

    Parameters
    ----------
    array : array-like of shape (height, width) or (height, width, 1, 3 or 4)
        Grey, RGB or RGBA values of any real type. NaN and masked pixels are transparent. It is not modified.
    normalisation : Normalisation, optional
        How samples of more than 8 bits are scaled. By default, by the image's own value range.
    channels : tuple of int, optional
        The one or three bands to use, from 1. The last axis may then have any length.

    Returns
    -------
    ImageSource

    Raises
    ------
    UnreadableImageError
        With the reason alone, if `array` is empty or has another shape.
    """
    try:
        samples = np.asarray(array)
        if np.ma.is_masked(array):
            samples = np.where(np.ma.getmaskarray(array), np.nan, samples)
    except (TypeError, ValueError) as error:
        raise UnreadableImageError("the values do not form a rectangular array of numbers") from error
    has_usual_bands = samples.ndim == 3 and samples.shape[2] in (1, 3, 4)
    if samples.ndim not in (2, 3) or (samples.ndim == 3 and not has_usual_bands and channels is None):
        raise UnreadableImageError(
            f"an array of shape {samples.shape} is not an image; use (height, width) or (height, width, 3), "
            "or select bands of the last axis with channels"
        )
    check_size(*samples.shape[:2])
    raw = create_raw_image(samples, channels)
    if channels is not None:  # an array tags no band as alpha, and the caller treats it as multi-band
        raw = raw._replace(alpha=raw.alpha if has_usual_bands else None, is_alpha_uncertain=True)
    return _create_source(EncodedImage(samples.shape[:2], lambda: raw), ContentIdentity(), normalisation)


def read_image(path: str | os.PathLike[str], *, channels: str | int | Iterable[int] | None = None) -> FloatArray:
    """Read an image file as an upright array that is scaled from 0 to 1.

    Parameters
    ----------
    path : str or path-like
        An image file or an OME-Zarr directory, local or at an fsspec URL.
    channels : int, sequence of int or str, optional
        The one or three bands to read from a multi-band image, counted from 1.

    Returns
    -------
    ndarray of float32, shape (height, width) or (height, width, 3)
        Grey, also where the file has three equal channels, or RGB. Transparent pixels are NaN.

    Raises
    ------
    UnreadableImageError
        If the file cannot be read or decoded. The message names the file and the reason.
    """
    location = os.fspath(path)
    selection = None if channels is None else parse_channels(channels)
    try:
        with open_image(paths.make_absolute(location), channels=selection) as source:
            return source.read_region()
    except UnreadableImageError as error:
        raise UnreadableImageError(f"Cannot read {location!r}: {error}.") from error


def _open_file(
    reader: RangeReader, name: str, channels: Channels | None, prefers_regions: bool
) -> tuple[ChunkedImage | EncodedImage, ContentIdentity]:
    """Parse a file's header. Only a ChunkedImage needs `reader` to stay open."""
    format_name = formats.identify_supported_format(reader.read_range(0, formats.SIGNATURE_LENGTH), name)
    if format_name != "TIFF":
        content = files.read_content(reader)
        return open_raster(content, format_name, channels), ContentIdentity(partial(files.hash_blocks, [content]))

    image = open_tiff(reader, channels)
    pixel_count = math.prod(image.level_shapes[0])
    is_large = pixel_count > MAX_WHOLE_TIFF_PIXELS or reader.size > MAX_WHOLE_TIFF_BYTES
    if (is_large or prefers_regions) and image.chunk_bytes <= MAX_CHUNK_BYTES:
        return image, ContentIdentity(partial(_hash_tiff, reader, image), partial(files.find_version, reader))
    if max(pixel_count, math.prod(image.chunk_shape)) > MAX_PIXELS:
        raise UnreadableImageError(
            f"a strip or tile of {image.chunk_bytes:,} bytes is over the limit of {MAX_CHUNK_BYTES:,}; "
            "save the image with smaller tiles"
        )
    content = files.read_content(reader)
    if not isinstance(reader, MemoryReader):  # decode the bytes that the digest covers, without fetching them again
        image = open_tiff(MemoryReader(content), channels)
    height, width = image.level_shapes[0]
    decode = partial(image.read_samples, Box(0, 0, width, height), uses_cache=False)
    identity = ContentIdentity(partial(files.hash_blocks, [content]))
    return EncodedImage((height, width), decode, image.pixel_size, image.georeference), identity


def _hash_tiff(reader: RangeReader, image: ChunkedImage) -> str:
    is_small = math.prod(image.level_shapes[0]) <= _MAX_HASHED_PIXELS and reader.size <= MAX_WHOLE_TIFF_BYTES
    if is_small or isinstance(reader, MemoryReader):
        return files.hash_file(reader)
    # The tiles' sizes tell apart two slides whose sampled blocks are all background.
    sizes = image.get_stored_sizes()
    return files.hash_file_sample(reader, b"" if sizes is None else sizes.tobytes())


def _create_source(
    image: ChunkedImage | EncodedImage,
    identity: ContentIdentity,
    normalisation: Normalisation,
    profile: ImageProfile | None = None,
    close_file: Callable[[], None] = lambda: None,
) -> ImageSource:
    if isinstance(image, ChunkedImage):
        return RegionImageSource(image, close_file, identity, normalisation, profile)
    close_file()
    return WholeImageSource(image, identity, normalisation, profile)
