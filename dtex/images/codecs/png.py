"""Decode PNG files with imagecodecs, whose libpng logs its warnings instead of printing them."""

import struct

import imagecodecs

from dtex.config.channels import Channels
from dtex.errors import UnreadableImageError
from dtex.images.samples import ANIMATION_MESSAGE, EncodedImage, RawImage, create_raw_image, find_depth_maximum
lazy from dtex.images.codecs.tiff import read_exif_orientation

_SIGNATURE_BYTES = 8


def open_png(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the chunks of a PNG file."""
    chunks = _read_chunks(content)
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    if int.from_bytes(chunks.get(b"acTL", b"")[:4]) > 1:
        raise UnreadableImageError(ANIMATION_MESSAGE)
    orientation = read_exif_orientation(bytes(chunks[b"eXIf"])) if b"eXIf" in chunks else 1
    significant_bits = int.from_bytes(chunks.get(b"sBIT", b"")[:1])

    def decode_pixels() -> RawImage:
        samples = imagecodecs.png_decode(content)
        declared_white = find_depth_maximum(2**significant_bits - 1, samples.dtype) if significant_bits > 8 else None
        return create_raw_image(samples, channels)._replace(declared_white=declared_white)

    return EncodedImage((height, width), decode_pixels).rotate_upright(orientation)


def _read_chunks(content: bytes) -> dict[bytes, memoryview]:
    """Return the payload of the first chunk of each type. Raise UnreadableImageError unless the file has its end."""
    chunks: dict[bytes, memoryview] = {}
    start = _SIGNATURE_BYTES
    while b"IEND" not in chunks:
        chunk_type = content[start + 4 : start + 8]
        if not chunk_type.isalpha():
            raise UnreadableImageError("the PNG file is truncated or damaged")
        stop = start + 8 + int.from_bytes(content[start : start + 4])
        chunks.setdefault(chunk_type, memoryview(content)[start + 8 : stop])
        start = stop + 4
    return chunks
