"""Small synthetic data sets for the tests of TextureClassifier."""

import numpy as np
from PIL import Image

from dtex.datasets.synthetic import generate_texture

CLASS_INDICES = (0, 3, 6)
IMAGE_SIZE = 48


def generate_dataset(class_indices=CLASS_INDICES, sample_indices=range(4), size=IMAGE_SIZE):
    """Return RGB images, ordered by class, and an array of their class indices."""
    images = [
        generate_texture(class_index, sample_index, height=size, width=size)
        for class_index in class_indices
        for sample_index in sample_indices
    ]
    return images, np.repeat(class_indices, len(sample_indices))


def write_dataset(directory, sample_indices=range(4)):
    """Write the files CLASS/CLASS_SAMPLE.png, where CLASS is c0, c3 or c6, and return their paths."""
    paths = []
    for class_index in CLASS_INDICES:
        label = f"c{class_index}"
        (directory / label).mkdir(parents=True)
        images, _ = generate_dataset([class_index], sample_indices)
        for sample_index, image in zip(sample_indices, images, strict=True):
            paths.append(directory / label / f"{label}_{sample_index}.png")
            Image.fromarray(image).save(paths[-1])
    return paths
