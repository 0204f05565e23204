"""Small JPEG images of samples, made on the workers."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from dtex.array_types import FloatArray
from dtex.datasets.samples import Sample
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.images.geometry import limit_shape
from dtex.pipeline.reading import SampleReader

THUMBNAIL_SIZE = 160


def encode_thumbnail(image: FloatArray, max_size: int = THUMBNAIL_SIZE) -> bytes:
    """Return a JPEG file of at most `max_size` pixels a side, with transparent pixels in grey."""
    size = limit_shape(image.shape[:2], max_size)[::-1]
    resized = np.nan_to_num(cv2.resize(image, size, interpolation=cv2.INTER_AREA), nan=0.5)
    return encode_jpeg((resized * 255 + 0.5).astype(np.uint8))


def encode_jpeg(pixels: np.ndarray) -> bytes:
    """Return a JPEG file of 8-bit grey or RGB pixels."""
    _, content = cv2.imencode(".jpg", pixels if pixels.ndim == 2 else pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])
    return content.tobytes()


def _encode_batch_thumbnails(max_size: int, batch: Batch) -> list[bytes]:
    images = SampleReader().read_pixels(batch.selected_samples, max_size)
    return [b"" if isinstance(image, UnreadableImageError) else encode_thumbnail(image, max_size) for image in images]


def compute_thumbnails(runner: Runner, samples: Sequence[Sample], max_size: int = THUMBNAIL_SIZE) -> list[bytes]:
    """Return a JPEG file for each sample, or no bytes if it cannot be read."""
    encode = partial(_encode_batch_thumbnails, max_size)
    return [*part for part in compute_batches(runner, "Making thumbnails", encode, create_batches(samples))]
