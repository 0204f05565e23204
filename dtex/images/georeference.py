"""The position of an image on a map."""

from math import ceil, log10
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dtex.images.geometry import Shape, apply_orientation

_PIXEL_DIGITS = 6


class Georeference(NamedTuple):
    """An affine transform from pixel coordinates, which start at the image's top left corner, to map coordinates.

    Attributes
    ----------
    transform : tuple of 6 floats
        (a, b, c, d, e, f), for which the map's x is ``a * x + b * y + c`` and its y is ``d * x + e * y + f``.
    epsg : int or None
        The code of the coordinate reference system, or None if the file gives none.
    """

    transform: tuple[float, ...]
    epsg: int | None

    @property
    def determinant(self) -> float:
        """A pixel's area in map units. It is negative if the map's y increases upwards, as is usual."""
        a, b, _, d, e, _ = self.transform
        return a * e - b * d

    def transform_point[T: (float, NDArray[Any])](self, x: T, y: T) -> tuple[T, T]:
        """Return the map coordinates of a point or of arrays of points, rounded to about a millionth of a pixel."""
        a, b, c, d, e, f = self.transform
        scale = 10.0 ** ceil(_PIXEL_DIGITS - log10(abs(self.determinant)) / 2)
        return ((a * x + b * y + c) * scale + 0.5) // 1 / scale, ((d * x + e * y + f) * scale + 0.5) // 1 / scale

    def rotate_upright(self, orientation: int, stored_shape: Shape) -> Self:
        """Return the georeference of the upright form of an image that is stored in a TIFF orientation."""
        height, width = stored_shape
        stored_corners = np.array([[(0, 0, 1), (width, 0, 1)], [(0, height, 1), (width, height, 1)]])
        (origin, top_right), (bottom_left, _) = apply_orientation(stored_corners, orientation)
        upright_to_stored = np.column_stack([np.sign(top_right - origin), np.sign(bottom_left - origin), origin])
        return self._replace(transform=tuple((np.reshape(self.transform, (2, 3)) @ upright_to_stored).ravel().tolist()))
