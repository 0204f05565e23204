"""The recipe of an anomaly detector."""

from pydantic import Field

from dtex.config.recipe import BaseRecipe

ANOMALY_PRESET = "anomaly"


class AnomalyRecipe(BaseRecipe):
    """Everything that determines an anomaly detector, apart from its training images."""

    preset: str = ANOMALY_PRESET
    false_reject_rate: float = Field(0.05, gt=0, lt=1)
    components: int = Field(32, ge=1, le=512)  # of each level's mixture
