"""Labelling each pixel of images with a pixel classifier, block by block."""

import numpy as np

from dtex.array_types import FloatArray
from dtex.classifiers.pixels.novelty import TexturePrototypes
from dtex.classifiers.pixels.perceptron import Perceptron
from dtex.classifiers.pixels.smoothing import choose_classes
from dtex.features.greyscale import convert_to_grey
from dtex.model.parts import raise_damaged_model
from dtex.model.pixel_manifest import PixelManifest
from dtex.model.reader import Model
from dtex.pipeline.blocks import BlockJob, BlockSample
from dtex.tasks.segmentation.background import find_blank_pixels
from dtex.tasks.segmentation.pixels.features import BLANK_SIZE, FeaturePlan
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, TRANSPARENT, UNFAMILIAR


class _PixelMapper:
    """A pixel classifier's arrays. They are small, so each task receives them and no worker reads the model."""

    def __init__(self, model: Model[PixelManifest], false_positive_rate: float) -> None:
        manifest = self._manifest = model.manifest
        backbone_name = manifest.recipe.backbone if manifest.features.has_tokens else None
        self.plan = FeaturePlan(
            manifest.features.max_level, manifest.has_colour, backbone_name, model.read(manifest.backbone)
        )
        self._perceptron = Perceptron(**model.read(manifest.perceptron, *Perceptron._fields))
        self._prototypes = TexturePrototypes(**model.read(manifest.prototypes, *TexturePrototypes._fields))
        self._false_positive_rate = false_positive_rate
        hidden_weights, hidden_biases, output_weights, output_biases = self._perceptron
        expected_shape = (len(manifest.classes), len(hidden_weights))
        if not output_weights.shape == expected_shape == output_biases.shape + hidden_biases.shape:
            raise_damaged_model(f"the arrays of {manifest.perceptron.name} do not fit its {expected_shape[0]} classes")

    def map_block(self, sample: BlockSample, pixels: FloatArray) -> np.ndarray:
        """Return the map's value for each pixel."""
        manifest = self._manifest
        image_slices = slice(pixels.shape[0]), slice(pixels.shape[1])
        features = self.plan.compute_features(pixels, sample.block.extent)
        probabilities = self._perceptron.compute_probabilities(features.levels[: self.plan.max_level + 1])
        values = choose_classes(probabilities, manifest.smoothing)[image_slices] + np.uint8(FIRST_CLASS)
        if self._false_positive_rate:
            values[self._prototypes.find_novel_pixels(features, self._false_positive_rate)[image_slices]] = UNFAMILIAR
        if not manifest.has_blank:
            values[find_blank_pixels(convert_to_grey(pixels), BLANK_SIZE)] = BLANK
        if features.is_transparent is not None:
            values[features.is_transparent] = TRANSPARENT
        return values


def create_pixel_job(model: Model[PixelManifest], false_positive_rate: float | None) -> BlockJob:
    """Return the job that maps blocks, at the model's false-positive rate unless one is given."""
    manifest = model.manifest
    if false_positive_rate is None:
        false_positive_rate = manifest.recipe.unfamiliar
    mapper = _PixelMapper(model, false_positive_rate)
    layout = mapper.plan.create_layout(manifest.smoothing, len(manifest.classes))
    return BlockJob(mapper.map_block, ["pixels", false_positive_rate], manifest, layout)
