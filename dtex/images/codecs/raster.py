"""Open the formats that can only be decoded whole."""

from collections.abc import Callable

from dtex.config.channels import Channels
from dtex.images.codecs.logs import capture_log
from dtex.images.errors import convert_decoding_errors
from dtex.images.samples import EncodedImage, RawImage, check_size
lazy from dtex.images.codecs.jpeg import open_jpeg
lazy from dtex.images.codecs.modern import open_avif, open_heic, open_jpeg_2000, open_jpeg_xl
lazy from dtex.images.codecs.opencv import open_with_opencv
lazy from dtex.images.codecs.png import open_png
lazy from dtex.images.codecs.sun_raster import open_sun_raster

type _Opener = Callable[[bytes, Channels | None], EncodedImage]


def open_raster(content: bytes, format_name: str, channels: Channels | None) -> EncodedImage:
    """Parse the header of a file in any supported format but TIFF.

    Parameters
    ----------
    content : bytes
        The content of the file.
    format_name : str
        From `dtex.images.formats.identify_supported_format`.
    channels : tuple of int or None
        The bands to read, from 1.

    Returns
    -------
    EncodedImage

    Raises
    ------
    UnreadableImageError
        With the reason alone, if the file is damaged, too large or an animation. Its `decode` raises it too.
    """
    with convert_decoding_errors(format_name), capture_log():
        image = _choose_opener(format_name)(content, channels)
    check_size(*image.shape)

    def decode_pixels() -> RawImage:
        with convert_decoding_errors(format_name), capture_log():
            raw = image.decode()
            if raw.colours.shape[:2] != image.shape:
                raise ValueError("its header gives another size")
            return raw

    return image._replace(decode=decode_pixels)


def _choose_opener(format_name: str) -> _Opener:
    match format_name:
        case "PNG":
            return open_png
        case "JPEG":
            return open_jpeg
        case "AVIF":
            return open_avif
        case "HEIC":
            return open_heic
        case "JPEG 2000":
            return open_jpeg_2000
        case "JPEG XL":
            return open_jpeg_xl
        case "Sun raster":
            return open_sun_raster
        case _:
            return open_with_opencv
