"""Helpers that write masks and load annotations from the working directory."""

from pathlib import Path

import numpy as np
from PIL import Image

from dtex.datasets.annotations import load_annotations
from dtex.datasets.discovery import find_samples

SHAPE = (40, 60)


def create_mask():
    """Return two rectangles of the values 1 and 2 on 0."""
    mask = np.zeros(SHAPE, np.uint8)
    mask[5:20, 10:30] = 1
    mask[24:36, 35:55] = 2
    return mask


def save_image(path, pixels=None, *, palette=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.zeros(SHAPE, np.uint8) if pixels is None else pixels)
    if palette is not None:
        image.putpalette(np.asarray(palette, np.uint8).tobytes())
    image.save(path, **options)


def save_text(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding=encoding)


def load_class_names(location, images="images", shape=SHAPE, **options):
    """Return the class name of each pixel of each annotated image, with an empty name where it is unlabelled."""
    samples = find_samples(images, labelled=False)
    classes, annotations = load_annotations(location, samples, **options)
    names = np.array([*classes, ""])
    return {
        sample.name: names[annotation.rasterise(shape)]
        for sample, annotation in zip(samples, annotations, strict=True)
        if annotation
    }


def name_values(mask, *names):
    return np.array(names)[mask]
