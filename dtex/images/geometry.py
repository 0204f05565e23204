"""Define pixel rectangles, scale them, and apply EXIF orientations."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dtex.config.pixel_size import PixelSize, format_pixel_size
from dtex.errors import UnreadableImageError

#: A height and a width, in pixels.
type Shape = tuple[int, int]

_PIXEL_SIZE_TOLERANCE = 0.02  # resampling by less would blur the image for no gain
_MAX_ENLARGEMENT = 16


class Box(NamedTuple):
    """A rectangle of pixels, measured from the top left corner of the upright image.

    Attributes
    ----------
    x, y : int
        The column and row of the top left pixel.
    width, height : int
        The size in pixels.
    """

    x: int
    y: int
    width: int
    height: int

    @property
    def shape(self) -> Shape:
        """The height and the width."""
        return self.height, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and the columns, as an index of an array."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)


def scale_box(box: Box, source_shape: Shape, target_shape: Shape) -> Box:
    """Return the box that covers the same area after an image is resized from `source_shape` to `target_shape`.

    Boxes that adjoin still do, except that each keeps at least one pixel along a side.
    """
    y, height = _scale_span(box.y, box.height, source_shape[0], target_shape[0])
    x, width = _scale_span(box.x, box.width, source_shape[1], target_shape[1])
    return Box(x, y, width, height)


def _scale_span(start: int, size: int, source_length: int, target_length: int) -> tuple[int, int]:
    scaled_start = min(round(start * target_length / source_length), target_length - 1)
    scaled_stop = round((start + size) * target_length / source_length)
    return scaled_start, max(1, scaled_stop - scaled_start)


def limit_shape(shape: Shape, max_size: int) -> Shape:
    """Return `shape`, reduced in proportion to at most `max_size` pixels a side."""
    scale = min(1.0, max_size / max(shape))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def compute_resampled_shape(shape: Shape, pixel_size: PixelSize | None, target_size: PixelSize | None) -> Shape:
    """Return the shape that covers the same physical area with pixels of `target_size`.

    Parameters
    ----------
    shape : tuple of int
        A height and a width, in pixels of `pixel_size`.
    pixel_size, target_size : PixelSize or None
        If either is None, or they differ by at most 2%, `shape` is returned.

    Returns
    -------
    tuple of int

    Raises
    ------
    UnreadableImageError
        With the reason alone, if `pixel_size` is more than 16 times `target_size`.
    """
    if pixel_size is None or target_size is None:
        return shape
    y_scale = pixel_size.height / target_size.height
    x_scale = pixel_size.width / target_size.width
    if max(abs(y_scale - 1), abs(x_scale - 1)) <= _PIXEL_SIZE_TOLERANCE:
        return shape
    if max(y_scale, x_scale) > _MAX_ENLARGEMENT:
        raise UnreadableImageError(
            f"its pixel size of {format_pixel_size(pixel_size)} is over {_MAX_ENLARGEMENT} times the model's "
            f"{format_pixel_size(target_size)}; give the true size with --pixel-size"
        )
    return max(1, round(shape[0] * y_scale)), max(1, round(shape[1] * x_scale))


def apply_orientation(samples: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return an upright view of samples that are stored in an EXIF or TIFF orientation.

    Parameters
    ----------
    samples : ndarray of shape (height, width) or (height, width, channel_count)
        The samples as stored.
    orientation : int
        The value of the orientation tag, 1 to 8. Any other value leaves the samples as stored.

    Returns
    -------
    ndarray
        A view of `samples`. Orientations 5 to 8 swap the height and the width.
    """
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples
