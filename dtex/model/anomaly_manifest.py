"""The manifest of an anomaly detector. docs/format.md describes it."""

from typing import Literal

from dtex.config.anomaly import AnomalyRecipe
from dtex.model.manifest import BaseManifest, Count, Part


class AnomalyManifest(BaseManifest):
    """The settings and part references of an anomaly detector."""

    description = "an anomaly detector"
    remedy = "use it with `dtex detect` or AnomalyDetector"

    task: Literal["anomaly"] = "anomaly"
    recipe: AnomalyRecipe
    image_count: Count
    held_out_count: Count  # the images that were held out whole to calibrate the scores
    grey_detector: Part
    colour_detector: Part | None = None
