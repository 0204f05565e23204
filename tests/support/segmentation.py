"""A small model and a two-class image for the segmentation tests."""

import numpy as np

import dtex
from dtex.datasets.synthetic import generate_texture

LABELS = ["../x", "<b>", "=1+1", "织物"]  # in the model's order
WINDOW_SIZE = 48


def generate_image(class_index, sample_index, height, width):
    return generate_texture(class_index, sample_index, height=height, width=width, variation=0.2)


def generate_two_class_image():
    """Return an image of 96 rows and 192 columns, with class 0 in its left half and class 2 in its right half."""
    return np.hstack([generate_image(class_index, 9, 96, 96) for class_index in (0, 2)])


def fit_classifier(preset, **settings):
    images = [generate_image(*indices, WINDOW_SIZE, WINDOW_SIZE) for indices in np.ndindex(len(LABELS), 6)]
    return dtex.TextureClassifier(preset, settings=settings, workers=1).fit(images, np.repeat(LABELS, 6))
