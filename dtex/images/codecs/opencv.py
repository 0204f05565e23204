"""Decode BMP, GIF, WebP and Netpbm files with OpenCV."""

import io
import re

import cv2
import imagesize
import numpy as np

from dtex.config.channels import Channels
from dtex.errors import UnreadableImageError
from dtex.images.codecs.logs import silence_opencv
from dtex.images.samples import ANIMATION_MESSAGE, EncodedImage, RawImage, SampleArray, create_raw_image
lazy from dtex.images.codecs.tiff import read_exif_orientation

_NETPBM_HEADER = re.compile(rb"P([2356])(?:(?:\s|#[^\r\n]*+)++(\d{1,9})){3}")
_WEBP_HEADER_BYTES = 12


def open_with_opencv(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the header of a BMP, GIF, WebP or Netpbm file."""
    width, height = imagesize.get(io.BytesIO(content), exif_rotation=False)
    if width < 0:
        raise ValueError("invalid header")
    webp_chunks = _read_webp_chunks(content) if content.startswith(b"RIFF") else {}
    orientation = read_exif_orientation(bytes(webp_chunks[b"EXIF"])) if b"EXIF" in webp_chunks else 1

    def decode_pixels() -> RawImage:
        samples = _decode_samples(content, may_be_animated=content.startswith(b"GIF") or b"ANMF" in webp_chunks)
        if samples.ndim == 3:
            conversion = cv2.COLOR_BGR2RGB if samples.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
            samples = cv2.cvtColor(samples, conversion, dst=samples)
            if content.startswith(b"BM") and not samples[..., 3:].any():
                samples = samples[..., :3]  # the fourth byte of a 32-bit BMP is usually padding
        return create_raw_image(samples, channels)._replace(declared_white=_find_netpbm_white(content))

    return EncodedImage((height, width), decode_pixels).rotate_upright(orientation)


def _decode_samples(content: bytes, *, may_be_animated: bool) -> SampleArray:
    """Return the samples in OpenCV's channel order."""
    buffer = np.frombuffer(content, dtype=np.uint8)
    try:
        with silence_opencv():
            if may_be_animated and len(cv2.imdecodemulti(buffer, cv2.IMREAD_UNCHANGED, range=(0, 2))[1]) > 1:
                raise UnreadableImageError(ANIMATION_MESSAGE)
            samples = cv2.imdecode(buffer, cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(error.err) from error
        samples = None
    if samples is None:
        raise ValueError("invalid pixel data")
    return samples


def _read_webp_chunks(content: bytes) -> dict[bytes, memoryview]:
    chunks = {}
    start = _WEBP_HEADER_BYTES
    while content[start : start + 4].strip(b"\0"):
        size = int.from_bytes(content[start + 4 : start + 8], "little")
        chunks[content[start : start + 4]] = memoryview(content)[start + 8 : start + 8 + size]
        start += 8 + size + size % 2
    return chunks


def _find_netpbm_white(content: bytes) -> int | None:
    """Return the white level in a Netpbm header, unless OpenCV applies it or it is the maximum of the sample type."""
    header = _NETPBM_HEADER.match(content)
    if header is None:
        return None
    white = int(header[2])
    is_scaled_by_opencv = header[1] in b"23" and white < 255
    return None if is_scaled_by_opencv or white >= 65535 else white
