"""Convert Pillow images of any mode to arrays of samples."""

import numpy as np
lazy from PIL import ExifTags, Image

from dtex.errors import UnreadableImageError
from dtex.images.geometry import apply_orientation
from dtex.images.samples import SampleArray, check_size
from dtex.io.paths import describe_error

# Pillow would clip these to 8 bits in a conversion.
_HIGH_DEPTH_MODES = frozenset({"I", "I;16", "I;16L", "I;16B", "I;16N", "F"})


def convert_pillow_image(image: Image.Image) -> SampleArray:
    """Convert a Pillow image to the upright samples that `dtex.images.source.open_array` takes.

    Palettes, transparency keys, premultiplied alpha, colour spaces and the EXIF orientation are applied, as they are
    when the image is read from a file. Samples of more than 8 bits keep their type.

    Parameters
    ----------
    image : PIL.Image.Image
        An image of any mode. Of a file with several frames, the current frame is used.

    Returns
    -------
    ndarray of shape (height, width), (height, width, 3) or (height, width, 4)
        Grey, RGB or RGBA samples. The array may be read-only.

    Raises
    ------
    UnreadableImageError
        With the reason alone, if the image is empty or too large, or Pillow cannot decode it or convert its mode.
    """
    check_size(image.height, image.width)
    try:
        image.load()
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImageError(f"Pillow cannot decode the image ({describe_error(error)})") from error
    samples = _extract_high_depth_samples(image) if image.mode in _HIGH_DEPTH_MODES else _extract_8_bit_samples(image)
    return apply_orientation(samples, image.getexif().get(ExifTags.Base.Orientation, 1))


def _extract_high_depth_samples(image: Image.Image) -> SampleArray:
    """Return grey samples in native byte order, or RGBA samples if one value is declared transparent."""
    grey = np.asarray(image)
    grey = grey.astype(grey.dtype.newbyteorder("="), copy=False)
    if "transparency" not in image.info:
        return grey
    is_opaque = grey != image.info["transparency"]
    return np.dstack([grey, grey, grey, is_opaque])


def _extract_8_bit_samples(image: Image.Image) -> SampleArray:
    """Return the samples in the mode L, RGB or RGBA, whichever holds all of the image's information."""
    if image.has_transparency_data:
        target_mode = "RGBA"
    elif image.mode in ("1", "L"):
        target_mode = "L"
    else:
        target_mode = "RGB"
    try:
        return np.asarray(image if image.mode == target_mode else image.convert(target_mode))
    except (ValueError, ImportError) as error:  # LAB needs Pillow's optional colour management
        raise UnreadableImageError(
            f"Pillow cannot convert the mode {image.mode!r} to {target_mode} ({describe_error(error)}); "
            "pass a grey or RGB image"
        ) from error
