"""The manifest of a pixel classifier. docs/format.md describes it."""

from typing import Annotated, Literal

from pydantic import Field

from dtex.config.pixel_recipe import Context, PixelRecipe, Smoothing
from dtex.model.manifest import BaseManifest, Part, StoredSettings

MAX_PIXEL_CLASSES = 250  # with the reserved values, a map then fits in 8 bits


class FeatureSelection(StoredSettings):
    """The context features that a perceptron uses."""

    context: Context  # the cell size of the coarsest level, in pixels
    is_oriented: bool
    has_tokens: bool

    @property
    def max_level(self) -> int:
        """The coarsest level."""
        return self.context.bit_length() - 1


class Validation(StoredSettings):
    """The result of cross-validation for the chosen features and smoothing."""

    unit: Literal["images", "strokes"]  # what was left out
    mean_iou: float = Field(ge=0, le=1)


class PixelManifest(BaseManifest):
    """The settings and part references of a pixel classifier."""

    description = "a pixel classifier"
    remedy = "use it with `dtex map` or TextureSegmenter"

    task: Literal["segmentation"] = "segmentation"
    recipe: PixelRecipe
    # The number of labelled pixels in each class.
    classes: dict[str, Annotated[int, Field(ge=1)]] = Field(min_length=2, max_length=MAX_PIXEL_CLASSES)
    label_type: Literal["str", "int"] = "str"
    image_count: int = Field(ge=1)
    has_colour: bool
    has_blank: bool  # whether a labelled pixel lies in a blank area
    features: FeatureSelection
    smoothing: Smoothing
    validation: Validation | None
    perceptron: Part
    prototypes: Part
    backbone: Part
