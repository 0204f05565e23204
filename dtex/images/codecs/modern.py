"""Decode AVIF, HEIC, JPEG 2000 and JPEG XL files, at their full bit depth."""

import io

import numpy as np
lazy import imagecodecs
lazy import pillow_heif
lazy from PIL import ExifTags
lazy from PIL.AvifImagePlugin import AvifImageFile

from dtex.config.channels import Channels
from dtex.errors import UnreadableImageError
from dtex.images.samples import (
    ANIMATION_MESSAGE,
    BandLayout,
    EncodedImage,
    RawImage,
    SampleArray,
    create_raw_image,
    get_full_scale,
    split_bands,
)
from dtex.images.transparency import unpremultiply_alpha


def open_avif(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the header of an AVIF file."""
    header = imagecodecs.avif_info(content)
    if header["frames"] > 1:
        raise UnreadableImageError(ANIMATION_MESSAGE)
    # Pillow reports the rotation and mirror properties, but would reduce the samples to 8 bits.
    orientation = AvifImageFile(io.BytesIO(content)).getexif().get(ExifTags.Base.Orientation, 1)

    def decode_pixels() -> RawImage:
        samples = imagecodecs.avif_decode(content, index=0)
        return _declare_depth(create_raw_image(samples, channels), header["bitspersample"])

    return EncodedImage(header["shape"][:2], decode_pixels).rotate_upright(orientation)


def open_heic(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the header of a HEIF file's primary image. libheif applies its rotation, mirror and crop properties."""

    def open_file() -> pillow_heif.HeifFile:
        return pillow_heif.open_heif(content, convert_hdr_to_8bit=False, hdr_to_16bit=False)

    def decode_pixels() -> RawImage:
        file = open_file()
        raw = _declare_depth(create_raw_image(np.asarray(file), channels), file.info["bit_depth"])
        if raw.alpha is not None and file.premultiplied_alpha:
            return raw._replace(colours=unpremultiply_alpha(raw.colours, raw.alpha, raw.declared_white))
        return raw

    width, height = open_file().size
    return EncodedImage((height, width), decode_pixels)


def open_jpeg_2000(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the header of a JP2 file or a bare codestream."""
    header = imagecodecs.jpeg2k_info(content, planar=False)
    if header["colorspace"].name == "CMYK":
        raise UnreadableImageError("CMYK colour is not supported in JPEG 2000; save the image as RGB")

    def decode_pixels() -> RawImage:
        samples = imagecodecs.jpeg2k_decode(content, planar=False)
        raw = create_raw_image(samples, channels)._replace(is_alpha_uncertain=True)
        is_palette = samples.shape != header["shape"]  # the header then gives the depth of the indices
        return raw if is_palette else _declare_depth(raw, header["bitspersample"])

    return EncodedImage(header["shape"][:2], decode_pixels)


def open_jpeg_xl(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the header of a JPEG XL file. libjxl applies its orientation."""
    header = imagecodecs.jpegxl_info(content, planar=False)
    if header["frames"] > 1:
        raise UnreadableImageError(ANIMATION_MESSAGE)

    def decode_pixels() -> RawImage:
        samples = np.atleast_3d(imagecodecs.jpegxl_decode(content, planar=False))
        layout = _describe_jpeg_xl_bands(samples, [kind.name for kind in header["extrachannels"]])
        return _declare_depth(split_bands(samples, layout.select_bands(channels)), header["bitspersample"])

    return EncodedImage(header["shape"][:2], decode_pixels)


def _describe_jpeg_xl_bands(samples: SampleArray, extra_kinds: list[str]) -> BandLayout:
    colour_count = samples.shape[2] - len(extra_kinds)
    alpha = colour_count + extra_kinds.index("ALPHA") if "ALPHA" in extra_kinds else None
    return BandLayout(samples.shape[2], (0, 1, 2) if colour_count == 3 else (), alpha)


def _declare_depth(raw: RawImage, bit_depth: int) -> RawImage:
    white = 2**bit_depth - 1
    is_below_type = raw.colours.dtype.kind == "u" and white < get_full_scale(raw.colours.dtype)
    return raw._replace(declared_white=white) if is_below_type else raw
