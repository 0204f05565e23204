"""Decode JPEG files with libjpeg-turbo, and refuse those in which it reports lost pixels."""

import re
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
lazy import imagecodecs

from dtex.config.channels import Channels
from dtex.errors import UnreadableImageError
from dtex.images.samples import EncodedImage, RawImage, SampleArray, create_raw_image, find_depth_maximum
lazy from dtex.images.codecs.tiff import read_exif_orientation

_MARKER = re.compile(rb"\xff([^\0\xff\x01\xd0-\xd8])")  # those that start a segment, or end the image
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXIF_MARKER = 0xE1
_SCAN_MARKER = 0xDA
_END_OF_IMAGE = b"\xff\xd9"
_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_DATA_LOSS_WARNING = re.compile("premature end|instead of RST|bad (Huffman|arithmetic) code", re.IGNORECASE)
_TRUNCATED_MESSAGE = "the JPEG file is truncated or damaged"


class _Header(NamedTuple):
    precision: int
    height: int
    width: int
    component_count: int
    exif: bytes
    scan_offset: int


def open_jpeg(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the header of a JPEG file, or of the first image in an MPO file."""
    header = _read_header(content)

    def decode_pixels() -> RawImage:
        samples = _decode_samples(content, header)
        if header.component_count == 4:
            samples = _convert_inverted_cmyk(samples)
        declared_white = find_depth_maximum(2**header.precision - 1, samples.dtype)
        return create_raw_image(samples, channels)._replace(declared_white=declared_white)

    orientation = read_exif_orientation(header.exif) if header.exif else 1
    return EncodedImage((header.height, header.width), decode_pixels).rotate_upright(orientation)


def _read_header(content: bytes) -> _Header:
    frame = None
    exif = b""
    offset = 2
    while match := _MARKER.search(content, offset):
        marker = match[1][0]
        offset = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        payload = content[match.end() + 2 : offset]
        if marker in _FRAME_MARKERS:
            frame = struct.unpack_from(">BHHB", payload)
        elif marker == _EXIF_MARKER and payload.startswith(b"Exif\0") and not exif:
            exif = payload[6:]
        elif marker == _SCAN_MARKER and frame:
            precision, height, width, component_count = frame
            return _Header(precision, height, width, component_count, exif, offset)
    raise UnreadableImageError(_TRUNCATED_MESSAGE)


def _decode_samples(content: bytes, header: _Header) -> SampleArray:
    """Decode with simplejpeg, which raises libjpeg's first warning and stops, as no other binding does.

    Cameras also cause harmless warnings, such as for padding before a marker. imagecodecs ignores every warning, and
    also decodes 12-bit files and unusual chroma subsampling.
    """
    colour_space = _COLOUR_SPACES.get(header.component_count, "RGB")
    try:
        return simplejpeg.decode_jpeg(content, colour_space, strict=True)
    except ValueError as error:
        if _DATA_LOSS_WARNING.search(str(error)) or content.find(_END_OF_IMAGE, header.scan_offset) < 0:
            raise UnreadableImageError(_TRUNCATED_MESSAGE) from error
    return imagecodecs.jpeg8_decode(content, outcolorspace=colour_space)


def _convert_inverted_cmyk(cmyk: SampleArray) -> SampleArray:
    """Convert Adobe's CMYK, in which 255 is no ink, to RGB. Stored models depend on this rounding."""
    black = cmyk[..., 3:]
    absorbed = np.multiply(255 - cmyk[..., :3], black, dtype=np.uint16) >> 8
    return black - absorbed.astype(np.uint8)
