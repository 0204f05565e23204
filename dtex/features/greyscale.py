"""Conversion from RGB to greyscale."""

import cv2

from dtex.array_types import FloatArray


def convert_to_grey(image: FloatArray, output: FloatArray | None = None) -> FloatArray:
    """Return the (height, width) luma of an RGB image, in `output` if given. A grey image is returned as it is."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY, output)  # type: ignore[return-value]
