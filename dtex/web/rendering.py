"""Samples as PNG files, read exactly as a job reads them."""

import cv2
import numpy as np

from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample
from dtex.errors import UnreadableImageError
from dtex.images.value_range import Normalisation
from dtex.pipeline.reading import SampleReader

IMAGE_SIZES = frozendict(small=384, large=2048)


def render_sample(sample: Sample, max_size: int, recipe: Recipe, normalisation: Normalisation) -> bytes:
    """Return a PNG file of at most `max_size` pixels a side, with transparent pixels in grey.

    It is lossless, because JPEG's artefacts look like texture. An unreadable sample raises UnreadableImageError.
    """
    [image] = SampleReader(normalisation, recipe.channels).read_pixels([sample], max_size=max_size)
    if isinstance(image, UnreadableImageError):
        raise image
    pixels = np.rint(np.nan_to_num(image, nan=0.5) * 255).astype(np.uint8)
    _, content = cv2.imencode(".png", pixels if pixels.ndim == 2 else pixels[..., ::-1])
    return content.tobytes()
