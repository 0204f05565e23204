"""Decode Sun raster files with Pillow."""

import io

from PIL.SunImagePlugin import SunImageFile

from dtex.config.channels import Channels
from dtex.images.pillow import convert_pillow_image
from dtex.images.samples import EncodedImage, RawImage, create_raw_image


def open_sun_raster(content: bytes, channels: Channels | None) -> EncodedImage:
    """Parse the header of a Sun raster file."""

    def decode_pixels() -> RawImage:
        return create_raw_image(convert_pillow_image(SunImageFile(io.BytesIO(content))), channels)

    header = SunImageFile(io.BytesIO(content))
    return EncodedImage((header.height, header.width), decode_pixels)
