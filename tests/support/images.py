"""Reading a whole image from bytes or an array, through the sources that dtex opens."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dtex.images import files
from dtex.images.source import open_array, open_image
from dtex.images.value_range import DEFAULT_NORMALISATION, ValueRange


class NormalisedImage(NamedTuple):
    pixels: np.ndarray
    estimated_range: ValueRange | None


def read_image_bytes(path):
    with closing(files.open_image_file(path)) as reader:
        return files.read_content(reader)


def decode_image(content, normalisation=DEFAULT_NORMALISATION, channels=None):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "image")
        path.write_bytes(content)
        with open_image(str(path), normalisation, channels=channels) as source:
            return NormalisedImage(source.read_region(), source.profile.estimated_range)


def convert_array(array, normalisation=DEFAULT_NORMALISATION, channels=None):
    source = open_array(array, normalisation, channels=channels)
    return NormalisedImage(source.read_region(), source.profile.estimated_range)
