"""Interpret the raw samples of a TIFF page: colour space, extra samples and nodata."""

from typing import Any

import numpy as np
lazy import cv2
lazy import imagecodecs

from dtex.errors import UnreadableImageError
from dtex.images.codecs.tiff_metadata import find_declared_white, read_gdal_band_items
from dtex.images.samples import (
    BandLayout,
    BandSelection,
    RawImage,
    SampleArray,
    get_full_scale,
    iterate_strips,
    take_bands,
)
from dtex.images.transparency import find_nodata_pixels, unpremultiply_alpha
from dtex.io.byte_ranges import RangeReader

# The samples that each colour space takes, and the RGB bands that they become.
_STORED_COLOUR_COUNTS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "SEPARATED": 4}
_GREY_COLOUR_SPACES = ("MINISWHITE", "MINISBLACK")
_RGB_BANDS = (0, 1, 2)
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
_JPEG_2000_COMPRESSIONS = (33003, 33004, 33005, 34712)
_APERIO_YCBCR_COMPRESSION = 33003
_LIBVIPS_YCBCR_COMPRESSION = 33004
_EXTRA_SAMPLE_UNSPECIFIED = 0
_EXTRA_SAMPLE_PREMULTIPLIED_ALPHA = 1


def describe_bands(page: Any, stored_count: int, names: tuple[str, ...]) -> BandLayout:
    """Return the bands that `stored_count` samples give, once their colour space is converted to RGB.

    Raises
    ------
    UnreadableImageError
        If the colour space is not supported.
    """
    colour_space = _get_colour_space(page, stored_count)
    if colour_space not in _STORED_COLOUR_COUNTS:
        raise UnreadableImageError(f"{colour_space} colour is not supported; save the image as RGB")
    extra_count = stored_count - _STORED_COLOUR_COUNTS[colour_space]
    if extra_count < 0:
        raise UnreadableImageError(f"{stored_count} samples for each pixel are too few for {colour_space} colour")
    band_count = stored_count if colour_space in _GREY_COLOUR_SPACES else 3 + extra_count

    colours: tuple[int, ...] = () if colour_space in _GREY_COLOUR_SPACES else _RGB_BANDS
    roles = [role.lower() for role in read_gdal_band_items(page, "colorinterp", band_count)]
    if not colours and {"red", "green", "blue"} <= set(roles):
        colours = (roles.index("red"), roles.index("green"), roles.index("blue"))
    alpha = None
    extra_samples = page.extrasamples[-extra_count:] if extra_count else ()
    if extra_count == 1 and page.samplesperpixel > 1 and not extra_samples:
        alpha = band_count - 1  # some writers omit the tag
    for offset, kind in enumerate(extra_samples, band_count - len(extra_samples)):
        if kind != _EXTRA_SAMPLE_UNSPECIFIED and alpha is None:
            alpha = offset
    names = names or read_gdal_band_items(page, "description", band_count)
    return BandLayout(band_count, colours, alpha, names if any(names) else ())


def find_decoded_colour_space(reader: RangeReader, page: Any, stored_count: int) -> str:
    """Return the name of the colour space in which the page's decoder returns its samples."""
    colour_space = _get_colour_space(page, stored_count)
    if colour_space not in ("RGB", "YCBCR"):
        return colour_space
    return "YCBCR" if _is_decoded_as_ycbcr(reader, page) else "RGB"


class SampleInterpreter:
    """Converts stored samples to the selected bands, with straight alpha.

    Parameters
    ----------
    page : tifffile.TiffPage
        The first full-resolution page, which `describe_bands` has accepted.
    colour_space : str
        From `find_decoded_colour_space`.
    stored_count : int
        The number of samples for each pixel, over all the channels' pages.
    selection : BandSelection
        Among the bands that `describe_bands` returned.
    nodata : numpy scalar or None

    Attributes
    ----------
    stored_bands : tuple of int
        The indices of the samples that `interpret_samples` takes.
    """

    def __init__(self, page: Any, colour_space: str, stored_count: int, selection: BandSelection, nodata: Any) -> None:
        self._colour_space = colour_space
        self._needs_conversion = colour_space in ("PALETTE", "SEPARATED", "YCBCR")
        self._selection = selection
        self._nodata = nodata
        self._palette = _convert_colormap(page.colormap) if colour_space == "PALETTE" else None
        self._declared_white = None if colour_space == "PALETTE" else find_declared_white(page)
        self._is_premultiplied = _EXTRA_SAMPLE_PREMULTIPLIED_ALPHA in page.extrasamples
        self.stored_bands = tuple(range(stored_count)) if self._needs_conversion else selection.indices

    def interpret_samples(self, samples: SampleArray) -> RawImage:
        """Convert an array of shape (height, width, len(stored_bands))."""
        has_alpha = self._selection.alpha is not None
        if self._needs_conversion:
            stored_colour_count = _STORED_COLOUR_COUNTS[self._colour_space]
            alpha_index = stored_colour_count + (self._selection.alpha or 0) - 3
        else:
            stored_colour_count = len(self._selection.colours)
            alpha_index = stored_colour_count
        colours = samples[..., :stored_colour_count]
        alpha = samples[..., alpha_index] if has_alpha else None
        is_masked = None if self._nodata is None else find_nodata_pixels(colours, self._nodata)
        if alpha is not None and self._is_premultiplied:
            colours = unpremultiply_alpha(colours, alpha)
        if self._needs_conversion:
            bands = self._convert_to_rgb(colours)
            if max(self._selection.colours) >= 3:
                bands = np.concatenate([bands, samples[..., stored_colour_count:]], axis=2)
            colours = take_bands(bands, self._selection.colours)
        return RawImage(
            colours,
            alpha,
            is_masked,
            self._declared_white,
            is_inverted=self._colour_space == "MINISWHITE",
            is_alpha_uncertain=not self._is_premultiplied,
        )

    def _convert_to_rgb(self, colours: SampleArray) -> SampleArray:
        if self._palette is not None:
            return self._palette[colours[..., 0].astype(f"u{colours.itemsize}", copy=False)]
        if self._colour_space == "SEPARATED":
            return _convert_cmyk_to_rgb(colours)
        return cv2.cvtColor(np.take(colours, (0, 2, 1), axis=2), cv2.COLOR_YCrCb2RGB)


def _get_colour_space(page: Any, stored_count: int) -> str:
    name = getattr(page.photometric, "name", str(page.photometric))
    is_display_table = name == "PALETTE" and stored_count > page.samplesperpixel  # ImageJ's colour for a channel
    return "MINISBLACK" if is_display_table else name


def _is_decoded_as_ycbcr(reader: RangeReader, page: Any) -> bool:
    """Return whether the decoder of a colour page leaves its samples in YCbCr."""
    is_declared = page.photometric.name == "YCBCR"
    is_interleaved = page.shaped[-1] > 1
    if page.compression in _JPEG_COMPRESSIONS and is_interleaved:
        return False
    if page.compression not in _JPEG_2000_COMPRESSIONS or not is_interleaved:
        return is_declared
    if not is_declared and page.compression not in (_APERIO_YCBCR_COMPRESSION, _LIBVIPS_YCBCR_COMPRESSION):
        return False
    segments = zip(page.dataoffsets, page.databytecounts, strict=True)
    offset, size = next(((offset, size) for offset, size in segments if size), (0, 0))
    header = imagecodecs.jpeg2k_info(reader.read_range(offset, size))
    if header["subsampling"] or header["colorspace"].name == "SYCC":
        return False  # the decoder converts these itself
    if is_declared:
        return True
    # Bio-Formats and tifffile use the same two codes for RGB, and name themselves in the Software tag.
    if page.compression == _LIBVIPS_YCBCR_COMPRESSION:
        return not page.software
    return page.description.startswith("Aperio") or not (page.software or header["mct"])


def _convert_colormap(colormap: SampleArray) -> SampleArray:
    """Convert a TIFF colormap of shape (3, colour_count) to a uint8 palette of shape (colour_count, 3)."""
    # Writers scale 8-bit colours by 257, by 256 or not at all.
    shift = 8 if colormap.max() > 255 else 0
    return (colormap.T >> shift).astype(np.uint8)


def _convert_cmyk_to_rgb(cmyk: SampleArray) -> SampleArray:
    full_scale = get_full_scale(cmyk.dtype)
    rgb = np.empty((*cmyk.shape[:2], 3), dtype=cmyk.dtype)
    for rows in iterate_strips(cmyk):
        transmittance = 1 - cmyk[rows] / full_scale
        values = transmittance[..., :3] * transmittance[..., 3:] * full_scale
        rgb[rows] = values if cmyk.dtype.kind == "f" else np.rint(values).clip(0, full_scale)
    return rgb
